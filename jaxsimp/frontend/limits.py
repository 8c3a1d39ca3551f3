"""The limits on a program that comes from a file or from text. Each is far above what real programs reach."""

import math
from collections.abc import Sequence

MAX_TEXT_SIZE = 2**28  # in characters, or for a file in bytes
MAX_NESTING = 100  # jaxprs inside jaxprs
MAX_PARAMETER_NESTING = 24  # brackets or tuples inside one parameter's value
MAX_RANK = 64
MAX_ELEMENTS = 2**56  # of one array, so that its size in bytes fits in 64 bits


def check_shape(shape: Sequence[int]) -> None:
    """Raises `ValueError`, which the caller gives a place. An empty array's other axes count too."""
    if len(shape) > MAX_RANK:
        raise ValueError(f"a rank of {len(shape)} is past the limit of {MAX_RANK}")
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise ValueError(f"the shape is past the limit of {MAX_ELEMENTS:,} elements")

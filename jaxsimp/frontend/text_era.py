"""What printing leaves out but the text as a whole shows: roughly when it was printed, and with which options."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from jaxsimp.concrete import Atom
from jaxsimp.frontend.text_samplers import SAMPLERS

_USING_THE_STREAM = frozenset({"random_bits", "random_split", *SAMPLERS})

# Only releases in which jax_threefry_partitionable is true by default print any of these.
_SIGNS_OF_NEW_TEXT = re.compile(r"\bjit\[|(?:\b\d+j?|\)):\w+\[\]|\bout_sharding=|\bft_in=|\bbroadcast_in_dim\s")
# Only releases up to the middle of 2023 print any of these, and their gamma sampler differs from today's.
_SIGNS_OF_OLD_TEXT = re.compile(r"\bxla_call\[|\brandom_split\[count=")


class Era:
    def __init__(self, text: str, threefry_partitionable: bool | None) -> None:
        self._text, self._given = text, threefry_partitionable

    @cached_property
    def is_x64(self) -> bool:
        return any(dtype in self._text for dtype in (":f64[", ":i64[", ":u64[", ":c128["))

    @cached_property
    def _partitionable(self) -> bool | None:
        is_new = self._given is None and not self._is_old and _SIGNS_OF_NEW_TEXT.search(self._text)
        return True if is_new else self._given

    @cached_property
    def _is_old(self) -> bool:
        return bool(_SIGNS_OF_OLD_TEXT.search(self._text))

    def restore_stream(self, primitive: str, params: dict[str, Any], operands: Sequence[Atom]) -> None:
        """Adds the parameters that say which random numbers an equation gives, or raises `ValueError`."""
        if primitive not in _USING_THE_STREAM:
            return
        has_plain_key = any(atom.type.dtype == "uint32" for atom in operands[:1])  # from before there were two streams
        if primitive == "random_gamma" and (has_plain_key or self._is_old):
            params.setdefault("has_old_boost", True)
        if params.setdefault("partitionable", False if has_plain_key else self._partitionable) is None:
            raise ValueError(
                f"the text does not record jax_threefry_partitionable, which decides what {primitive} gives; "
                "pass threefry_partitionable=True (the default from jax 0.5) or False (the default before)"
            )

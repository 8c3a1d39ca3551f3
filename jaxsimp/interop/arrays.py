"""Hands a kernel's results to JAX without copying the large ones, and without running anything in XLA."""

from typing import Any

import jax
import numpy as np
from jax._src.interpreters import pxla
from jaxlib import xla_client


def default_sharding() -> Any:
    """Where JAX puts an array that nothing has placed."""
    return jax.sharding.make_single_device_sharding(pxla.get_default_device())  # type: ignore[no-untyped-call]


def as_jax_array(result: Any, aval: Any, sharding: Any) -> Any:
    """Keeps a weak type, and takes a tenth as long as `jax.device_put`. Keys are JAX's already, and float0 never is."""
    if type(result) is not np.ndarray or result.dtype == jax.dtypes.float0:
        return result
    return xla_client.batched_device_put(aval, sharding, [result], sharding._device_assignment, False, enable_x64=True)

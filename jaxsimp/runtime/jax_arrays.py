"""Hands a kernel's results to JAX without copying the large ones, and without running anything in XLA."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np

from jaxsimp.concrete import ArrayType, key_tag
from jaxsimp.frontend.constants import stored_shape
from jaxsimp.frontend.releases import blaming_an_unknown_release

with blaming_an_unknown_release():
    from jax._src.interpreters.pxla import get_default_device
    from jax._src.random.prng import PRNGKeyArray
    from jaxlib.xla_client import HostBufferSemantics, batched_device_put

    from jaxsimp.frontend.expansion import key_impl

_ZERO_COPY = HostBufferSemantics.ZERO_COPY


def default_placement() -> tuple[Any, list[Any]]:
    """The sharding and the devices of an array that nothing has placed."""
    return _placement_on(get_default_device())


@cache
def _placement_on(device: Any) -> tuple[Any, list[Any]]:
    return jax.sharding.make_single_device_sharding(device), [device]  # type: ignore[no-untyped-call]


def as_jax_array(result: Any, aval: Any, placement: tuple[Any, list[Any]]) -> Any:
    """Keeps a weak type, and takes a tenth as long as `jax.device_put`. Keys are JAX's already, and float0 never is."""
    if type(result) is not np.ndarray or not result.itemsize:
        return result
    return batched_device_put(aval, placement[0], [result], placement[1], False, False, _ZERO_COPY, True)


def key_maker(type_: ArrayType) -> Callable[[Any], Any]:
    """Does what `jax.random.wrap_key_data` does to a kernel's words, in a fifteenth of the time. A tracer passes."""
    tag, aval = key_tag(type_.dtype), jax.core.ShapedArray(stored_shape(type_), np.uint32)
    key_impl(tag)  # An unknown generator is an error at once.

    def make(words: Any) -> Any:
        if type(words) is not np.ndarray:
            return words
        key = object.__new__(PRNGKeyArray)
        key.__dict__ = {**_fields_of_a_key(tag), "_base_array": as_jax_array(words, aval, default_placement())}
        return key

    return make


@cache
@blaming_an_unknown_release()
def _fields_of_a_key(tag: str) -> dict[str, Any]:
    impl = key_impl(tag)
    fields = vars(PRNGKeyArray(impl, np.zeros(impl.key_shape, np.uint32)))
    del fields["_base_array"]
    return fields

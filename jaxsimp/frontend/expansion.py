"""Traces a primitive's definition in terms of others. All our use of JAX's private lowering tables is here."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import jax
from jax._src import core
from jax._src.interpreters import mlir, partial_eval
from jax._src.random import prng
from jax._src.state.types import AbstractRef, RefEffect
from jax.extend.core import primitives

from jaxsimp.concrete import ArrayType, is_key, key_tag
from jaxsimp.errors import UnsupportedError
from jaxsimp.frontend.constants import NARROWER, numpy_dtype
from jaxsimp.frontend.definitions import DEFINITIONS
from jaxsimp.frontend.spelling import is_irrelevant

_JAX_PRIMITIVES = {value.name: value for value in vars(primitives).values() if isinstance(value, core.Primitive)}


def _cpu_lowerings() -> tuple[Mapping[Any, Any], ...]:
    return mlir._platform_specific_lowerings["cpu"], mlir._lowerings


def primitives_by_name() -> dict[str, Any]:
    """Every primitive imported so far that JAX can run on a CPU."""
    return {primitive.name: primitive for table in _cpu_lowerings() for primitive in table} | _JAX_PRIMITIVES


@cache
def lowering_function(primitive: Any) -> Callable[..., Any] | None:
    """The function that a primitive's CPU lowering traces, if `mlir.lower_fun` made that lowering, or else ours."""
    rule = _lowering_rule(primitive)
    if getattr(rule, "__qualname__", "") != "lower_fun.<locals>.f_lowered":
        return DEFINITIONS.get(primitive.name) if is_lowered_by_jax(primitive) else None
    function: Callable[..., Any] = inspect.getclosurevars(rule).nonlocals["fun"]
    return function


def is_lowered_by_jax(primitive: Any) -> bool:
    rule = _lowering_rule(primitive)
    return str(getattr(getattr(rule, "func", rule), "__module__", "")).startswith("jax.")


def _lowering_rule(primitive: Any) -> Any:
    return next((table[primitive].rule for table in _cpu_lowerings() if primitive in table), None)


@cache
def dropped_parameters(primitive: Any) -> Mapping[str, None]:
    """A blank for each parameter that this release's lowering asks for but the front end drops."""
    function = lowering_function(primitive)
    names = set(inspect.signature(function or _lowering_rule(primitive)).parameters)
    if function is None:
        names.discard("accuracy")  # One rule lowers many primitives, few of which take it.
    return dict.fromkeys(name for name in names if is_irrelevant(primitive.name, name))


def is_namesake(primitive: Any) -> bool:
    """Whether this is someone else's primitive with the name of one of JAX's, which our rules would mistake for it."""
    return _JAX_PRIMITIVES.get(primitive.name, primitive) is not primitive


def is_observable(effect: Any) -> bool:
    """Whether an effect is more than bookkeeping, or the use of a ref, which ToSimp turns into a flow of values."""
    is_internal = isinstance(effect, RefEffect | core.InternalMutableArrayEffect | core.NamedAxisEffect)
    return not is_internal and not partial_eval.dceable_effects.contains(effect)


def trace(function: Callable[..., Any], params: Mapping[str, Any], ins: Sequence[Any], outs: Sequence[Any]) -> Any:
    """The closed jaxpr of `function(*args, **params)`, given the abstract values of its arguments and results."""
    is_wide = any(str(getattr(aval, "dtype", "")) in NARROWER for aval in (*ins, *outs))
    with jax.enable_x64(is_wide or jax.enable_x64.value):
        return jax.make_jaxpr(lambda *args: function(*args, **params))(*ins)


def lower_high_level(closed: Any) -> Any:
    """Replaces high-level primitives, such as the fuser's `fusible`, by what they stand for."""
    return partial_eval.lower_jaxpr2(closed) if closed.is_high else closed


def key_impl(tag: str) -> Any:
    """The generator whose keys have the dtype `key<tag>`."""
    for impl in prng.prngs.values():
        if impl.tag == tag:
            return impl
    raise UnsupportedError(f"jax {jax.__version__} has no random keys of type key<{tag}>")


def live_dtype(name: str) -> Any:
    key_type: Any = prng.KeyTy
    return key_type(key_impl(key_tag(name))) if is_key(name) else numpy_dtype(name)


def abstract_value(type_: ArrayType) -> Any:
    if type_.dtype == "token":
        return core.abstract_token
    array = core.ShapedArray(type_.shape, live_dtype(type_.dtype))
    return AbstractRef(array) if type_.is_ref else array

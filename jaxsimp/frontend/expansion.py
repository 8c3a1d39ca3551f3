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
from jax._src.state.types import AbstractRef

from jaxsimp.concrete import ArrayType
from jaxsimp.errors import UnsupportedError
from jaxsimp.frontend.constants import numpy_dtype

_WIDE_DTYPES = ("float64", "int64", "uint64", "complex128")


def _cpu_lowerings() -> tuple[Mapping[Any, Any], ...]:
    return mlir._platform_specific_lowerings["cpu"], mlir._lowerings


def primitives_by_name() -> dict[str, Any]:
    """Every primitive imported so far that JAX can run on a CPU. Of two with one name, the earlier wins."""
    return {primitive.name: primitive for table in _cpu_lowerings() for primitive in reversed(list(table))}


@cache
def lowering_function(primitive: Any) -> Callable[..., Any] | None:
    """The function that a primitive's CPU lowering traces, if `mlir.lower_fun` made that lowering."""
    entry = next((table[primitive] for table in _cpu_lowerings() if primitive in table), None)
    if entry is None or getattr(entry.rule, "__qualname__", "") != "lower_fun.<locals>.f_lowered":
        return None
    function: Callable[..., Any] = inspect.getclosurevars(entry.rule).nonlocals["fun"]
    return function


def trace(function: Callable[..., Any], params: Mapping[str, Any], ins: Sequence[Any], outs: Sequence[Any]) -> Any:
    """The closed jaxpr of `function(*args, **params)`, given the abstract values of its arguments and results."""
    is_wide = any(str(getattr(aval, "dtype", "")) in _WIDE_DTYPES for aval in (*ins, *outs))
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
    return prng.KeyTy(key_impl(name[len("key<") : -1])) if name.startswith("key<") else numpy_dtype(name)


def abstract_value(type_: ArrayType) -> Any:
    if type_.dtype == "token":
        return core.abstract_token
    array = core.ShapedArray(type_.shape, live_dtype(type_.dtype))
    return AbstractRef(array) if type_.is_ref else array

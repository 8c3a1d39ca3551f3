"""Values for constvars and literals, as NumPy arrays that nobody else can change."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxsimp.concrete import ArrayType, Jaxpr, Var, is_key

# The types that JAX has only with x64, and what they become without it.
NARROWER = {"float64": "float32", "int64": "int32", "uint64": "uint32", "complex128": "complex64"}


def numpy_dtype(name: str) -> np.dtype[Any]:
    """The dtype that stores elements of a type. A key is stored as its words."""
    if is_key(name):
        return np.dtype(np.uint32)
    if name == "float0":
        return np.dtype([("float0", np.void, 0)])
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  Importing it teaches NumPy bfloat16 and the narrower types.
    return np.dtype(name)


def copy_array(value: Any, dtype: str) -> np.ndarray:
    if is_key(dtype) and _is_key_array(value):
        value = sys.modules["jax"].random.key_data(value)
    return np.array(value, numpy_dtype(dtype), order="C")


def with_consts(jaxpr: Jaxpr, consts: Iterable[Any]) -> Jaxpr:
    """Gives the constvars values, which must have their types."""
    values = list(consts)
    if len(values) != len(jaxpr.constvars):
        wanted = " ".join(f"{var.name}:{var.type}" for var in jaxpr.constvars) or "none"
        raise ValueError(
            f"consts has {len(values)} values, but the jaxpr has {len(jaxpr.constvars)} constvars: {wanted}"
        )
    copies: dict[tuple[int, ArrayType], np.ndarray] = {}
    for index, (var, value) in enumerate(zip(jaxpr.constvars, values)):
        if (id(value), var.type) not in copies:
            copies[id(value), var.type] = _checked_copy(value, var, index)
    return replace(jaxpr, consts=tuple(copies[id(value), var.type] for var, value in zip(jaxpr.constvars, values)))


def _is_key_array(value: Any) -> bool:
    return is_key(str(getattr(value, "dtype", "")))


def _checked_copy(value: Any, var: Var, index: int) -> np.ndarray:
    wanted = var.type
    if _is_key_array(value):
        given = ArrayType(str(value.dtype), value.shape)
    else:
        value = np.asarray(value)
        given = ArrayType(value.dtype.name, value.shape)
    is_key_data = is_key(wanted.dtype) and given.dtype == "uint32" and given.shape[:-1] == wanted.shape
    narrows = NARROWER.get(given.dtype) == wanted.dtype and given.shape == wanted.shape
    if not (given == wanted or (is_key_data and given.shape[-1:] == (key_words(wanted.dtype),)) or narrows):
        raise TypeError(f"consts[{index}] is {given}, but the constvar {var.name} is {wanted}")
    copy = copy_array(value, wanted.dtype)
    if narrows and copy.dtype.kind in "iu" and not np.array_equal(copy, value):
        raise ValueError(f"consts[{index}] has integers that do not fit the constvar {var.name}, which is {wanted}")
    return copy


def key_words(dtype: str) -> int:
    """How many uint32 words make one key."""
    return {"key<fry>": 2, "key<phx2>": 1, "key<phx4>": 2}.get(dtype, 4)

"""Describes the types and shapes of a call's arguments in a tenth of a microsecond, for use as a key."""

from collections.abc import Callable
from functools import cache

import numpy as np

from jaxsimp.runtime.cpython import (
    ARRAY_DESCR,
    ARRAY_RANK,
    ARRAY_SHAPE,
    TUPLE_ITEMS,
    TUPLE_SIZE,
    TYPE,
    builtin_maker,
    python,
)
from jaxsimp.runtime.native import WORD, Module, Routine, Variable, Word, install

MAX_WORDS = 8192  # in a description, which is put together on the stack
_MAX_RANK = 64
_SCALAR_TYPES = frozenset({bool, int, float, complex, *np.sctypeDict.values()})
_AVAL, *_FIELDS = "aval", "dtype", "shape", "weak_type"  # The code holds their addresses.


@cache
def describer(jax_array: type) -> Callable[..., bytes | None]:
    """Makes a function of NumPy arrays, scalars and `jax_array`s, which gives None if it meets anything else.

    Equal descriptions mean equal dtypes, shapes and weakness. A dtype is known by its class, which is never freed.
    """
    module = Module()
    code = Routine(module, "describe", 3)
    _, args, count = code.args
    words, length = code.stack(MAX_WORDS + _MAX_RANK + 4), Variable(code, 0)

    def append(*values: Word) -> None:
        for value in values:
            words[length.get()] = value
            length.set(length.get() + 1)

    def refuse() -> None:
        code.call(python("Py_IncRef"), id(None))
        code.give(id(None))

    with code.count_to(count) as position:
        arg, start = args[position], length.get()
        kind = arg[TYPE]
        with code.when(kind.equals(id(np.ndarray))):
            append(kind, arg[ARRAY_DESCR][TYPE], rank := arg.int_at(ARRAY_RANK))
            with code.count_to(rank) as axis:
                append(arg[ARRAY_SHAPE][axis])
        with code.when(kind.equals(id(jax_array))):
            append(kind)
            _describe_aval(code, arg, append, refuse)
        with code.when(length.get().equals(start)), code.when(_is_scalar(kind)):
            append(kind)
        with code.when(length.get().equals(start) | (length.get() > MAX_WORDS)):
            refuse()
    code.give(code.call(python("PyBytes_FromStringAndSize"), words, length.get() * WORD))
    return builtin_maker(b"describe", install(module, "describe"))(jax_array)


def _is_scalar(kind: Word) -> Word:
    return sum((kind.equals(id(each)) for each in _SCALAR_TYPES), kind.code.constant(0))


def _describe_aval(code: Routine, array: Word, append: Callable[..., None], refuse: Callable[[], None]) -> None:
    def attribute(owner: Word, name: str) -> Word:
        """The reference is borrowed from the array, or from the `aval` that it keeps."""
        value = code.call(python("PyObject_GetAttr"), owner, id(name))
        with code.when(value.equals(0)):
            code.give(0)
        code.call(python("Py_DecRef"), value)
        return value

    aval = attribute(array, _AVAL)
    dtype, shape, weak_type = (attribute(aval, name) for name in _FIELDS)
    with code.when(shape[TYPE].differs_from(id(tuple)) | (shape[TUPLE_SIZE] > _MAX_RANK)):
        refuse()
    append(dtype[TYPE], weak_type, shape[TUPLE_SIZE])
    with code.count_to(shape[TUPLE_SIZE]) as axis:
        append(code.call(python("PyLong_AsSsize_t"), shape[axis + TUPLE_ITEMS]))

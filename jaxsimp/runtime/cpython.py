"""The layout of CPython's and NumPy's objects, in words, and the way from a native routine to a Python builtin."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jaxsimp.runtime.native import WORD, address_in, static_words, words_at

HEAD = object.__basicsize__ // WORD
TYPE, TUPLE_SIZE, TUPLE_ITEMS = HEAD - 1, HEAD, tuple.__basicsize__ // WORD
ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE, _, _, ARRAY_DESCR, ARRAY_FLAGS = range(HEAD, HEAD + 7)
CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x100, 0x400

_NUMPY_PLACES = {"PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}  # in NumPy's table of C functions
_METH_FASTCALL = 0x80

python = partial(address_in, ctypes.pythonapi)


def numpy(name: str) -> int:
    get_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_void_p)
    table = get_pointer(python("PyCapsule_GetPointer"))(np._core.multiarray._ARRAY_API, None)  # type: ignore[attr-defined]
    return int(table[_NUMPY_PLACES[name]])


def builtin_maker(name: bytes, routine: int) -> Callable[[object], Callable[..., Any]]:
    """Given an owner, the result makes a builtin that keeps it and calls `routine(owner, args, count)`."""
    definition = static_words(5 + len(name) // WORD)
    ctypes.memmove(definition + 4 * WORD, name, len(name))
    words_at(definition, 3)[:] = [definition + 4 * WORD, routine, _METH_FASTCALL]
    new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return lambda owner: new_builtin(python("PyCFunction_NewEx"))(definition, owner, None)

"""The native Python entry point: a `METH_FASTCALL` builtin that checks arguments, makes results and runs a kernel.

One routine, compiled once, serves every kernel; a table of words describes each. NumPy arrays of exactly the right
type and layout go straight through. Anything else goes to a Python function, which converts it or raises.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from math import prod
from typing import Any, NoReturn

import numpy as np
from llvmlite import ir

from jaxsimp.runtime.blocks import define_blocks
from jaxsimp.runtime.native import WORD, Routine, Variable, Word, address_in, install, static_words

STACK_SCRATCH_BYTES = 8192
POOLED_RESULT_BYTES = 16384

ArraySpec = tuple[np.dtype[Any], tuple[int, ...]]

# The table of a kernel, in words: a header, and then an entry for each argument and each result.
_KERNEL, _ENV, _SCRATCH_BYTES, _NUM_ARGS, _NUM_RESULTS, _IS_BRIEF, _CONVERT, _FAIL, _HEADER = range(9)
_DESCR, _RANK, _SHAPE, _BYTES, _ENTRY = range(5)

# CPython's and NumPy's objects, in words.
_HEAD = object.__basicsize__ // WORD
_TYPE, _TUPLE_ITEMS = _HEAD - 1, tuple.__basicsize__ // WORD
_ARRAY_DATA, _ARRAY_RANK, _ARRAY_SHAPE, _, _, _ARRAY_DESCR, _ARRAY_FLAGS = range(_HEAD, _HEAD + 7)
_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400
_NEW_FROM_DESCR, _SET_BASE_OBJECT = 94, 282  # places in NumPy's table of C functions
_METH_FASTCALL = 0x80

_python = partial(address_in, ctypes.pythonapi)


def make_entry(
    kernel: int,
    env: Sequence[int],
    scratch_bytes: int,
    args: Sequence[ArraySpec],
    results: Sequence[ArraySpec],
    is_brief: bool,
    convert: Callable[..., tuple[np.ndarray, ...]],
    fail: Callable[[], NoReturn],
    keep_alive: object,
) -> Callable[..., Any]:
    """`convert(*args)` must give aligned row-major arrays of the right types. `fail` runs after a non-zero status."""
    env_words = np.array(env, np.uint64)
    shapes = [np.array(shape, np.int64) for _, shape in (*args, *results)]
    words = [kernel, env_words.ctypes.data, scratch_bytes, len(args), len(results), is_brief, id(convert), id(fail)]
    for (dtype, shape), dimensions in zip((*args, *results), shapes):
        words += [id(dtype), len(shape), dimensions.ctypes.data, prod(shape) * dtype.itemsize]
    if max(words) >= 1 << 62:
        raise MemoryError("the program's arrays are larger than any machine's memory")
    owner = (np.array(words, np.int64), env_words, shapes, args, results, convert, fail, keep_alive)
    new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    entry: Callable[..., Any] = new_builtin(_python("PyCFunction_NewEx"))(_method_definition(), owner, None)
    return entry


def _numpy(place: int) -> int:
    get_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_void_p)
    return int(get_pointer(_python("PyCapsule_GetPointer"))(np._core.multiarray._ARRAY_API, None)[place])  # type: ignore[attr-defined]


@cache
def _method_definition() -> int:
    module = ir.Module()
    take, give_back = define_blocks(module)
    _entry(module, _run(module, _new_array(module, take, give_back), take, give_back))
    definition = static_words(6)
    name = definition + 4 * WORD
    ctypes.memmove(name, b"compiled", 8)
    (ctypes.c_size_t * 3).from_address(definition)[:] = [name, install(module, "entry"), _METH_FASTCALL]
    return definition


def _spec(table: Word, position: Word) -> Word:
    return table + (position * _ENTRY + _HEADER) * WORD


def _entry(module: ir.Module, run: Routine) -> None:
    fits = Routine(module, "fits", 3)
    table, args, count = fits.args
    with fits.when(count.differs_from(table[_NUM_ARGS])):
        fits.give(0)
    with fits.count_to(count) as position:
        array, spec, layout = args[position], _spec(table, position), _CONTIGUOUS | _ALIGNED
        with fits.when(array[_TYPE].differs_from(id(np.ndarray))):
            fits.give(0)
        is_other = array[_ARRAY_DESCR].differs_from(spec[_DESCR]) | array.int_at(_ARRAY_RANK).differs_from(spec[_RANK])
        with fits.when(is_other | (array.int_at(_ARRAY_FLAGS) & layout).differs_from(layout)):
            fits.give(0)
        with fits.count_to(spec[_RANK]) as axis, fits.when(array[_ARRAY_SHAPE][axis].differs_from(spec[_SHAPE][axis])):
            fits.give(0)
    fits.give(1)

    code = Routine(module, "entry", 3)
    owner, args, count = code.args
    table = owner[_TUPLE_ITEMS][_ARRAY_DATA]
    with code.when(code.call(fits, table, args, count)):
        code.give(code.call(run, table, args))
    converted = code.call(_python("PyObject_Vectorcall"), table[_CONVERT], args, count, 0)
    with code.when(converted.equals(0)):
        code.give(0)
    results = code.call(run, table, converted + _TUPLE_ITEMS * WORD)
    code.call(_python("Py_DecRef"), converted)
    code.give(results)


def _new_array(module: ir.Module, take: Routine, give_back: Routine) -> Routine:
    """A large array's memory belongs to a capsule, which gives it back when the array dies."""
    release = Routine(module, "release", 1)
    release.give(release.call(give_back, release.call(_python("PyCapsule_GetPointer"), release.args[0], 0)))

    code = Routine(module, "new_array", 1)
    (spec,) = code.args

    def array_at(data: Word | int, flags: int) -> Word:
        code.call(_python("Py_IncRef"), spec[_DESCR])
        layout = (spec[_DESCR], spec[_RANK], spec[_SHAPE], 0)
        return code.call(_numpy(_NEW_FROM_DESCR), id(np.ndarray), *layout, data, flags, 0)

    with code.when(spec[_BYTES] < POOLED_RESULT_BYTES):
        code.give(array_at(0, 0))
    block = code.call(take, spec[_BYTES])
    with code.when(block.equals(0)):
        code.give(code.call(_python("PyErr_NoMemory")))
    capsule = code.call(_python("PyCapsule_New"), block, 0, release)
    with code.when(capsule.equals(0)):
        code.call(give_back, block)
        code.give(0)
    array = array_at(block, _CONTIGUOUS | _ALIGNED | _WRITEABLE)
    with code.when(array.equals(0)):
        code.call(_python("Py_DecRef"), capsule)
        code.give(0)
    code.call(_numpy(_SET_BASE_OBJECT), array, capsule)
    code.give(array)
    return code


def _run(module: ir.Module, new_array: Routine, take: Routine, give_back: Routine) -> Routine:
    code = Routine(module, "run", 2)
    table, args = code.args
    num_args, num_results, scratch_bytes = table[_NUM_ARGS], table[_NUM_RESULTS], table[_SCRATCH_BYTES]
    small_scratch, inputs = code.stack(STACK_SCRATCH_BYTES // WORD), code.stack(num_args + num_results)
    outputs, results = inputs + num_args * WORD, code.call(_python("PyTuple_New"), num_results)

    def give_up() -> None:
        code.call(_python("Py_DecRef"), results)
        code.give(0)

    with code.when(results.equals(0)):
        code.give(0)
    with code.count_to(num_args) as position:
        inputs[position] = args[position][_ARRAY_DATA]
    with code.count_to(num_results) as position:
        array = code.call(new_array, _spec(table, num_args + position))
        with code.when(array.equals(0)):
            give_up()
        results[position + _TUPLE_ITEMS] = array
        outputs[position] = array[_ARRAY_DATA]

    scratch, thread_state = Variable(code, small_scratch), Variable(code, 0)
    with code.when(scratch_bytes > STACK_SCRATCH_BYTES):
        scratch.set(code.call(take, scratch_bytes))
        with code.when(scratch.get().equals(0)):
            code.call(_python("PyErr_NoMemory"))
            give_up()
    with code.when(table[_IS_BRIEF].equals(0)):
        thread_state.set(code.call(_python("PyEval_SaveThread")))
    status = code.call(table[_KERNEL], inputs, outputs, scratch.get(), table[_ENV]) & 0xFFFFFFFF
    with code.when(thread_state.get()):
        code.call(_python("PyEval_RestoreThread"), thread_state.get())
    with code.when(scratch_bytes > STACK_SCRATCH_BYTES):
        code.call(give_back, scratch.get())
    with code.when(status):
        code.call(_python("PyObject_CallNoArgs"), table[_FAIL])
        give_up()

    with code.when(num_results.differs_from(1)):
        code.give(results)
    only = results[_TUPLE_ITEMS]
    code.call(_python("Py_IncRef"), only)
    code.call(_python("Py_DecRef"), results)
    code.give(only)
    return code

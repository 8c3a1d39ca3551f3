"""Lets XLA call kernels: one native handler, registered once, serves them all.

A program for XLA names its kernel by what it computes, and never by an address. When XLA loads the program, which may
have come from a cache or from another process, `_instantiate` looks that name up and ties the kernel to the executable.
A call then needs neither Python nor the GIL, unless it fails.
"""

import ctypes
import gc
import os
import threading
import traceback
from collections.abc import Callable
from functools import cache
from math import prod
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import jax

from jaxsimp.runtime import ffi_api as api
from jaxsimp.runtime.blocks import ask_for_huge_pages, define_blocks
from jaxsimp.runtime.launch import OUT_OF_MEMORY, define_launch
from jaxsimp.runtime.loader import Kernel, raise_callback_error
from jaxsimp.runtime.native import WORD, Module, Routine, Word, install

TARGET = "jaxsimp_call"

# The state that an executable keeps for each of its calls, in words. The last is one for each result.
_RECORD, _IS_RELEASED, _NUM_RESULTS, _RESULT_BYTES = range(4)

_published: WeakValueDictionary[str, Kernel] = WeakValueDictionary()
_in_use: dict[object, tuple[Any, Kernel]] = {}  # each state, with its kernel
_type_id = ctypes.c_int64(0)
_publishing = threading.Lock()


def publish(kernel: Kernel) -> tuple[str, Kernel]:
    """The name to give the custom call as its only attribute, and the kernel to keep until XLA has loaded it."""
    name = os.urandom(32).hex() if kernel.has_callbacks else kernel.digest.hex()
    with _publishing:
        _register()
        return name, _published.setdefault(name, kernel)


@cache
def _register() -> Any:
    """Gives what XLA now points to."""
    _version()
    module = Module()
    _handler(module, define_launch(module, *define_blocks(module)))
    capsule: Callable[[int], Any] = jax.ffi.pycapsule
    handler = capsule(install(module, "handler"))
    type_info = api.filled(api.TypeInfo, deleter=_deleter())
    type_id, info = (capsule(ctypes.addressof(each)) for each in (_type_id, type_info))
    jax.devices("cpu")  # Until the back end starts, JAX only queues registrations, and the type's must come first.
    jax.ffi.register_ffi_type(TARGET, {"type_id": type_id, "type_info": info})
    jax.ffi.register_ffi_target(TARGET, {"instantiate": handler, "execute": handler})
    gc.callbacks.append(lambda phase, info: _drop_released() if phase == "stop" and info["generation"] == 2 else None)
    return type_info


@cache
def _version() -> tuple[int, int]:
    return api.agreed_version(Path(jax.ffi.include_dir(), "xla", "ffi", "api", "c_api.h"))


def _deleter() -> int:
    """XLA may call it on any thread, and even as Python shuts down, so it only leaves a mark."""
    module = Module()
    code = Routine(module, "deleter", 1)
    code.give(code.args[0].fetch_and("xchg", _IS_RELEASED, 1))
    return install(module, "deleter")


def _drop_released() -> None:
    for key, (state, _) in _in_use.copy().items():
        if state[_IS_RELEASED]:
            _in_use.pop(key, None)


def _error(frame: Any, code: int, message: str) -> Any:
    args = api.filled(api.ErrorArgs, message=message.encode(errors="backslashreplace"), errc=code)
    return frame.api[0].XLA_FFI_Error_Create(ctypes.byref(args))


def _for_xla(function: Callable[[Any, int], Any]) -> Any:
    """An exception becomes an error, which XLA raises as a `JaxRuntimeError`."""

    def guarded(frame: Any, detail: int) -> Any:
        try:
            return function(frame[0], detail)
        except BaseException as error:
            return _error(frame[0], api.INTERNAL, "".join(traceback.format_exception(error)))

    return ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.POINTER(api.CallFrame), ctypes.c_int64)(guarded)


@_for_xla
def _describe_handler(frame: Any, extension: int) -> None:
    metadata = api.MetadataExtension.from_address(extension).metadata[0]
    major, minor = _version()
    metadata.api_version = api.filled(api.Version, major_version=major, minor_version=minor)
    metadata.traits, metadata.state_type_id = 0, _type_id.value


@_for_xla
def _instantiate(frame: Any, _: int) -> Any:
    span = frame.attrs.attrs[0][0]
    kernel = _published.get(ctypes.string_at(span.ptr, span.len).decode())
    if kernel is None:
        problem = "this executable calls code that jaxsimp has not compiled in this process"
        return _error(frame, api.NOT_FOUND, f"{problem}; pickle the jitted function instead of the executable")
    _drop_released()
    sizes = [prod(shape) * dtype.itemsize for dtype, shape in kernel.results]
    state = (ctypes.c_size_t * (_RESULT_BYTES + len(sizes)))(kernel.record.ctypes.data, 0, len(sizes), *sizes)
    _in_use[object()] = state, kernel
    addresses = {"type_id": ctypes.addressof(_type_id), "state": ctypes.addressof(state)}
    args = api.filled(api.StateArgs, ctx=frame.ctx, stage=api.INSTANTIATE, **addresses)
    return frame.api[0].XLA_FFI_State_Set(ctypes.byref(args))


@_for_xla
def _report_failure(frame: Any, status: int) -> Any:
    if status == OUT_OF_MEMORY:
        return _error(frame, api.RESOURCE_EXHAUSTED, "jaxsimp cannot allocate the program's working memory")
    raise_callback_error()


def _place(field: Any) -> int:
    return int(field.offset // WORD)


def _handler(module: Module, launch: Routine) -> None:
    code = Routine(module, "handler", 1)
    (frame,) = code.args

    def leave_to(function: Any, detail: Word | int) -> None:
        code.give(code.call(ctypes.cast(function, ctypes.c_void_p).value or 0, frame, detail))

    def addresses(field: Any) -> Word:
        buffers = frame + field.offset
        count = buffers[_place(api.Args.size)]
        data = code.stack(count)
        with code.count_to(count) as position:
            data[position] = buffers[_place(api.Args.args)][position][_place(api.Buffer.data)]
        return data

    extension = frame[_place(api.CallFrame.extension_start)]
    with code.when(extension), code.when(extension.int_at(_place(api.Extension.type)).equals(api.METADATA_EXTENSION)):
        leave_to(_describe_handler, extension)
    with code.when(frame.int_at(_place(api.CallFrame.stage)).equals(api.INSTANTIATE)):
        leave_to(_instantiate, 0)

    size = ctypes.sizeof(api.StateArgs)
    query = code.stack(size // WORD)
    given: dict[str, Word | int] = {
        "struct_size": size,
        "extension_start": 0,
        "ctx": frame[_place(api.CallFrame.ctx)],
        "stage": api.INSTANTIATE,
        "type_id": ctypes.addressof(_type_id),
    }
    for name, value in given.items():
        query[_place(getattr(api.StateArgs, name))] = value
    error = code.call(frame[_place(api.CallFrame.api)][_place(api.Api.XLA_FFI_State_Get)], query)
    with code.when(error):
        code.give(error)
    state, results = query[_place(api.StateArgs.state)], addresses(api.CallFrame.rets)
    with code.count_to(state[_NUM_RESULTS]) as position:
        ask_for_huge_pages(code, results[position], state[position + _RESULT_BYTES])
    status = code.call(launch, state[_RECORD], addresses(api.CallFrame.args), results)
    with code.when(status):
        leave_to(_report_failure, status)
    code.give(0)

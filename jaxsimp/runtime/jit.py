"""From LLVM IR to machine code in this process."""

import itertools
import os
from functools import cache, partial
from typing import Any

import llvmlite.binding as llvm

from jaxsimp.errors import UnsupportedError
from jaxsimp.target import Target

_library_numbers = itertools.count()

# A child must not inherit llvmlite's lock from a thread that it lacks.
_release = partial(llvm.ffi.lib._lock.__exit__, None, None, None)
os.register_at_fork(before=llvm.ffi.lib._lock.__enter__, after_in_parent=_release, after_in_child=_release)


@cache
def host() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    if not triple.startswith(("x86_64", "aarch64", "arm64")) or "windows" in triple:
        raise UnsupportedError(f"jaxsimp runs on x86-64 and AArch64 with POSIX threads, not on {triple}")
    return Target(triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


@cache
def machine(target: Target) -> Any:
    host()
    architecture = llvm.Target.from_triple(target.triple)
    return architecture.create_target_machine(target.cpu, target.features, opt=2, reloc="pic", codemodel="small")


@cache
def _linker() -> Any:
    host()
    return llvm.create_lljit_compiler(use_jit_link=True)


def _parsed(text: str) -> Any:
    """A context of its own lets LLVM free the module's types and constants with it."""
    module = llvm.parse_assembly(text, llvm.create_context())
    module.verify()
    return module


def to_object(text: str, target: Target) -> bytes:
    """Our own passes have done the optimising, so only LLVM's code generator runs."""
    code: bytes = machine(target).emit_object(_parsed(text))
    return code


def to_assembly(text: str, target: Target) -> str:
    assembly: str = machine(target).emit_assembly(_parsed(text))
    return assembly


def load(code: bytes, *symbols: str) -> Any:
    """A mapping from the symbols to their addresses. The code is unloaded when the mapping is dropped."""
    library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol in symbols:
        library.export_symbol(symbol)
    return library.link(_linker(), f"jaxsimp{next(_library_numbers)}")


def load_for_good(code: bytes, symbol: str) -> int:
    library = load(code, symbol)
    library.detach()
    return int(library[symbol])

"""A compiled program: the callable, with each stage that led to it."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from jaxsimp.concrete import Jaxpr
from jaxsimp.errors import Error
from jaxsimp.frontend import read
from jaxsimp.imp.program import to_program
from jaxsimp.lower_llvm import lower
from jaxsimp.passes import optimize
from jaxsimp.rules import has_rule
from jaxsimp.runtime import jit
from jaxsimp.runtime.blas_threads import has_mid_sized_matrices, with_one_blas_thread
from jaxsimp.runtime.loader import link_callback, load_kernel, with_captured_refs
from jaxsimp.simp_ir import Function
from jaxsimp.target import Target
from jaxsimp.to_simp import to_simp

_pausing_collector: list[bool] = []  # not empty while a thread has turned the collector off
os.register_at_fork(after_in_child=lambda: _resume_collector() if _pausing_collector else None)


def _resume_collector() -> None:
    _pausing_collector.clear()
    gc.enable()


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes very many objects that stay alive, and searching them for garbage would take a third of it."""
    was_enabled = gc.isenabled()
    if was_enabled:
        _pausing_collector.append(True)
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            _resume_collector()


class Compiled:
    """Takes the jaxpr's flat inputs. Returns one NumPy array, or a tuple where there are none or several."""

    # With `__call__` in a slot, a call reaches the native entry point without passing through any Python code.
    __slots__ = ("__call__", "__weakref__", "_signature", "_target", "imp", "jaxpr", "llvm_ir", "simp_ir")

    __call__: Callable[..., Any]
    jaxpr: Jaxpr
    simp_ir: Function
    imp: Function
    llvm_ir: str

    @_collector_paused()
    def __init__(self, jaxpr: Jaxpr, target: Target | None = None) -> None:
        self.jaxpr = jaxpr
        self._target = target = target or jit.host()
        self.simp_ir = optimize(to_simp(jaxpr, link_callback), target)
        program = to_program(self.simp_ir, target)
        module = lower(program, target)
        self.imp, self.llvm_ir = program.function, module.text
        inputs, outputs = self._signature = [[atom.type for atom in each] for each in (jaxpr.invars, jaxpr.outvars)]
        self.__call__ = load_kernel(jit.to_object(module.text, target), program, module.environment, inputs, outputs)
        if jaxpr.captured_refs:
            own = self._signature[0] = inputs[: -len(jaxpr.captured_refs)]
            self.__call__ = with_captured_refs(self.__call__, len(own), jaxpr.captured_refs)
        if has_mid_sized_matrices(self.simp_ir):
            self.__call__ = with_one_blas_thread(self.__call__)

    @property
    def asm(self) -> str:
        return jit.to_assembly(self.llvm_ir, self._target)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, types)) for types in self._signature)
        return f"<jaxsimp.Compiled ({inputs}) -> ({outputs})>"


def compile(source: Any, consts: Iterable[Any] | None = None, threefry_partitionable: bool | None = None) -> Compiled:
    """Compiles a `Jaxpr`, `ClosedJaxpr` or `Traced`, a jaxpr's text, a file, or what `parse` and `load` return.

    `consts` gives the constvars' values where the source lacks them. `threefry_partitionable` says which random stream
    old text means.
    """
    jaxpr = read(source, consts, has_rule, threefry_partitionable)
    if jaxpr.consts is None:
        missing = " ".join(f"{var.name}:{var.type}" for var in jaxpr.constvars)
        raise Error(f"the source lacks the values of its constants ({missing}); pass them in order as consts")
    return Compiled(jaxpr)

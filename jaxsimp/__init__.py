"""Compiles JAX's jaxprs to fused, vectorised, threaded native CPU code."""

from collections.abc import Iterable
from typing import Any

from jaxsimp import passes
from jaxsimp.compiled import Compiled
from jaxsimp.errors import Error, ParseError, UnsupportedError
from jaxsimp.frontend import load, parse, read, register_rule
from jaxsimp.rules import has_rule
from jaxsimp.runtime.jit import host
from jaxsimp.simp_ir import Function
from jaxsimp.to_simp import to_simp

__all__ = [
    "Compiled",
    "Error",
    "ParseError",
    "UnsupportedError",
    "compile",
    "load",
    "parse",
    "register_rule",
    "simplify",
]


def compile(source: Any, consts: Iterable[Any] | None = None, threefry_partitionable: bool | None = None) -> Compiled:
    """Compiles a `Jaxpr`, `ClosedJaxpr` or `Traced`, a jaxpr's text, a file of such text, or what `parse` returns.

    `consts` gives the constvars' values where the source lacks them. `threefry_partitionable` says which random stream
    old text means.
    """
    jaxpr = read(source, consts, has_rule, threefry_partitionable)
    if jaxpr.consts is None:
        missing = " ".join(f"{var.name}:{var.type}" for var in jaxpr.constvars)
        raise Error(f"the source lacks the values of its constants ({missing}); pass them in order as consts")
    return Compiled(jaxpr)


def simplify(
    source: Any, consts: Iterable[Any] | None = None, optimize: bool = True, threefry_partitionable: bool | None = None
) -> Function:
    """The program in SimpIR, which `print` shows. Constvars that have no values become its first parameters."""
    function = to_simp(read(source, consts, has_rule, threefry_partitionable))
    return passes.optimize(function, host()) if optimize else function

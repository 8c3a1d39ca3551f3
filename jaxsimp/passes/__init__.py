"""The optimiser."""

from jaxsimp.passes.prune import prune
from jaxsimp.simp_ir import Function
from jaxsimp.target import Target


def optimize(function: Function, target: Target) -> Function:
    return prune(function)

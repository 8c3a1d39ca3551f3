"""Takes optimised SimpIR through the imperative stages, to a program that only has to be spelled in LLVM."""

from dataclasses import dataclass
from functools import lru_cache

from jaxsimp.cost import work
from jaxsimp.imp.bufferize import bufferize, bufferize_routine
from jaxsimp.imp.memory import MemoryPlan, plan_memory
from jaxsimp.imp.restructure import restructure
from jaxsimp.imp.vectorize import vectorize
from jaxsimp.passes.prune import prune
from jaxsimp.simp_ir import Function
from jaxsimp.target import Target

BRIEF_WORK = 20_000  # a few microseconds


@dataclass(frozen=True)
class Program:
    function: Function
    memory: MemoryPlan
    num_args: int  # the parameters after these are the results' buffers
    is_brief: bool = False  # sure to be over so soon that other threads may as well wait


def to_program(function: Function, target: Target, threads: bool = True) -> Program:
    loops = restructure(prune(bufferize(function)), target)
    lowered = prune(vectorize(loops, target, threads))
    is_brief = not function.body.may_not_return and work(loops.body.stmts) < BRIEF_WORK
    return Program(lowered, plan_memory(lowered.body), len(function.body.params), is_brief)


@lru_cache(maxsize=256)
def routine_program(function: Function, target: Target) -> Program:
    """For a function on scalars that is called and not copied."""
    lowered = prune(vectorize(prune(bufferize_routine(function)), target, threads=False))
    return Program(lowered, plan_memory(lowered.body), len(function.body.params))

"""The optimiser's passes, in order. Each that rebuilds the program also folds, shares and hoists: see `emitter.py`."""

from collections.abc import Iterator

from jaxsimp.passes.conditional import Pass, runs_on
from jaxsimp.passes.contract import contract
from jaxsimp.passes.deep import cut_deep_contractions
from jaxsimp.passes.distribute import distribute_folds, distribute_rows
from jaxsimp.passes.hardware import use_half_instructions
from jaxsimp.passes.inline import inline_cheap, inline_once
from jaxsimp.passes.layout import lay_out_invariants
from jaxsimp.passes.merge import merge_loops
from jaxsimp.passes.privatize import privatize
from jaxsimp.passes.prune import prune
from jaxsimp.passes.reorder import read_before_overwriting, sink_into_branches
from jaxsimp.passes.rows import update_by_rows
from jaxsimp.passes.shortcuts import take_shortcuts
from jaxsimp.passes.squeeze import squeeze
from jaxsimp.passes.stream import stream_columns
from jaxsimp.passes.unbatch import unbatch
from jaxsimp.passes.unroll import unroll_inner, unroll_tiny
from jaxsimp.simp_ir import Call, Function, call_graph
from jaxsimp.target import Target

PIPELINE: list[Pass] = [
    use_half_instructions,
    take_shortcuts,
    unroll_tiny,
    update_by_rows,
    sink_into_branches,
    read_before_overwriting,
    inline_once,
    merge_loops,
    unbatch,
    unroll_inner,
    distribute_folds,
    merge_loops,
    inline_once,
    contract,
    inline_cheap,
    stream_columns,
    merge_loops,
    cut_deep_contractions,
    distribute_rows,
    lay_out_invariants,
    privatize,
    read_before_overwriting,
]


def stages(function: Function, target: Target) -> Iterator[Function]:
    """The program as it is given, and then after each pass.

    A pass that works in place changes the earlier stage too, and must itself delete any code that it leaves dead.
    """
    yield function
    function = prune(function)
    for step in PIPELINE:
        if runs_on(step, target):
            before, function = function, step(function)
            yield function if function is before else prune(function)


def optimize(function: Function, target: Target) -> Function:
    function = squeeze(function)
    optimized: dict[Function, Function] = {}
    for each in call_graph(function):
        *_, optimized[each] = stages(each, target)
        for stmt in optimized[each].body.walk():
            if type(stmt) is Call:
                stmt.function = optimized[stmt.function]
    return optimized[function]

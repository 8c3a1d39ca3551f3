"""Reshapes Imp's loop nests so that their innermost loops are long, affine and free of tests.

collapse     for i<4. for j<3. x[3*i+j]            becomes    for t<12. x[t]
unflatten    for t<12. b[t%3]                      becomes    for i<4. for j<3. b[j]
split        for i<9. select (1<=i) x[clamp(i-1)]  becomes    one loop for i=0, and one over x[i] for the rest
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from jaxsimp.cost import code_size
from jaxsimp.imp.ir import ImpRewriter
from jaxsimp.imp.tile import can_tile, tile
from jaxsimp.index import Clamp, Div, Index, Mod
from jaxsimp.nests import as_contraction, inner_loop, positions, runs_as_one
from jaxsimp.passes.prune import prune
from jaxsimp.rewriter import combine
from jaxsimp.simp_ir import Atom, For, Function, InRange
from jaxsimp.target import Target

MIN_SPLIT_SIZE = 8
MAX_SPLIT_STATEMENTS = 3000  # over all the parts
UNROLLED_PERIOD = 4


def restructure(function: Function, target: Target) -> Function:
    for rewriter in (_Collapser(), _Splitter(), _Tiler(target)):
        if any(type(stmt) is For and rewriter.applies_to(stmt) for stmt in function.body.walk()):
            function = prune(rewriter.run(function))
    return function


class _Collapser(ImpRewriter):
    def applies_to(self, loop: For) -> bool:
        inner = inner_loop(loop)
        return loop.size == 1 or bool(inner and runs_as_one(loop, inner)) or _period(loop) > 1

    def visit_for(self, stmt: For) -> Sequence[Atom]:
        if stmt.size == 1 and not stmt.reductions:
            return self.inline(stmt.body, Index(0))
        size, loop = stmt.size, stmt
        while (inner := inner_loop(loop)) and runs_as_one(loop, inner):
            self.env[loop.index] = Index(0)
            size, loop = size * inner.size, inner
        period = _period(loop) if loop is stmt else 1
        if period == 1:
            return self.emitter.for_(size, partial(self.inline, loop.body), loop.reductions)

        def run_period(outer: Index) -> Sequence[Atom]:
            if period <= UNROLLED_PERIOD and not loop.reductions and code_size(loop.body) < 100:
                return [result for inner in range(period) for result in self.inline(loop.body, outer * period + inner)]
            return self.emitter.for_(
                period, lambda inner: self.inline(loop.body, outer * period + inner), loop.reductions
            )

        whole, left_over = divmod(size, period)
        results = self.emitter.for_(whole, run_period, loop.reductions)
        return _continued(self, loop, results, size - left_over, size) if left_over else results


def _period(loop: For) -> int:
    """The least divisor that an innermost loop's counter is divided by."""
    if any(isinstance(stmt, For) for stmt in loop.body.stmts):
        return 1
    divisors = [
        term.divisor
        for position in positions(loop.body)
        for term in position.compounds()
        if isinstance(term, Div | Mod) and term.inner.stride(loop.index) == 1 and 2 * term.divisor <= loop.size
    ]
    return min(divisors, default=1)


def _continued(
    rewriter: ImpRewriter, loop: For, totals: Sequence[Atom] | None, start: int, stop: int
) -> Sequence[Atom]:
    """Runs the iterations from `start` up to `stop`, and adds their results to `totals`."""
    emitter = rewriter.emitter
    results = emitter.for_(stop - start, lambda index: rewriter.inline(loop.body, index + start), loop.reductions)
    return results if totals is None else combine(emitter, loop, totals, results)


class _Tiler(ImpRewriter):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    def applies_to(self, loop: For) -> bool:
        return as_contraction(loop) is not None

    def visit_for(self, stmt: For) -> Sequence[Atom]:
        contraction = as_contraction(stmt)
        if not (contraction and can_tile(contraction)):
            return super().visit_for(stmt)
        tile(self, contraction, self.target)
        return ()


class _Splitter(ImpRewriter):
    def applies_to(self, loop: For) -> bool:
        return bool(_edges(loop))

    def visit_for(self, stmt: For) -> Sequence[Atom]:
        totals = None
        for start, stop in pairwise([0, *_edges(stmt), stmt.size]):
            totals = _continued(self, stmt, totals, start, stop)
        return totals or ()


def _edges(loop: For) -> list[int]:
    """Where a test or a clamp on the counter of an innermost loop changes its mind, for some value of the others."""
    if loop.size < MIN_SPLIT_SIZE or any(isinstance(stmt, For) and stmt.has_effects for stmt in loop.body.stmts):
        return []
    ranges = [(stmt.args[0], stmt.lo, stmt.hi) for stmt in loop.body.walk() if type(stmt) is InRange]
    ranges += [(x.inner, x.lo, x.hi) for each in positions(loop.body) for x in each.compounds() if type(x) is Clamp]
    edges = set()
    for index, lo, hi in ranges:
        if stride := index.stride(loop.index):
            rest = index - Index.of(loop.index) * stride
            if (rest.hi - rest.lo) * 4 < loop.size * abs(stride):
                least, most = lo - rest.lo, hi - rest.hi  # for the counter times the stride
                least, most = (least, most) if stride > 0 else (-most, -least)
                edges |= {-(-least // abs(stride)), most // abs(stride) + 1}
    inside = sorted(edge for edge in edges if 0 < edge < loop.size)
    if (len(inside) + 1) * code_size(loop.body) <= MAX_SPLIT_STATEMENTS:
        return inside
    longest = max(pairwise([0, *inside, loop.size]), key=lambda part: part[1] - part[0])
    return [edge for edge in longest if 0 < edge < loop.size]

"""Unrolls short loops, so that tiny arrays become scalars which fold, share and die one by one.

    for i:(Fin 2). x.i * k.i       becomes       [x.0 * k.0, x.1 * k.1]

`unroll_tiny` runs before fusion, on nests that are tiny as a whole. `unroll_inner` runs after it, on the short axes
of large nests, which leaves a long axis for the vector lanes.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import inf, prod
from typing import Any

from jaxsimp.cost import SHORT, TINY_SIZE, code_size, is_tiny, loop_sizes, work
from jaxsimp.index import Index
from jaxsimp.nests import as_contraction, inner_loop, is_from_data, perfect_nest, runs_as_one
from jaxsimp.passes.carries import CarryRewriter, from_scalars, points
from jaxsimp.rewriter import call_inline
from jaxsimp.scalars import FALSE
from jaxsimp.simp_ir import Atom, Fold, For, Function, InRange, Load, Nested, Stack, Table, Update, While

MEDIUM = 16  # an axis worth a vector only if its neighbours are vectors too
SHORTEST_VECTOR = 4
FEW_TERMS_WORK = 40
FOR_BUDGET, FOLD_BUDGET = 1200, 6000  # in the units of `cost.work`
SELECTED_ROWS = 8


def unroll_tiny(function: Function) -> Function:
    return _Unroller(inside_long_loops=False).run(function)


def unroll_inner(function: Function) -> Function:
    stmts = [stmt for stmt in function.body.walk() if stmt.blocks]
    has_work = any(not isinstance(stmt, For) or stmt.size <= MEDIUM for stmt in stmts)
    return _Unroller(inside_long_loops=True).run(function) if has_work else function


def _longest_axis(stmt: Nested) -> float:
    stmts = [stmt, *stmt.body.walk()]
    if any(isinstance(each, While) for each in stmts):
        return inf
    return max((size for each in stmts if each.blocks for size in loop_sizes(each)), default=0)


class _Unroller(CarryRewriter):
    def __init__(self, inside_long_loops: bool) -> None:
        super().__init__()
        self.inside_long_loops = inside_long_loops
        self.enclosing: list[For] = []
        self.kept: set[For] = set()

    @property
    def is_active(self) -> bool:
        return self.inside_long_loops or not self.enclosing

    def is_scalarised(self, array: Atom) -> bool:
        return self.is_active and is_tiny(array) and not self._fills_vectors(array)

    def _fills_vectors(self, array: Atom) -> bool:
        """Where no long loop offers lanes, the rows of a small matrix can be vectors."""
        return not self.enclosing and array.size >= MEDIUM and array.shape[-1] >= SHORTEST_VECTOR

    def _is_small(self, stmt: For | Fold | Update) -> bool:
        if not self.is_active or max(loop_sizes(stmt), default=0) > MEDIUM:
            return False
        longest = _longest_axis(stmt)
        if longest > MEDIUM or work([stmt]) > (FOLD_BUDGET if isinstance(stmt, Fold) else FOR_BUDGET):
            return False
        if isinstance(stmt, For) and any(out.size > TINY_SIZE for out in stmt.outs):
            return False
        if isinstance(stmt, For) and self._is_amid_short_axes() and (stmt.axes or work([stmt]) > FEW_TERMS_WORK):
            return False  # as in a tensor of shape (2,) * 10, whose axes must join up to make a vector
        if isinstance(stmt, For) and any(map(self._fills_vectors, stmt.outs)):
            is_product = any(isinstance(inner, For) and inner.reductions for inner in stmt.body.walk())
            return not is_product and self._prefers_scalars(stmt)
        if longest <= SHORT or (not isinstance(stmt, Fold) and self._prefers_scalars(stmt)):
            return True
        if not (isinstance(stmt, For) and stmt.size <= SHORT):
            return False
        self.enclosing.append(stmt)
        is_small = all(self._is_small(x) for x in stmt.body.stmts if isinstance(x, For | Fold | Update))
        self.enclosing.pop()
        return is_small

    def _is_amid_short_axes(self) -> bool:
        return len(self.enclosing) > 2 and all(loop.size <= SHORT for loop in self.enclosing)

    def _prefers_scalars(self, stmt: For | Update) -> bool:
        stored_once = self.enclosing[0].reads if self.enclosing and self.enclosing[0].size > MEDIUM else ()
        if any(type(self.env.get(x, x).stmt) is Stack for x in stmt.reads if x.shape and x not in stored_once):
            return True
        body = stmt.body.walk()
        loads = [inner for inner in body if type(inner) is Load]
        if sum(type(inner) is InRange for inner in body) > bool(self.enclosing):
            return True
        if not self.enclosing:
            return any(any(index.compounds()) for load in loads for index in load.args[1:])
        # Unrolled, such a load leaves the loop that is round this one.
        outer = self.enclosing[-1].index
        is_reduction = isinstance(stmt, For) and not stmt.axes and len(self.enclosing) > 1
        return is_reduction and any(outer not in load.reads for load in loads)

    def _shares_long_reduction(self, loop: For) -> bool:
        """As in `for c:(Fin 3). reduce j:(Fin 1000)`, whose three sums are better made in one pass."""
        inner = [stmt for stmt in loop.body.stmts if stmt.blocks]
        is_sums = bool(inner) and all(type(x) is For and not x.axes and x.size > SHORT for x in inner)
        is_small = loop.size <= SHORT and loop.size * code_size(loop.body) <= 200
        return self.inside_long_loops and is_sums and is_small and not loop.reductions

    def visit_for(self, stmt: For) -> Sequence[Atom]:
        if self.inside_long_loops and (contraction := as_contraction(stmt)):
            self.kept.update(contraction.axes, contraction.reduction)
        if stmt not in self.kept and not any(stmt.axes) and (self._is_small(stmt) or self._shares_long_reduction(stmt)):
            return self._unroll_for(stmt)
        if not self.enclosing and stmt.size <= MEDIUM and any(map(self._fills_vectors, stmt.outs)):
            self.kept.update(inner for inner in stmt.body.walk() if isinstance(inner, For) and inner.axes)
        if self.inside_long_loops and inner_loop(stmt):
            nest = perfect_nest(stmt)
            if all(runs_as_one(*pair) for pair in pairwise(nest)):
                self.kept.update(nest)
        self.enclosing.append(stmt)
        outs = super().visit_for(stmt)
        self.enclosing.pop()
        return outs

    def _unroll_for(self, loop: For) -> Sequence[Atom]:
        rows = [self.inline(loop.body, Index(position)) for position in range(loop.size)]
        outs: list[Atom] = []
        for reduction, place in loop.reduction_slices():
            total: Sequence[Atom] = reduction.neutral
            for row in rows:
                total = call_inline(self.emitter, reduction.combiner, *total, *row[place])
            outs += total
        return [*outs, *map(self.emitter.stack, list(zip(*rows))[len(outs) :])]

    def visit_fold(self, stmt: Fold) -> Sequence[Atom]:
        if not self._is_small(stmt):
            return super().visit_fold(stmt)
        carries, rows = self.operands(stmt.args), {}
        for position in reversed(range(stmt.size)) if stmt.reverse else range(stmt.size):
            results = self.inline(stmt.body, Index(position), *carries)
            carries, rows[position] = list(results[: len(carries)]), results[len(carries) :]
        return [*carries, *map(self.emitter.stack, zip(*(rows[position] for position in range(stmt.size))))]

    def visit_update(self, stmt: Update) -> Sequence[Atom]:
        if prod(stmt.sizes) > TINY_SIZE or not self._is_small(stmt):
            return super().visit_update(stmt)
        (base,) = self.operands(stmt.args)
        writes = [self.inline(stmt.body, *point) for point in points(stmt.sizes)]
        is_static = not any(index.terms for write in writes for index in write[2:])
        is_scalars = is_tiny(base) or (base.size <= TINY_SIZE and (is_static or type(base.stmt) is Stack))
        if is_scalars and (is_static or len(writes) * base.size <= FOR_BUDGET // 4):
            elements = [self._element_after(base, point, writes, stmt.combiner) for point in points(base.shape)]
            return [from_scalars(self.emitter, base.shape, iter(elements))]
        for write in writes:
            base = self.emitter.update(base, (), (), stmt.combiner, write.copy)  # type: ignore[attr-defined]
        return [base]

    def _element_after(
        self, base: Atom, point: Sequence[Index], writes: Sequence[Sequence[Any]], combiner: Function | None
    ) -> Atom:
        emitter, element = self.emitter, self.load(base, point)
        for is_hit, value, *position in writes:
            if any(not index.lo <= at.const <= index.hi for index, at in zip(position, point)):
                continue
            for index, at in zip(position, point):
                is_hit = emitter.prim("and", is_hit, emitter.in_range(index, at.const, at.const))
            if is_hit is not FALSE:
                new = call_inline(emitter, combiner, element, value)[0] if combiner else value
                element = emitter.prim("select", is_hit, new, element)
        return element

    def load(self, array: Any, indices: Sequence[Index]) -> Atom:
        """Picks among scalars by `select`, where an index comes from data, so that they can stay in registers."""
        if type(array.stmt) is Stack or type(array) is Table:
            unknown = [(axis, index) for axis, index in enumerate(indices) if index.terms]
            if unknown and prod(i.hi - i.lo + 1 for _, i in unknown) <= SELECTED_ROWS and is_from_data(unknown[0][1]):
                axis, index = unknown[0]
                picked = self.load(array, [*indices[:axis], Index(index.hi), *indices[axis + 1 :]])
                for position in range(index.lo, index.hi):
                    element = self.load(array, [*indices[:axis], Index(position), *indices[axis + 1 :]])
                    picked = self.emitter.prim(
                        "select", self.emitter.in_range(index, position, position), element, picked
                    )
                return picked
        return super().load(array, indices)

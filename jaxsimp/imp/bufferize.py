"""From SimpIR to Imp: gives every array a place in memory.

    y = for i. sin x.i        becomes      for i. store out[i] (sin x[i])
    y

A result is built where it has to end up. An update, a loop's carry or a case's result takes over the memory of an
operand that dies there. A large carry that is rebuilt from its old value alternates between two halves of a buffer.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil, prod
from typing import Any

from jaxsimp.dtypes import I32, U8
from jaxsimp.emitter import Emitter
from jaxsimp.imp.ir import Invoke, Program, alloc, for_each, snapshot, store
from jaxsimp.imp.lifetimes import LifetimeCache, Lifetimes
from jaxsimp.index import Index, linear_combination, row_major_strides
from jaxsimp.rewriter import Rewriter
from jaxsimp.scalars import const
from jaxsimp.simp_ir import (
    Apply,
    Atom,
    Blank,
    Block,
    Call,
    Case,
    External,
    Fold,
    For,
    Function,
    Operand,
    Reduction,
    Shape,
    Stack,
    Symbol,
    Table,
    Update,
    Var,
    While,
)

COPIED_CARRY_BYTES = 256  # up to here, copying a carry back is cheaper than alternating
COPIED_LANE_CARRY_SIZE = 4096  # lanes that leave a `while` at different times could not agree on the half
ROW_BLOCKS, MIN_BLOCK_ROWS, MAX_BLOCK_ROWS = 16, 16, 128
SCALAR_INLINING_BUDGET = 2000  # statements of maths functions copied into loops that cannot be vectorised


@dataclass(frozen=True)
class View:
    buffer: Atom
    offset: Index
    shape: Shape
    strides: tuple[int, ...]
    contents: Atom | None = field(default=None, compare=False)  # what to load from, once it has been written

    @staticmethod
    def whole(buffer: Atom, shape: Shape) -> View:
        return View(buffer, Index(0), shape, row_major_strides(shape), buffer)

    @property
    def is_contiguous(self) -> bool:
        return self.strides == row_major_strides(self.shape)

    def at(self, indices: Sequence[Index]) -> Index:
        return linear_combination([(self.offset, 1), *zip(indices, self.strides)])

    def row(self, index: Index, axis: int = 0) -> View:
        shape, strides = (each[:axis] + each[axis + 1 :] for each in (self.shape, self.strides))
        return View(self.buffer, self.offset + index * self.strides[axis], shape, strides)


@dataclass
class _Frame:
    """The block that is being lowered."""

    lifetimes: Lifetimes
    lent: Collection[Atom]  # arrays from outside that it may overwrite
    wishes: dict[Atom, tuple[View, int]]  # where an array should be built, and until when that place is busy

    def owns(self, array: Atom) -> bool:
        return array in self.lifetimes.defined_at or array in self.lent


def bufferize(function: Function, programs: Mapping[Function, Program]) -> Function:
    """The kernel's parameters are a flat array for each argument, then a buffer for each result.

    `programs` has the functions that it calls.
    """
    lowering, body = _Bufferizer(programs), function.body
    atoms = [*body.params, *body.results]

    def kernel(*buffers: Atom) -> Sequence[Atom]:
        views = [View.whole(buffer, atom.shape) for buffer, atom in zip(buffers, atoms)]
        args = [view if view.shape else lowering.load(view, ()) for view in views[: len(body.params)]]
        lowering.place(body, args, views[len(body.params) :])
        return ()

    return lowering.emitter.function(function.name, [(atom.dtype, (atom.size,), 1) for atom in atoms], kernel)


def bufferize_routine(function: Function) -> Function:
    """For a function on scalars, whose signature stays as it is."""
    return _Bufferizer({}).run(function)


class _Bufferizer(Rewriter):
    """The environment maps arrays to views."""

    emitter: Emitter
    frame: _Frame

    def __init__(self, programs: Mapping[Function, Program]) -> None:
        super().__init__()
        self.programs = programs
        self.lifetimes = LifetimeCache()
        self.enclosing_fors = self.enclosing_loops = 0
        self.inlining_budget = SCALAR_INLINING_BUDGET

    # Blocks

    def inline(self, block: Block, *args: Operand) -> Sequence[Operand]:
        return self.place(block, args, [None] * len(block.results))

    def place(
        self,
        block: Block,
        args: Sequence[Operand],
        destinations: Sequence[View | None],
        occupants: Sequence[Atom | None] = (),
        lent: Collection[Atom] = (),
    ) -> list[Operand]:
        """Lowers a block, leaves results in their destinations, and returns those that have none.

        `occupants` are the arrays that the first destinations hold as the block starts.
        """
        outer, lifetimes = getattr(self, "frame", None), self.lifetimes[block]
        self.frame = _Frame(lifetimes, lent, _wishes(block, lifetimes, destinations, occupants))
        results = super().inline(block, *args)
        self._move([(value, place) for value, place in zip(results, destinations) if place and value != place])
        if outer:
            self.frame = outer
        return [value for value, place in zip(results, destinations) if place is None]

    def _move(self, moves: list[tuple[Any, View]]) -> None:
        """Makes all the moves as if at once."""
        written = {place.buffer for _, place in moves}
        for position, (value, place) in enumerate(moves):
            if isinstance(value, View) and value.buffer in written and _may_overlap(value, moves):
                moves[position] = self._copied(value, self._allocate(place.buffer, value.shape)), place
        for value, place in moves:
            self._copy(value, place)

    # Memory

    def load(self, array: Any, indices: Sequence[Index]) -> Atom:
        view = self._view(array)
        assert view.contents is not None
        return self.emitter.load(view.contents, [view.at(indices)])

    def _view(self, array: View | Table) -> View:
        if isinstance(array, View):
            return array
        self.env[array] = view = View.whole(Table(array.value.reshape(-1), array.dtype), array.shape)
        return view

    def _allocate(self, like: Atom, shape: Shape) -> View:
        return View.whole(alloc(self.emitter, like.dtype, prod(shape)), shape)

    def _written(self, view: View) -> View:
        return replace(view, contents=snapshot(self.emitter, view.buffer))

    def _copy(self, value: Any, place: View) -> None:
        """A scalar fills the place."""

        def element(*i: Index) -> None:
            store(self.emitter, place.buffer, place.at(i), self.load(value, i) if value.shape else value)

        for_each(self.emitter, place.shape, element)

    def _copied(self, value: Any, place: View) -> View:
        self._copy(value, place)
        return self._written(place)

    def _fresh(self, out: Var) -> View:
        """Memory for `out` that holds nothing of use."""
        place, busy_until = self.frame.wishes.get(out, (None, 0))
        if place and busy_until < self.frame.lifetimes.defined_at[out]:
            return place
        return self._allocate(out, out.shape)

    def _inherited(self, out: Var) -> View | None:
        """The memory of the operand that `out` may overwrite."""
        source = self.frame.lifetimes.source.get(out)
        return self.env[source] if source and self.frame.owns(source) else None

    def _initialised(self, out: Var, initial: Atom, place: View | None = None) -> View:
        """Memory for `out` that holds `initial` and may be overwritten."""
        if place is None and (inherited := self._inherited(out)):
            return inherited
        place = place or self._fresh(out)
        if type(initial.stmt) is not Blank:
            self._copy(self.env.get(initial, initial), place)
        return place

    def _outs(self, places: Sequence[View | None], scalars: Sequence[Atom]) -> list[Any]:
        remaining = iter(scalars)
        return [self._written(place) if place else next(remaining) for place in places]

    # Statements

    def visit_apply(self, stmt: Apply) -> Sequence[Atom]:
        body = stmt.function.body
        is_affordable = len(body.stmts) < 8 or (self.enclosing_loops and self.inlining_budget > 0)
        if not (stmt.function.inline and (self.enclosing_fors or is_affordable)):
            return super().visit_apply(stmt)
        self.inlining_budget -= 0 if self.enclosing_fors else len(body.stmts)
        return self.inline(body, *self.operands(stmt.args))

    def visit_blank(self, stmt: Blank) -> Sequence[Any]:
        return [self._written(self._fresh(stmt.outs[0]))]

    def visit_stack(self, stmt: Stack) -> Sequence[Any]:
        place = self._fresh(stmt.outs[0])
        for position, row in enumerate(self.operands(stmt.args)):
            if row != place.row(Index(position)):
                self._copy(row, place.row(Index(position)))
        return [self._written(place)]

    def visit_for(self, stmt: For) -> Sequence[Any]:
        places = [self._fresh(out) for out in stmt.outs[stmt.num_reduced :]]

        def body(index: Index) -> Sequence[Any]:
            rows = [place.row(index, axis) for place, axis in zip(places, stmt.axes)]
            return self.place(stmt.body, [index], [*[None] * stmt.num_reduced, *rows])

        self.enclosing_fors += 1
        if any(out.shape for out in stmt.outs[: stmt.num_reduced]):
            reduced = self._reduce_arrays(stmt, body)
        else:
            reduced = self.emitter.for_(stmt.size, body, stmt.reductions)
        self.enclosing_fors -= 1
        return [*reduced, *map(self._written, places)]

    def _reduce_arrays(self, loop: For, terms: Callable[[Index], Sequence[Any]]) -> Sequence[Any]:
        """Each block of iterations has totals of its own, for the sake of threads and of accuracy."""
        emitter, outs = self.emitter, loop.outs[: loop.num_reduced]
        share = min(max(ceil(loop.size / ROW_BLOCKS), MIN_BLOCK_ROWS), MAX_BLOCK_ROWS)
        blocks = ceil(loop.size / share)
        partials = [self._allocate(out, (blocks, *out.shape)) for out in outs]
        groups = list(loop.reduction_slices())

        def accumulate(block: Index, index: Index) -> Sequence[Atom]:
            values = terms(index)
            for reduction, place in groups:
                self._combine_into([x.row(block) for x in partials[place]], reduction.combiner, values[place])
            return ()

        def run_block(block: Index) -> None:
            def step(position: Index) -> Sequence[Atom]:
                index = block * share + position
                run = partial(accumulate, block, index.clamp(0, loop.size - 1))
                return emitter.case(emitter.in_range(index, 0, loop.size - 1), [tuple, run])

            for view, neutral in zip(partials, (x for reduction in loop.reductions for x in reduction.neutral)):
                self._copy(neutral, view.row(block))
            emitter.fold(share, (), step)

        for_each(emitter, [blocks], run_block)
        written, totals = list(map(self._written, partials)), [self._allocate(out, out.shape) for out in outs]

        def finish(reduction: Reduction, place: slice, *i: Index) -> None:
            sums = emitter.for_(blocks, lambda block: [self.load(x, [block, *i]) for x in written[place]], [reduction])
            for view, value in zip(totals[place], sums):
                store(emitter, view.buffer, view.at(i), value)

        for reduction, place in groups:
            for_each(emitter, outs[place.start].shape, partial(finish, reduction, place))
        return [view if view.shape else self.load(view, ()) for view in map(self._written, totals)]

    def _combine_into(self, places: Sequence[View], combiner: Function, values: Sequence[Any]) -> None:
        def element(*i: Index) -> None:
            old = [self.load(self._written(place), i) for place in places]
            new = [self.load(value, i) if i else value for value in values]
            for place, result in zip(places, self.inline(combiner.body, *old, *new)):
                store(self.emitter, place.buffer, place.at(i), result)

        for_each(self.emitter, places[0].shape, element)

    def visit_update(self, stmt: Update) -> Sequence[Any]:
        place, emitter = self._initialised(stmt.outs[0], stmt.args[0]), self.emitter

        def write(value: Atom, offset: Index) -> Sequence[Atom]:
            if stmt.combiner:
                old = emitter.load(snapshot(emitter, place.buffer), [offset])
                (value,) = self.inline(stmt.combiner.body, old, value)
            store(emitter, place.buffer, offset, value)
            return ()

        def nest(*indices: Index) -> Sequence[Atom]:
            axis = len(indices)
            if axis == len(stmt.sizes):
                guard, value, *position = self.inline(stmt.body, *indices)
                return emitter.case(guard, [tuple, partial(write, value, place.at(position))])
            if stmt.independent[axis]:
                return emitter.for_(stmt.sizes[axis], partial(nest, *indices))
            return emitter.fold(stmt.sizes[axis], (), partial(nest, *indices))

        self.enclosing_fors += bool(stmt.sizes)
        nest()
        self.enclosing_fors -= bool(stmt.sizes)
        return [self._written(place)]

    def visit_case(self, stmt: Case) -> Sequence[Any]:
        lifetimes = self.frame.lifetimes
        occupants = [lifetimes.source[out] if self._inherited(out) else None for out in stmt.outs]
        places = [self._inherited(out) or self._fresh(out) if out.shape else None for out in stmt.outs]
        lent = {occupant for occupant in occupants if occupant}
        branches = [partial(self.place, block, (), places, occupants, lent) for block in stmt.blocks]
        return self._outs(places, self.emitter.case(self.operands(stmt.args)[0], branches))

    def visit_fold(self, stmt: Fold) -> Sequence[Any]:
        carries = _Carries(self, stmt)
        stacks = [self._fresh(out) for out in stmt.outs[len(stmt.args) :]]

        def body(index: Index, *scalars: Atom) -> Sequence[Atom]:
            steps_done = stmt.size - 1 - index if stmt.reverse else index
            return carries.step([index], scalars, steps_done % 2, [stack.row(index) for stack in stacks])

        scalars = self.emitter.fold(stmt.size, carries.scalar_inits, body, stmt.reverse)
        return self._outs([*carries.places(Index(stmt.size % 2)), *stacks], scalars)

    def visit_while(self, stmt: While) -> Sequence[Any]:
        carries, emitter = _Carries(self, stmt), self.emitter

        def body(*scalars: Atom) -> Sequence[Atom]:
            half = emitter.as_index(scalars[-1]).clamp(0, 1)
            return [*carries.step([], scalars[:-1], half, []), emitter.prim("xor", scalars[-1], const(1, I32))]

        *scalars, half = emitter.while_([*carries.scalar_inits, const(0, I32)], body)
        return self._outs(carries.places(emitter.as_index(half).clamp(0, 1)), scalars)

    def visit_external(self, stmt: External) -> Sequence[Any]:
        written = dict(zip(stmt.writes, stmt.outs))
        views = [self._passed(arg, written.get(position)) for position, arg in enumerate(stmt.args)]
        return self._invoke(stmt.symbol, views, [views[position] for position in stmt.writes])

    def visit_call(self, stmt: Call) -> Sequence[Any]:
        callee, args = self.programs[stmt.function], [self._passed(arg) for arg in stmt.args]
        places = [self._fresh(out) for out in stmt.outs]
        places = [x if x.is_contiguous else self._allocate(out, out.shape) for x, out in zip(places, stmt.outs)]
        scratch = View.whole(alloc(self.emitter, U8, callee.memory.shared_bytes), ())
        return self._invoke(callee, [*args, *places, scratch], places)

    def _passed(self, arg: Atom, overwritten_as: Var | None = None) -> View:
        """Contiguous memory that holds an argument."""
        value = self.env.get(arg, arg)
        if arg.shape:
            value = self._written(self._initialised(overwritten_as, arg)) if overwritten_as else self._view(value)
        return value if arg.shape and value.is_contiguous else self._copied(value, self._allocate(arg, arg.shape))

    def _invoke(self, callee: Symbol | Program, views: Sequence[View], results: Sequence[View]) -> Sequence[Any]:
        self.emitter.emit(Invoke(callee, [part for view in views for part in (view.buffer, view.offset)]), ())
        return [view if view.shape else self.load(view, ()) for view in map(self._written, results)]


class _Carries:
    """The memory of a loop's carries. One that alternates has a leading axis of 2."""

    def __init__(self, lowering: _Bufferizer, loop: Fold | While) -> None:
        self.lowering, self.loop = lowering, loop
        self.scalar_inits = lowering.operands([init for init in loop.args if not init.shape])
        self.memory: list[View | None] = []
        self.alternates = [self._must_alternate(*pair) for pair in zip(loop.carries, loop.body.results)]
        for out, init, alternates in zip(loop.outs, loop.args, self.alternates):
            if alternates:
                self.memory.append(both := lowering._allocate(out, (2, *out.shape)))
                lowering._initialised(out, init, both.row(Index(0)))
            else:
                self.memory.append(lowering._initialised(out, init) if out.shape else None)

    def _must_alternate(self, carry: Var, result: Atom) -> bool:
        if carry.size * carry.dtype.bytes <= COPIED_CARRY_BYTES:
            return False
        if isinstance(self.loop, While) and self.lowering.enclosing_fors and carry.size <= COPIED_LANE_CARRY_SIZE:
            return False
        lifetimes = self.lowering.lifetimes[self.loop.body]
        origin = lifetimes.origin(result)
        return origin in lifetimes.defined_at and lifetimes.defined_at[origin] <= lifetimes.busy_until(carry)

    def places(self, half: Index) -> list[View | None]:
        return [view.row(half) if view and both else view for view, both in zip(self.memory, self.alternates)]

    def step(self, counter: list[Index], scalars: Sequence[Atom], half: Index, rows: list[View]) -> Sequence[Atom]:
        lowering, carries = self.lowering, self.loop.carries
        args = [*counter, *lowering._outs(self.places(half), scalars)]
        occupants = [None if alternates else carry for carry, alternates in zip(carries, self.alternates)]
        lowering.enclosing_loops += 1
        results = lowering.place(self.loop.body, args, [*self.places(1 - half), *rows], occupants, set(carries))
        lowering.enclosing_loops -= 1
        return results


def _wishes(
    block: Block, lifetimes: Lifetimes, destinations: Sequence[View | None], occupants: Sequence[Atom | None]
) -> dict[Atom, tuple[View, int]]:
    """Passes each destination back from its result to the arrays that are built in the same memory."""
    pending = [
        (result, place, lifetimes.busy_until(occupant) if occupant else -1)
        for result, place, occupant in zip(block.results, destinations, [*occupants, *[None] * len(destinations)])
        if place and place.shape
    ][::-1]
    wishes: dict[Atom, tuple[View, int]] = {}
    while pending:
        array, place, busy_until = pending.pop()
        if array in wishes or array not in lifetimes.defined_at:
            continue
        wishes[array] = place, busy_until
        if array in lifetimes.source:
            pending.append((lifetimes.source[array], place, busy_until))
        elif type(array.stmt) is Stack and array.ndim > 1:
            for position, row in enumerate(array.stmt.args):
                if lifetimes.last_use.get(row) == lifetimes.defined_at[array]:
                    pending.append((row, place.row(Index(position)), busy_until))
    return wishes


def _may_overlap(value: View, moves: Sequence[tuple[Any, View]]) -> bool:
    """Two places of one shape in one buffer, such as the halves of a carry, are either the same or disjoint."""
    return any(
        place.buffer is value.buffer
        and (place == value or (place.shape, place.strides) != (value.shape, value.strides))
        for _, place in moves
    )

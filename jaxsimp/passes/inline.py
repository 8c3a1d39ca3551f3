"""Fuses producers into their consumers: an array's elements are computed where they are loaded.

    y = for i. exp x.i                  becomes        reduce(add) i. exp x.(9-i)
    reduce(add) i. y.(9-i)

`inline_once` takes index arithmetic, and computation whose elements are then computed once each. `inline_cheap` also
repeats computation that costs less than storing it. All the copies must round alike, so it runs after fused
multiply-adds are fixed, and repeats no reduction of floats, as each copy would get an order of its own.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxsimp.cost import code_size, trip_count, work
from jaxsimp.index import Div, Index, Mod
from jaxsimp.nests import as_contraction
from jaxsimp.reasons import MADE_BY_PASSES, Reason
from jaxsimp.rewriter import Rewriter
from jaxsimp.simp_ir import (
    SCALAR_STATEMENTS,
    Atom,
    Block,
    Case,
    Fold,
    For,
    Function,
    InRange,
    Load,
    Ordinal,
    Prim,
    Stack,
    Stmt,
    Update,
    Var,
    While,
)

MAX_CHAIN = 24  # producers inside one another; merging loops joins up the rest
MAX_RESHAPES = 2  # inside one another; each may double the size of an index
SLACK = 1.3  # a padded array is read a little more often than it has elements
MAX_COPIED_STATEMENTS = 400
CHEAP = 3
CACHED_BYTES = 32 * 1024


def inline_once(function: Function) -> Function:
    return _inline(function, may_repeat=False)


def inline_cheap(function: Function) -> Function:
    return _inline(function, may_repeat=True)


def _inline(function: Function, may_repeat: bool) -> Function:
    uses = _Uses(function.body)
    for producer in reversed(uses.producers.values()):
        producer.decide(uses, may_repeat)
    chosen = {producer.loop: producer.escapes for producer in uses.producers.values() if producer.is_inlined}
    return _Inliner(chosen).run(function) if chosen else function


class _Site(NamedTuple):
    """A load. `times` is how often it runs in the whole program."""

    load: Load
    times: float
    position: int
    is_scalar: bool  # the innermost loop round it is a sequential one
    host: _Producer | None  # the outermost producer that it is part of


@dataclass
class _Producer:
    loop: For
    times: float
    position: int
    element_cost: int
    outer_cost: int  # of what is done once a row
    is_view: bool
    is_contraction: bool
    sites: list[_Site] = field(default_factory=list)
    escapes: bool = False
    whole_because: Reason | None = None
    is_inlined: bool = False
    # What becomes of the loads inside it if it is inlined.
    repeats: float = 1
    copies: int = 1
    chain: int = 0
    reshapes: int = 0
    last_position: int = 0
    runs_scalar: bool = False

    def decide(self, uses: _Uses, may_repeat: bool) -> None:
        (out,) = self.loop.outs
        hosts = [site.host if site.host and site.host.is_inlined else None for site in self.sites]
        loads = sum(site.times * (host.repeats if host else 1) for site, host in zip(self.sites, hosts)) / self.times
        copies = sum(host.copies if host else 1 for host in hosts)
        chain = 1 + max((host.chain for host in hosts if host), default=0)
        last = max((host.last_position if host else site.position for site, host in zip(self.sites, hosts)), default=0)
        runs_scalar = any(host.runs_scalar if host else site.is_scalar for site, host in zip(self.sites, hosts))
        reshapes = max((_divides(s.load) + (h.reshapes if h else 0) for s, h in zip(self.sites, hosts)), default=0)
        if not self.sites or (self.escapes and not self.is_view):
            return self._store(self.whole_because)
        if chain > MAX_CHAIN or reshapes > MAX_RESHAPES:
            return self._store(Reason.LONG_CHAIN if chain > MAX_CHAIN else Reason.MANY_RESHAPES)
        if uses.is_overwritten_between(self, last):
            return self._store(Reason.OVERWRITTEN)
        if not self.is_view and (objection := self._objection(loads, copies, runs_scalar, may_repeat)):
            return self._store(objection)
        if self.escapes:
            self._store(self.whole_because)
        self.is_inlined, self.chain, self.last_position, self.runs_scalar = True, chain, last, runs_scalar
        self.reshapes = reshapes
        self.repeats, self.copies = loads / max(out.size, 1) + self.escapes, copies + self.escapes

    def _store(self, reason: Reason | None) -> None:
        """The reason goes on the rows too, as merging loops may leave only a row. A pass's own array keeps its own."""
        loop: Stmt | None = self.loop
        while isinstance(loop, For) and len(loop.outs) == 1 and loop.axes:
            (array,), maker = loop.outs, loop.body.results[0].stmt
            if reason and array.reason not in MADE_BY_PASSES:
                array.reason = reason
            loop = maker if maker in loop.body.stmts else None

    def _objection(self, loads: float, copies: int, runs_scalar: bool, may_repeat: bool) -> Reason | None:
        (out,) = self.loop.outs
        if self.is_contraction:  # it must stay a nest of its own, but may as well be a transposed one
            (load, _, _, _, host), *others = self.sites
            is_permuted = all(isinstance(index.sole_term, Var) for index in load.args[1:]) and loads == out.size
            is_transposed = not others and is_permuted and host is not None and host.is_view and not host.is_inlined
            return None if is_transposed else Reason.CONTRACTION
        is_cached = out.size * out.dtype.bytes <= CACHED_BYTES
        if runs_scalar and self.element_cost > (CHEAP if is_cached else CHEAP + 2) and loads * 4 > out.size:
            return Reason.SEQUENTIAL_READER
        may_repeat = may_repeat and not any(map(_reduces_floats, self.loop.body.walk()))
        if copies > 1 and not (may_repeat and copies * code_size(self.loop.body) <= MAX_COPIED_STATEMENTS):
            return Reason.MANY_READERS
        is_in_order = all(site.host is None and _is_row_major(site.load) for site in self.sites)
        stored = work([self.loop])
        inlined = loads * (self.element_cost + (0 if is_in_order else self.outer_cost))
        is_reread, traffic = loads > out.size * SLACK, 2 if is_cached else 8
        allowed = stored + traffic * out.size + loads if may_repeat else stored * SLACK
        if inlined <= allowed and (may_repeat or not is_reread):
            return None
        return Reason.MANY_READERS if copies > 1 else Reason.REREAD if is_reread else Reason.OTHER_ORDER


def reason_to_be_whole(stmt: Stmt) -> Reason:
    """Why an array that the statement takes or gives is in memory."""
    kinds = {Fold: Reason.CARRIED, While: Reason.CARRIED, Update: Reason.UPDATED, Case: Reason.BRANCHED}
    return (kinds | {Stack: Reason.INDEXED, For: Reason.WHOLE_ROWS}).get(type(stmt), Reason.PASSED)


def _reduces_floats(stmt: Stmt) -> bool:
    return type(stmt) is For and any(neutral.dtype.is_float for neutral in stmt.neutrals)


def _is_edge_test(stmt: Stmt) -> bool:
    is_both = type(stmt) is Prim and stmt.op == "and" and type(stmt.args[-1].stmt) is InRange
    return type(stmt) is InRange or is_both


def _divides(load: Load) -> bool:
    return any(isinstance(term, Div | Mod) for index in load.args[1:] for term in index.compounds())


def _is_row_major(load: Load) -> bool:
    levels = [index.level.bit_length() for index in load.args[1:] if index.terms]
    return levels == sorted(set(levels))


def _levels(loop: For) -> list[list[Stmt]] | None:
    """The statements at each level of a nest that makes one array element by element, outermost first."""
    if loop.reductions or len(loop.outs) != 1:
        return None
    stmts = loop.body.stmts
    arrays = [stmt for stmt in stmts if any(out.shape for out in stmt.outs)]
    if not loop.body.results[0].shape:
        return [stmts]
    rest = [stmt for stmt in stmts if stmt not in arrays]
    if any(stmt.blocks for stmt in rest):
        return None
    if all(type(stmt) is Stack for stmt in arrays):
        return [stmts]
    # A nest with a broadcast axis has its inner loop beside a loop that repeats the result.
    first, *repeats = arrays
    is_chain = all(
        type(stmt) is For and not stmt.body.stmts and stmt.body.results == before.outs
        for before, stmt in zip(arrays, repeats)
    )
    if type(first) is not For or not is_chain or arrays[-1].outs != loop.body.results:
        return None
    inner = _levels(first)
    return [rest, *inner] if inner and not any(first.outs[0] in stmt.reads for stmt in rest) else None


class _Uses:
    def __init__(self, body: Block) -> None:
        self.producers: dict[Atom, _Producer] = {}
        self.overwrites: dict[Atom, list[int]] = defaultdict(list)
        self.position = 0
        self._scan(body, 1, False, None)
        self._escape(body.results, None)

    def _scan(self, block: Block, times: float, is_scalar: bool, host: _Producer | None) -> None:
        producers = self.producers
        for stmt in block.stmts:
            self.position += 1
            if type(stmt) is Load:
                if producer := producers.get(stmt.args[0]):
                    is_own_loop = times == producer.times
                    producer.sites.append(_Site(stmt, times, self.position, is_scalar and not is_own_loop, host))
            elif type(stmt) not in SCALAR_STATEMENTS:
                self._scan_compound(stmt, times, is_scalar, host)

    def _scan_compound(self, stmt: Stmt, times: float, is_scalar: bool, host: _Producer | None) -> None:
        self._escape(stmt.args, stmt)
        if isinstance(stmt, Update | Fold | While):
            for array in stmt.args:
                self.overwrites[array].append(self.position)
            is_scalar = not (isinstance(stmt, Update) and any(stmt.independent))
        elif isinstance(stmt, For):
            if host is None and (host := self._as_producer(stmt, times)):
                self.producers[stmt.outs[0]] = host
            is_scalar = False
        for block in stmt.blocks:
            self._scan(block, times * trip_count(stmt), is_scalar, host)
            self._escape(block.results, stmt)

    def _as_producer(self, loop: For, times: float) -> _Producer | None:
        levels = None if loop.may_not_return else _levels(loop)
        if levels is None:
            return None
        stmts = [stmt for level in levels for stmt in level]
        is_view = all(type(stmt) in (Load, Ordinal) for stmt in stmts) and len(stmts) <= 1
        # The tests at the edges of a padded array cost nothing once the loop is split there.
        *outer_costs, cost = (work(stmt for stmt in level if not _is_edge_test(stmt)) for level in levels)
        return _Producer(loop, times, self.position, cost, sum(outer_costs), is_view, as_contraction(loop) is not None)

    def _escape(self, operands: Sequence[Any], user: Stmt | None) -> None:
        for operand in operands:
            if type(operand) is Var and (producer := self.producers.get(operand)):
                producer.escapes = True
                if user and not isinstance(user, For):
                    producer.whole_because = reason_to_be_whole(user)

    def is_overwritten_between(self, producer: _Producer, last: int) -> bool:
        """Reading a larger array after it is updated would force a copy of it."""
        for array in producer.loop.reads:
            if array.size > producer.loop.outs[0].size and (positions := self.overwrites.get(array)):
                following = bisect_right(positions, producer.position)
                if following < len(positions) and positions[following] <= last:
                    return True
        return False


class _Inliner(Rewriter):
    def __init__(self, chosen: dict[For, bool]) -> None:
        super().__init__()
        self.chosen = chosen  # each with whether it must be stored as well

    def visit_for(self, stmt: For) -> Sequence[Atom]:
        return super().visit_for(stmt) if self.chosen.get(stmt, True) else ()

    def visit_load(self, stmt: Load) -> Sequence[Atom]:
        array, *indices = stmt.args
        if array.stmt not in self.chosen:
            return super().visit_load(stmt)
        indices = self.operands(indices)
        key = (array, *indices, *[self.env.get(var, var) for var in array.stmt.reads])
        return self.emitter.shared(key, lambda: [self._element(array.stmt, indices, set())])

    def _element(self, loop: For, indices: Sequence[Index], inner_loops: set[Stmt]) -> Atom:
        (axis,), (row,) = loop.axes, loop.body.results
        self.env[loop.index], rest = indices[axis], [*indices[:axis], *indices[axis + 1 :]]
        if rest:
            inner_loops.update(stmt for stmt in loop.body.stmts if type(stmt) is For)
        self.statements([stmt for stmt in loop.body.stmts if stmt not in inner_loops])
        if row.stmt in inner_loops:
            return self._element(row.stmt, rest, inner_loops)
        return self.load(self.env.get(row, row), rest)

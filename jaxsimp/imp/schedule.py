"""Decides which loops of an Imp program run across vector lanes, how wide, and which run across threads.

Any `For` can be the vector axis, with whatever is inside it then running in every lane. So each nest is priced with
each of its loops as that axis, by what that does to its memory accesses, and the cheapest wins.
"""

from math import ceil

from jaxsimp.cost import own_cost, trip_count, work
from jaxsimp.dtypes import BOOL
from jaxsimp.imp.interleave import MAX_STRIDE
from jaxsimp.imp.ir import Alloc, Invoke, Lanes, Plan, Snapshot, Store
from jaxsimp.index import Index
from jaxsimp.simp_ir import Block, Case, Fold, For, Load, Ordinal, Prim, Stmt, Symbol, Var, While
from jaxsimp.target import Target

THREADED_COST = 24_000  # in instructions: about 3 microseconds, several times what handing out the work takes
LONG_TASK_COST = 10 * THREADED_COST  # from here, two threads gain more than a wider vector
ENOUGH_TASKS = 8
SHORT_BODY, LONG_TERM = 40, 14  # in statements
HOT_WORK = 500_000  # from here, a loop is worth longer code and so a longer compile
SMALL_PROBLEM = 8192  # elements in the largest operand of a library call
LANE_MEMORY_BYTES = 256 * 1024  # a vector's worth of local arrays should stay in the second-level cache


def schedule(body: Block, target: Target) -> dict[For, Plan]:
    """Plans for all the loops that are not inside a vector loop."""
    scheduler = _Scheduler(target)
    scheduler.price(body)
    if target.has_runtime:
        scheduler.assign_threads(body)
    return scheduler.plans


def varying_in(block: Block) -> frozenset[Var]:
    """What differs between lanes if the block's parameters do."""
    varying = set(block.params)
    _spread(block, varying)
    return frozenset(varying)


def _spread(block: Block, varying: set[Var]) -> None:
    for stmt in block.stmts:
        if isinstance(stmt, Fold | While):
            _spread_round_loop(stmt, varying)
            continue
        inputs = stmt.reads
        for inner in stmt.blocks:
            _spread(inner, varying)
            inputs += inner.results
        if type(stmt) is Alloc or not varying.isdisjoint(inputs):
            varying.update(stmt.outs)


def _spread_round_loop(loop: Fold | While, varying: set[Var]) -> None:
    varying.update(carry for carry, init in zip(loop.carries, loop.args) if init in varying)
    while True:
        _spread(loop.body, varying)
        diverges = isinstance(loop, While) and loop.carries[0] in varying
        found = [carry for carry, result in zip(loop.carries, loop.body.results) if diverges or result in varying]
        if varying.issuperset(found):
            break
        varying.update(found)
    varying.update(out for out, carry in zip(loop.outs, loop.carries) if carry in varying)


def lane_stride(offset: Index, counter: Var, varying: frozenset[Var]) -> int | None:
    """The distance between neighbouring lanes' elements, or None if it is not fixed."""
    if any(var is not counter and var in varying for var in offset.variables()):
        return None
    return offset.stride(counter)


class _Scheduler:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.plans: dict[For, Plan] = {}

    def price(self, block: Block) -> float:
        """The cost of a block outside any vector loop, with the best plan for each loop in it."""
        total = 0.0
        for stmt in block.stmts:
            if isinstance(stmt, For):
                self.plans[stmt] = plan = self._best_plan(stmt)
                total += plan.cost
            elif stmt.blocks:
                total += trip_count(stmt) * (1 + max(map(self.price, stmt.blocks)))
            else:
                total += invoke_cost(stmt) if type(stmt) is Invoke else own_cost(stmt)
        return total

    def _best_plan(self, loop: For) -> Plan:
        if isinstance(loop, Lanes):
            return _VectorLoop(loop, self.target).plan(loop.size)
        # A lone accumulator waits for the previous addition.
        scalar = Plan(loop.size * max(2 + self.price(loop.body), 8 if loop.reductions else 0))
        if loop.size < 2 or any(type(stmt) is Invoke for stmt in loop.body.walk()):
            return scalar
        candidate = _VectorLoop(loop, self.target)
        vector = candidate.plan(candidate.best_width())
        if self.target.has_runtime and vector.cost >= LONG_TASK_COST and loop.size < 2 * vector.width:
            if loop.size < 2 * candidate.native:
                return vector if 2 * vector.cost < scalar.cost else scalar
            vector = candidate.plan(1 << loop.size.bit_length() - 2)
        return vector if vector.cost < scalar.cost else scalar

    def assign_threads(self, block: Block) -> bool:
        """Threads the outermost loops that are worth it, and says if there were any."""
        found = False
        for stmt in block.stmts:
            plan = self.plans.get(stmt) if isinstance(stmt, For) else None
            if plan is None or not isinstance(stmt, For):
                found |= any([self.assign_threads(inner) for inner in stmt.blocks])  # noqa: C419
            elif plan.cost >= THREADED_COST:
                tasks = stmt.size // plan.width
                can_thread = tasks > 1 and not any(map(_must_stay_on_caller, stmt.body.walk()))
                goes_inside = plan.width == 1 and (tasks < ENOUGH_TASKS or not can_thread)
                if goes_inside and self.assign_threads(stmt.body):
                    found = True
                elif can_thread:
                    found = plan.is_threaded = True
        return found


class _VectorLoop:
    """A loop considered as the vector axis."""

    def __init__(self, loop: For, target: Target) -> None:
        self.loop, self.target, self.varying = loop, target, varying_in(loop.body)
        self.stmts = [stmt for stmt in loop.body.walk() if not self.varying.isdisjoint((*stmt.outs, *stmt.reads))]
        values = [out for stmt in self.stmts if type(stmt) is not Ordinal for out in stmt.outs if not out.shape]
        values += [stmt.args[2] for stmt in self.stmts if type(stmt) is Store]
        sizes = sorted(value.dtype.bytes for value in values if value.dtype is not BOOL) or [1]
        self.native = target.vector_bytes // sizes[len(sizes) // 3]
        self.local_bytes = sum(s.outs[0].size * s.outs[0].dtype.bytes for s in self.stmts if type(s) is Alloc)

    def best_width(self) -> int:
        """Several registers at once give independent chains of work, at the price of longer code."""
        loops = [stmt for stmt in self.stmts if isinstance(stmt, For | Fold | While)]
        length, is_hot = len(self.stmts), self.loop.size * work(self.loop.body.stmts) >= HOT_WORK
        pressure = len(self.loop.outs) + self._most_live(self.loop.body)
        # Spills cost less than the waits that they avoid, up to about three times the registers that there are.
        most = min(3 * self.target.vector_registers // max(pressure, 1), (900 if is_hot else 120) // max(length, 1))
        most = min(most, 8 if length < 12 and any(loop.outs for loop in loops) else 4)
        # The CPU itself overlaps the iterations of a short body, and those of a reduction with long terms.
        if not loops and not self.loop.outs and length <= SHORT_BODY:
            most = min(most, 2)
        if loops and all(type(loop) is For and len(loop.body.stmts) >= LONG_TERM for loop in loops):
            most = 1
        if accumulators := max(len(loop.outs) for loop in (self.loop, *loops)):
            most = min(most, self.target.vector_registers * 3 // 4 // accumulators)
        if self.local_bytes * self.native * most > LANE_MEMORY_BYTES // 16 or self._is_mostly_shuffles():
            most = 1
        size, native = self.loop.size, self.native
        registers = ceil(size / native)
        options = [count for count in (8, 4, 2, 1) if count <= max(most, 1)]
        if registers in options:
            return size

        wait = 4 if any(isinstance(loop, Fold | While) for loop in loops) else 1  # for the step before, in registers

        def cost(count: int) -> float:
            return ceil(registers / count) * (count + wait) + 2 * (size % (count * native) > 0)

        return native * min((count for count in options if count < registers), key=cost)

    def _most_live(self, block: Block) -> int:
        """The most vectors that the block needs at once."""
        live = {result for result in block.results if result in self.varying}
        most = len(live)
        for stmt in reversed(block.stmts):
            live.difference_update(stmt.outs)
            live.update(
                var for var in stmt.reads if var in self.varying and not var.shape and var is not self.loop.index
            )
            inner = [self._most_live(each) for each in stmt.blocks if not isinstance(stmt, Case)]
            most = max(most, len(live) + max(inner, default=0))
        return most

    def _is_mostly_shuffles(self) -> bool:
        """Strided accesses make long code that gains nothing from more registers."""
        accesses = [
            stmt for stmt in self.loop.body.stmts if type(stmt) in (Load, Store) and stmt.args[0] not in self.varying
        ]
        strides = [lane_stride(stmt.args[1], self.loop.index, self.varying) for stmt in accesses]
        has_inner_loops = any(isinstance(stmt, For | Fold | While) for stmt in self.stmts)
        return not has_inner_loops and any(stride not in (-1, 0, 1) for stride in strides)

    def plan(self, width: int) -> Plan:
        registers = ceil(width / self.native)
        cost = ceil(self.loop.size / width) * (2 + self._price(self.loop.body, width, registers))
        cost += len(self.loop.outs) * (registers + 3 * (min(width, self.native) - 1).bit_length())
        if self.local_bytes * width > LANE_MEMORY_BYTES:
            cost *= 1.5 if self.local_bytes * width <= 8 * LANE_MEMORY_BYTES else 3
        return Plan(cost, width, self.varying, self.native)

    def _price(self, block: Block, width: int, registers: int) -> float:
        total = 0.0
        for stmt in block.stmts:
            if stmt.blocks:
                costs = [self._price(inner, width, registers) for inner in stmt.blocks]
                diverges = isinstance(stmt, Case) and stmt.args[0] in self.varying
                total += trip_count(stmt) * (2 + (sum(costs) if diverges else max(costs)))
            elif type(stmt) in (Alloc, Snapshot):
                pass
            elif self.varying.isdisjoint(stmt.reads):
                total += own_cost(stmt)
            else:
                total += self._price_varying(stmt, width, registers)
        return total

    def _price_varying(self, stmt: Stmt, width: int, registers: int) -> float:
        if type(stmt) in (Load, Store):
            stride = lane_stride(stmt.args[1], self.loop.index, self.varying)
            if stride == (0 if stmt.args[0] in self.varying else 1):
                return registers
            if stride is None:
                return (2.5 if type(stmt) is Load else 5) * width
            if abs(stride) <= MAX_STRIDE:
                return registers * (1 + 1.5 * abs(stride))
            # Far-apart lanes each touch their own cache line, and at some distances all fall in one set of the cache.
            distance = abs(stride) * stmt.args[0].dtype.bytes
            return width * (1.5 if distance <= 64 else 2.0 if distance % 2048 else 5.0)
        if type(stmt) is Prim and _is_scalar_only(stmt):
            return width * (own_cost(stmt) + 2)
        return registers * own_cost(stmt)


def _is_scalar_only(stmt: Prim) -> bool:
    dtype = stmt.outs[0].dtype
    return stmt.op == "rem" if dtype.is_float else stmt.op in ("div", "rem") and dtype.bits == 64


def _must_stay_on_caller(stmt: Stmt) -> bool:
    """Libraries have threads of their own for large problems, and a called program has ours."""
    if type(stmt) is not Invoke:
        return False
    return not isinstance(stmt.callee, Symbol) or stmt.callee.may_fail or _largest_operand(stmt) > SMALL_PROBLEM


def invoke_cost(stmt: Invoke) -> int:
    return 2000 + 50 * _largest_operand(stmt)


def _largest_operand(stmt: Invoke) -> int:
    return max((buffer.size for buffer in stmt.args[::2] if type(buffer.stmt) is Alloc), default=0)

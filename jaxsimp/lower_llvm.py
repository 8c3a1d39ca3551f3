"""Spells a vectorised Imp program in LLVM IR. It makes no decisions.

The module's one public function is

    i32 kernel(ptr *args, ptr *results, ptr scratch, ptr *env)

which returns 0 on success. `args` and `results` point to row-major arrays, and `scratch` to 64-byte aligned memory
of the size that the memory plan gives. The code holds no address: `env[0]` is the thread pool's

    void parallel_for(void task(ptr context, i64 begin, i64 end, i64 worker), ptr context, i64 count)

and the later entries are the large tables and the symbols listed in `Module.environment`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jaxsimp.dtypes import BOOL
from jaxsimp.imp.ir import (
    Alloc,
    AnyLane,
    Invoke,
    Iota,
    MemoryPlan,
    Parallel,
    Program,
    Range,
    Read,
    Segment,
    Shuffle,
    Snapshot,
    Write,
    buffer_of,
)
from jaxsimp.imp.memory import ALIGNMENT
from jaxsimp.imp.program import routine_program
from jaxsimp.llvm.access import write_read, write_write
from jaxsimp.llvm.arithmetic import write_prim
from jaxsimp.llvm.float_mode import flushing_mode, get_mode, set_mode
from jaxsimp.llvm.writer import Writer, bytes_of, memory_type, padded, scalar_type, type_of, vector_of
from jaxsimp.simp_ir import Apply, Atom, Block, Case, Function, Prim, Stmt, Symbol, Table, Var, While
from jaxsimp.target import Target

PRINTED_TABLE_BYTES = 2048
_COMMON_PARAMETERS = "ptr %scratch, ptr %workers, ptr %env, i64 %callers_mode"


@dataclass(frozen=True)
class Module:
    text: str
    environment: tuple[Table | Symbol, ...]


def lower(program: Program, target: Target) -> Module:
    module = _ModuleWriter(target)
    module.write_kernel(program)
    vector_bits = 8 * target.vector_bytes
    attributes = (
        f'attributes #0 = {{ nounwind "denormal-fp-math"="preserve-sign" "min-legal-vector-width"="{vector_bits}" }}'
    )
    parts = [f'target triple = "{target.triple}"', *module.definitions, *module.declarations.values(), attributes]
    return Module("\n\n".join(parts) + "\n", tuple(module.environment))


class _ModuleWriter:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.definitions: list[str] = []
        self.declarations: dict[str, str] = {}
        self.environment: dict[Table | Symbol, int] = {}
        self.globals: dict[Table | Function | Program | str, str] = {}

    def define(self, out: _FunctionWriter, result: str, label: str, parameters: str) -> str:
        """Returns the name of an internal function with that body, which is a new one only if it has to be."""
        text = out.text(f"internal {result} @@({parameters}) noinline")
        if text not in self.globals:
            self.globals[text] = name = f"@{label}{len(self.globals)}"
            self.definitions.append(text.replace("@@", name, 1))
        return self.globals[text]

    def write_kernel(self, program: Program) -> None:
        """The mode is set in a function of its own, as LLVM would move arithmetic across the change."""
        out = _FunctionWriter(self, program.memory)
        out.workers = out.let(f"getelementptr i8, ptr %scratch, i64 {program.memory.shared_bytes}")
        out.mode, out.may_fail = get_mode(out, self.target), False
        set_mode(out, self.target, flushing_mode(self.target))
        status = out.call_ours(self.program(program), "%scratch", "ptr %args, ptr %results")
        set_mode(out, self.target, out.mode)
        out.do(f"ret i32 {status}")
        self.definitions.append(out.text("i32 @kernel(ptr %args, ptr %results, ptr %scratch, ptr %env)"))

    def program(self, program: Program) -> str:
        if program not in self.globals:
            out = _FunctionWriter(self, program.memory)
            out.write_program(program)
            self.globals[program] = self.define(out, "i32", "body", f"{_COMMON_PARAMETERS}, ptr %args, ptr %results")
        return self.globals[program]

    def table(self, table: Table) -> str:
        if table not in self.globals:
            self.globals[table] = name = f"@table{len(self.globals)}"
            data = "\\" + table.value.tobytes().hex("\\")
            self.definitions.append(
                f'{name} = private constant [{table.value.nbytes} x i8] c"{data}", align {ALIGNMENT}'
            )
        return self.globals[table]

    def routine(self, function: Function) -> str:
        if function not in self.globals:
            label = "".join(filter(str.isalnum, function.name.encode("ascii", "ignore").decode()))
            self.globals[function] = name = f"@routine{len(self.globals)}.{label}"
            program = routine_program(function, self.target)
            body, out = program.function.body, _FunctionWriter(self, program.memory, has_env=False)
            out.prologue.append(f"  %scratch = alloca [{program.memory.shared_bytes} x i8], align 8")
            out.names.update((param, out.fresh()) for param in body.params)
            out.statements(body.stmts)
            packed, type_ = "poison", _struct(body.results)
            for position, result in enumerate(body.results):
                packed = out.let(f"insertvalue {type_} {packed}, {type_of(result)} {out.value(result)}, {position}")
            out.do(f"ret {type_} {packed}")
            parameters = ", ".join(f"{type_of(param)} {out.names[param]}" for param in body.params)
            self.definitions.append(out.text(f"internal {type_} {name}({parameters})"))
        return self.globals[function]


def _struct(atoms: Sequence[Atom]) -> str:
    return f"{{{', '.join(scalar_type(atom.dtype) for atom in atoms)}}}"


class _FunctionWriter(Writer):
    def __init__(self, module: _ModuleWriter, memory: MemoryPlan, has_env: bool = True) -> None:
        super().__init__(module.declarations)
        self.module, self.memory, self.has_env = module, memory, has_env
        self.workers, self.mode, self.may_fail = "%workers", "%callers_mode", True

    def write_program(self, program: Program) -> None:
        """An array's address is fetched for each statement that needs it, so that few are live at once."""
        params, count = program.function.body.params, program.num_args
        homes: dict[Atom, str] = {
            x: f"%args, i64 {k}" if k < count else f"%results, i64 {k - count}" for k, x in enumerate(params)
        }
        for stmt in program.function.body.stmts:
            for var in stmt.reads:
                if (buffer := buffer_of(var)) in homes:
                    self.names[var] = self.let(f"load ptr, ptr {self.let(f'getelementptr ptr, ptr {homes[buffer]}')}")
            self.statements([stmt])
        self.do("ret i32 0")

    def statements(self, stmts: Sequence[Stmt]) -> None:
        names = self.names
        for stmt in stmts:
            names.update(zip(stmt.outs, getattr(self, stmt.visitor)(stmt)))

    def entry_of(self, pointers: str, position: int) -> str:
        return self.let_first(f"load ptr, ptr {self.let_first(f'getelementptr ptr, ptr {pointers}, i64 {position}')}")

    def from_env(self, item: Table | Symbol) -> str:
        environment = self.module.environment
        return self.entry_of("%env", environment.setdefault(item, len(environment) + 1))

    def pointer(self, array: Atom) -> str:
        if isinstance(array, Table) and array not in self.names:
            is_printed = 0 < array.value.nbytes <= PRINTED_TABLE_BYTES or not self.has_env
            self.names[array] = self.module.table(array) if is_printed else self.from_env(array)
        return self.names[array]

    # Values and memory

    def visit_prim(self, stmt: Prim) -> Sequence[str]:
        return (write_prim(self, stmt, self.module.target),)

    def visit_iota(self, stmt: Iota) -> Sequence[str]:
        return [f"<{', '.join(f'i32 {lane}' for lane in range(padded(stmt.outs[0].lanes)))}>"]

    def visit_shuffle(self, stmt: Shuffle) -> Sequence[str]:
        type_, spare = vector_of(scalar_type(stmt.outs[0].dtype), stmt.width), padded(stmt.width) - stmt.width
        picks = [pick + spare * (pick >= stmt.width) for pick in stmt.picks]
        return [self.shuffle(type_, [self.value(arg, stmt.width) for arg in stmt.args], picks)]

    def visit_anylane(self, stmt: AnyLane) -> Sequence[str]:
        (mask,) = stmt.args
        real = self.value(mask)
        if padded(mask.lanes) > mask.lanes:
            real = self.shuffle(type_of(mask), [real], range(mask.lanes))
        return [self.intrinsic(f"vector.reduce.or.v{padded(mask.lanes)}i1", "i1", (type_of(mask), real))]

    def visit_alloc(self, stmt: Alloc) -> Sequence[str]:
        return [self.let(f"getelementptr i8, ptr %scratch, i64 {self.memory.offsets[stmt.outs[0]]}")]

    def visit_snapshot(self, stmt: Snapshot) -> Sequence[str]:
        return [self.pointer(stmt.args[0])]

    def visit_read(self, stmt: Read) -> Sequence[str]:
        return (write_read(self, stmt, self.pointer(stmt.args[0])),)

    def visit_write(self, stmt: Write) -> Sequence[str]:
        write_write(self, stmt, self.pointer(stmt.args[0]))
        return ()

    # Control

    def _loop(self, carries: Sequence[Var], inits: Sequence[str], body: Block, going_on: int | str) -> list[str]:
        """Runs `body` once, and again while its result at `going_on` is true or its counter is below `going_on`."""
        before, head, after = self.label, self.fresh("loop"), self.fresh("after")
        self.do(f"br label %{head}")
        self.begin(head)
        phis_at = len(self.lines)
        self.names.update((carry, self.fresh()) for carry in carries)
        self.statements(body.stmts)
        following = [
            self.value(x, carry.lanes) for x, carry in zip(body.results, carries[len(carries) - len(body.results) :])
        ]
        if isinstance(going_on, str):
            following.insert(0, self.let(f"add nuw nsw i64 {self.names[carries[0]]}, 1"))
            again = self.let(f"icmp ne i64 {following[0]}, {going_on}")
        else:
            again = following[going_on]
        self.do(f"br i1 {again}, label %{head}, label %{after}")
        self.lines[phis_at:phis_at] = [
            f"  {self.names[carry]} = phi {type_of(carry)} [{init}, %{before}], [{value}, %{self.label}]"
            for carry, init, value in zip(carries, inits, following)
        ]
        self.begin(after)
        return following

    def _merge(self, outs: Sequence[Var], arrivals: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
        return [
            self.let(f"phi {type_of(out)} {', '.join(f'[{values[k]}, %{label}]' for label, values in arrivals)}")
            for k, out in enumerate(outs)
        ]

    def visit_range(self, stmt: Range) -> Sequence[str]:
        start, stop, *inits = stmt.args
        values = [self.value(init, param.lanes) for init, param in zip([start, *inits], stmt.body.params)]
        return self._loop(stmt.body.params, values, stmt.body, self.value(stop))[1:]

    def visit_while(self, stmt: While) -> Sequence[str]:
        inits = [self.value(init, carry.lanes) for init, carry in zip(stmt.args, stmt.carries)]
        skipped_from, enter, done = self.label, self.fresh("while"), self.fresh("done")
        self.do(f"br i1 {inits[0]}, label %{enter}, label %{done}")
        self.begin(enter)
        last = self._loop(stmt.carries, inits, stmt.body, 0)
        arrivals = [(skipped_from, inits), (self.label, last)]
        self.do(f"br label %{done}")
        self.begin(done)
        return self._merge(stmt.outs, arrivals)

    def visit_case(self, stmt: Case) -> Sequence[str]:
        selector, type_ = self.value(stmt.args[0]), type_of(stmt.args[0])
        labels, done = [self.fresh("case") for _ in stmt.blocks], self.fresh("done")
        if stmt.args[0].dtype is BOOL and len(labels) == 2:
            self.do(f"br i1 {selector}, label %{labels[1]}, label %{labels[0]}")
        else:
            numbered = labels[:-1][: stmt.args[0].dtype.hi + 1]
            targets = " ".join(f"{type_} {number}, label %{label}" for number, label in enumerate(numbered))
            self.do(f"switch {type_} {selector}, label %{labels[-1]} [{targets}]")
        arrivals = []
        for label, block in zip(labels, stmt.blocks):
            self.begin(label)
            self.statements(block.stmts)
            values = [self.value(result, out.lanes) for result, out in zip(block.results, stmt.outs)]
            arrivals.append((self.label, values))
            self.do(f"br label %{done}")
        self.begin(done)
        return self._merge(stmt.outs, arrivals)

    # Calls

    def visit_apply(self, stmt: Apply) -> Sequence[str]:
        lanes = stmt.outs[0].lanes
        values = [self.value(arg, lanes) for arg in stmt.args]
        if lanes == 1:
            return self._call(stmt, values)
        # A vector is passed to the scalar function a lane at a time.
        before, head, after = self.label, self.fresh("lanes"), self.fresh("after")
        lane, partial = self.fresh(), [self.fresh() for _ in stmt.outs]
        self.do(f"br label %{head}")
        self.begin(head)
        phis_at = len(self.lines)
        scalars = [
            self.let(f"extractelement {vector_of(scalar_type(arg.dtype), lanes)} {value}, i32 {lane}")
            for arg, value in zip(stmt.args, values)
        ]
        filled = [
            self.let(f"insertelement {type_of(out)} {vector}, {scalar_type(out.dtype)} {result}, i32 {lane}")
            for out, vector, result in zip(stmt.outs, partial, self._call(stmt, scalars))
        ]
        next_lane = self.let(f"add i32 {lane}, 1")
        self.do(f"br i1 {self.let(f'icmp ne i32 {next_lane}, {lanes}')}, label %{head}, label %{after}")
        self.lines[phis_at:phis_at] = [f"  {lane} = phi i32 [0, %{before}], [{next_lane}, %{head}]"] + [
            f"  {vector} = phi {type_of(out)} [zeroinitializer, %{before}], [{result}, %{head}]"
            for out, vector, result in zip(stmt.outs, partial, filled)
        ]
        self.begin(after)
        return filled

    def _call(self, stmt: Apply, values: Sequence[str]) -> list[str]:
        type_, args = _struct(stmt.outs), [f"{scalar_type(x.dtype)} {value}" for x, value in zip(stmt.args, values)]
        packed = self.let(f"call {type_} {self.module.routine(stmt.function)}({', '.join(args)})")
        return [self.let(f"extractvalue {type_} {packed}, {position}") for position in range(len(stmt.outs))]

    def call_ours(self, name: str, scratch: str, args: str) -> str:
        """Returns the status, after passing it on if it is a failure and this function can."""
        status = self.let(f"call i32 {name}(ptr {scratch}, ptr {self.workers}, ptr %env, i64 {self.mode}, {args})")
        if self.may_fail:
            self._return_unless_zero(status)
        return status

    def visit_invoke(self, stmt: Invoke) -> Sequence[str]:
        callee, target = stmt.callee, self.module.target
        pointers = [
            self.let(f"getelementptr {memory_type(buffer.dtype)}, ptr {self.pointer(buffer)}, i64 {self.value(offset)}")
            for buffer, offset in zip(stmt.args[::2], stmt.args[1::2])
        ]
        if isinstance(callee, Program):
            *arrays, scratch = pointers
            self._store_all(["ptr"] * len(arrays), arrays, self.exchange(["ptr"] * len(arrays)))
            results = self.let(f"getelementptr ptr, ptr %exchange, i64 {callee.num_args}")
            self.call_ours(self.module.program(callee), scratch, f"ptr %exchange, ptr {results}")
            return ()
        if callee.may_fail:
            set_mode(self, target, self.mode)
        self.do(f"call void {self.from_env(callee)}({', '.join(f'ptr {pointer}' for pointer in pointers)})")
        if callee.may_fail:
            set_mode(self, target, flushing_mode(target))
            self._return_unless_zero(self.let(f"load i32, ptr {pointers[0]}"))
        return ()

    def _return_unless_zero(self, status: str) -> None:
        failed, passed = self.fresh("failed"), self.fresh("passed")
        self.do(f"br i1 {self.let(f'icmp ne i32 {status}, 0')}, label %{failed}, label %{passed}")
        self.begin(failed)
        self.do(f"ret i32 {status}")
        self.begin(passed)

    def _captured(self, stmt: Stmt, inner: Writer) -> list[Var]:
        """What a function made from the statement must be given. Constants it can simply repeat."""
        inner.names.update((var, self.names[var]) for var in stmt.reads if type(var.stmt) is Iota)
        return [var for var in stmt.reads if type(var.stmt) is not Iota]

    def _fields(self, types: Sequence[str], structure: str) -> Iterator[str]:
        """The address of each field of a packed structure."""
        offset = 0
        for type_ in types:
            yield self.let(f"getelementptr i8, ptr {structure}, i64 {offset}")
            offset += bytes_of(type_)

    def _store_all(self, types: Sequence[str], values: Sequence[str], structure: str) -> None:
        for type_, value, field in zip(types, values, self._fields(types, structure)):
            self.do(f"store {type_} {value}, ptr {field}, align 1")

    def _load_all(self, types: Sequence[str], structure: str) -> list[str]:
        return [self.let(f"load {t}, ptr {field}, align 1") for t, field in zip(types, self._fields(types, structure))]

    def visit_parallel(self, stmt: Parallel) -> Sequence[str]:
        task = _FunctionWriter(self.module, self.memory)
        captured = self._captured(stmt, task)
        types = ["ptr", "ptr", *map(type_of, captured)]
        self._store_all(types, ["%env", self.workers, *map(self.names.__getitem__, captured)], self.exchange(types))
        env, workers = (
            task.let_first(f"load ptr, ptr {task.let_first(f'getelementptr ptr, ptr %context, i64 {k}')}")
            for k in (0, 1)
        )
        task.prologue += [
            f"  %env = getelementptr i8, ptr {env}, i64 0",
            f"  %scratch = getelementptr [{self.memory.worker_bytes} x i8], ptr {workers}, i64 %worker",
        ]
        task.names.update(
            zip([*stmt.body.params, *captured], ["%begin", "%end", *task._load_all(types, "%context")[2:]])
        )
        task.workers, task.mode, task.may_fail = "null", "0", False
        task.statements(stmt.body.stmts)
        task.do("ret void")
        name = self.module.define(task, "void", "task", "ptr %context, i64 %begin, i64 %end, i64 %worker")
        self.do(f"call void {self.entry_of('%env', 0)}(ptr {name}, ptr %exchange, i64 {self.value(stmt.args[0])})")
        return ()

    def visit_segment(self, stmt: Segment) -> Sequence[str]:
        inner, types = _FunctionWriter(self.module, self.memory), [type_of(out) for out in stmt.outs]
        captured = self._captured(stmt, inner)
        inner.names.update((var, inner.fresh()) for var in captured)
        parameters, args = ("".join(f", {type_of(x)} {each.names[x]}" for x in captured) for each in (inner, self))
        inner.statements(stmt.body.stmts)
        inner._store_all(types, [inner.names[out] for out in stmt.outs], "%outs")
        inner.do("ret i32 0")
        name = self.module.define(inner, "i32", "segment", f"{_COMMON_PARAMETERS}, ptr %outs{parameters}")
        self.call_ours(name, "%scratch", f"ptr {self.exchange(types)}{args}")
        return self._load_all(types, "%exchange")

"""A small C-like notation over `llvmlite.ir`, for the runtime's own routines. Every value is a 64-bit word."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from jaxsimp.runtime import jit

WORD = 8
_I64, _POINTER = ir.IntType(64), ir.PointerType()


def address_in(library: Any, name: str) -> int:
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


libc = partial(address_in, ctypes.CDLL(None))


def _arithmetic(name: str) -> Callable[[Word, Word | int], Word]:
    return lambda x, y: Word(x.code, getattr(x.code.builder, name)(x.value, x.code.word(y)))


def _comparison(op: str) -> Callable[[Word, Any], Word]:
    return lambda x, y: x.code.widened(x.code.builder.icmp_signed(op, x.value, x.code.word(y)))


class Word:
    """A number or an address. As an address, `word[k]` is the `k`th word from there."""

    def __init__(self, code: Routine, value: Any) -> None:
        self.code, self.value = code, value

    __add__, __sub__, __mul__, __floordiv__, __mod__ = map(_arithmetic, ("add", "sub", "mul", "sdiv", "srem"))
    __and__, __or__ = map(_arithmetic, ("and_", "or_"))
    __lt__, __gt__, __le__, __ge__, equals, differs_from = map(_comparison, ("<", ">", "<=", ">=", "==", "!="))

    def _pointer(self, position: Word | int) -> Any:
        return self.code.builder.inttoptr((self + position * WORD).value, _POINTER)

    def __getitem__(self, position: Word | int) -> Word:
        return Word(self.code, self.code.builder.load(self._pointer(position), typ=_I64))

    def __setitem__(self, position: Word | int, value: Word | int) -> None:
        self.code.builder.store(self.code.word(value), self._pointer(position))

    def int_at(self, position: int) -> Word:
        """The C `int` at the start of a word."""
        return self.code.widened(self.code.builder.load(self._pointer(position), typ=ir.IntType(32)))

    def narrowed_double(self) -> Word:
        """The bits of the C `float` that is nearest to the `double` with these bits."""
        builder = self.code.builder
        single = builder.fptrunc(builder.bitcast(self.value, ir.DoubleType()), ir.FloatType())
        return self.code.widened(builder.bitcast(single, ir.IntType(32)))

    def load_atomic(self, position: Word | int) -> Word:
        return Word(self.code, self.code.builder.load_atomic(self._pointer(position), "seq_cst", WORD, typ=_I64))

    def fetch_and(self, op: str, position: Word | int, operand: Word | int) -> Word:
        """Applies `op` ("add", "xchg"...) atomically, and gives the old value."""
        builder = self.code.builder
        return Word(self.code, builder.atomic_rmw(op, self._pointer(position), self.code.word(operand), "seq_cst"))


class Variable:
    def __init__(self, code: Routine, initial: Word | int) -> None:
        self._code = code
        with code.builder.goto_entry_block():
            self.slot = code.builder.alloca(_I64)
        self.set(initial)

    def get(self) -> Word:
        return Word(self._code, self._code.builder.load(self.slot))

    def set(self, value: Word | int) -> None:
        self._code.builder.store(self._code.word(value), self.slot)


class Routine:
    """A function from words to a word."""

    def __init__(self, module: ir.Module, name: str, arity: int) -> None:
        self.function = ir.Function(module, ir.FunctionType(_I64, [_I64] * arity), name)
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        start = self.function.append_basic_block()
        self.builder.branch(start)
        self.builder.position_at_end(start)
        self.args = [Word(self, arg) for arg in self.function.args]

    def word(self, value: Word | Routine | int) -> Any:
        if isinstance(value, Routine):
            return self.builder.ptrtoint(value.function, _I64)
        return value.value if isinstance(value, Word) else _I64(value)

    def constant(self, value: int) -> Word:
        return Word(self, _I64(value))

    def widened(self, value: Any) -> Word:
        return Word(self, self.builder.zext(value, _I64))

    def _truth(self, condition: Word) -> Any:
        return self.builder.icmp_signed("!=", condition.value, _I64(0))

    def choose(self, condition: Word, yes: Word | int, no: Word | int) -> Word:
        return Word(self, self.builder.select(self._truth(condition), self.word(yes), self.word(no)))

    def call(self, callee: Word | Routine | int, *args: Word | Routine | int) -> Word:
        """For a C function that returns `int`, only the low half of the result means anything."""
        type_ = ir.FunctionType(_I64, [_I64] * len(args)).as_pointer()
        pointer = callee.function if isinstance(callee, Routine) else self.builder.inttoptr(self.word(callee), type_)
        return Word(self, self.builder.call(pointer, [self.word(arg) for arg in args]))

    def intrinsic(self, name: str, *args: Any) -> None:
        module, type_ = self.function.module, ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
        self.builder.call(module.globals.get(name) or ir.Function(module, type_, name), args)

    def stack(self, words: Word | int) -> Word:
        slot = self.builder.alloca(_I64, self.word(words))
        slot.align = 64
        return Word(self, self.builder.ptrtoint(slot, _I64))

    def nanoseconds(self, timespec: Word) -> Word:
        """The time. `timespec` is two words to work in."""
        self.call(libc("clock_gettime"), time.CLOCK_MONOTONIC, timespec)
        return timespec[0] * 1_000_000_000 + timespec[1]

    def set_float_mode(self, mode: str) -> None:
        if jit.host().is_x86:
            self.intrinsic("llvm.x86.sse.ldmxcsr", Variable(self, int(mode)).slot)
        else:
            self.intrinsic("llvm.aarch64.set.fpcr", self.word(int(mode)))

    def give(self, result: Word | int = 0) -> None:
        self.builder.ret(self.word(result))

    def when(self, condition: Word) -> Any:
        return self.builder.if_then(self._truth(condition))

    @contextmanager
    def repeat_while(self, condition: Callable[[], Word]) -> Iterator[None]:
        head, body, after = (self.function.append_basic_block() for _ in range(3))
        self.builder.branch(head)
        self.builder.position_at_end(head)
        self.builder.cbranch(self._truth(condition()), body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(head)
        self.builder.position_at_end(after)

    @contextmanager
    def count_to(self, stop: Word | int) -> Iterator[Word]:
        counter = Variable(self, 0)
        with self.repeat_while(lambda: counter.get() < stop):
            yield counter.get()
            counter.set(counter.get() + 1)

    @contextmanager
    def holding(self, lock: Word) -> Iterator[None]:
        """`lock` is the address of a word that is 0 while it is free. The body must be short, and must not return."""
        with self.repeat_while(lambda: lock.fetch_and("xchg", 0, 1)):
            self.call(libc("sched_yield"))
        yield
        lock.fetch_and("xchg", 0, 0)


def static_words(count: int) -> int:
    """The address of zeroed memory that is aligned to a cache line and never freed."""
    calloc = ctypes.CDLL(None).calloc
    calloc.restype = ctypes.c_void_p
    return int(-(-calloc(count + 8, WORD) // 64) * 64)


def words_at(address: int, count: int) -> Any:
    """Memory as a mutable sequence of words."""
    return (ctypes.c_size_t * count).from_address(address)


def install(module: ir.Module, name: str) -> int:
    """Compiles the module for good, and gives the address of one of its routines."""
    return install_all(module, name)[0]


def install_all(module: ir.Module, *names: str) -> tuple[int, ...]:
    target = jit.host()
    parsed, passes = llvm.parse_assembly(str(module)), llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(parsed, llvm.create_pass_builder(jit.machine(target), llvm.create_pipeline_tuning_options(1)))
    return jit.load_for_good(jit.machine(target).emit_object(parsed), *names)

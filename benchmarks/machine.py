"""Loops that do nothing but move memory or multiply and add, on all cores.

They are written in LLVM IR, so that the limits that they find owe nothing to jaxsimp's optimiser or its threads.
"""

import ctypes
import mmap
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from math import ceil
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from jaxsimp.runtime.jit import host
from jaxsimp.runtime.pool import num_threads

LANES = host().vector_bytes // 4
VECTOR, FMA = f"<{LANES} x float>", f"@llvm.fma.v{LANES}f32"
STEP_BYTES = 128  # of each stream in one iteration
BYTES_PER_CALL, FLOPS_PER_CALL = 2e8, 1e9  # for each thread: some milliseconds, so that waking it does not count
THREADS = ThreadPoolExecutor(num_threads())


class Probe(NamedTuple):
    call: Callable[[], object]
    amount: int  # the bytes or floating-point operations of one call


@cache
def _compile(body: str) -> Callable[[int, int, int], None]:
    """The body is that of `kernel(memory, length, steps)`. ctypes releases the GIL while it runs."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    module = llvm.parse_assembly(f"""
        declare {VECTOR} {FMA}({VECTOR}, {VECTOR}, {VECTOR})
        define void @kernel(ptr %memory, i64 %length, i64 %steps) {{ {body} }}
        !0 = !{{i32 1}}""")
    machine = llvm.Target.from_triple(host().triple).create_target_machine(host().cpu, host().features)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(engine.get_function_address("kernel"))
    kernel.engine = engine  # which owns the code
    return kernel


def _loop(label: str, before: str, after: str, stride: int, end: str, body: list[str]) -> list[str]:
    """Counts `%LABEL.at` up to `end`, between the blocks `before` and `after`."""
    return [
        f"br label %{label}",
        f"{label}:",
        f"%{label}.at = phi i64 [0, %{before}], [%{label}.next, %{label}.latch]",
        *body,
        f"br label %{label}.latch",
        f"{label}.latch:",
        f"%{label}.next = add i64 %{label}.at, {stride}",
        f"%{label}.more = icmp ult i64 %{label}.next, {end}",
        f"br i1 %{label}.more, label %{label}, label %{after}",
        f"{after}:",
    ]


def _on_all_threads(lines: list[str], parts: list[np.ndarray], length: int, steps: int) -> Callable[[], object]:
    kernel = _compile("\n".join(["entry:", *lines, "ret void"]))
    return lambda: list(THREADS.map(lambda part: kernel(part.ctypes.data, length, steps), parts))


def multiply_adds() -> Probe:
    """Independent chains of float32 fused multiply-adds, in nearly all of the vector registers."""
    chains = range(host().vector_registers - 4)
    start = [f"%start{k} = load volatile {VECTOR}, ptr %memory, align 4" for k in ("", *chains)]
    body = [f"%old{k} = phi {VECTOR} [%start{k}, %entry], [%new{k}, %step.latch]" for k in chains]
    body += [f"%new{k} = call {VECTOR} {FMA}({VECTOR} %start, {VECTOR} %start, {VECTOR} %old{k})" for k in chains]
    finish = [f"store volatile {VECTOR} %new{k}, ptr %memory, align 4" for k in chains]
    lines = [*start, *_loop("step", "entry", "done", 1, "%steps", body), *finish]
    flops = 2 * LANES * len(chains)
    steps = ceil(FLOPS_PER_CALL / flops)
    parts = [np.zeros(LANES, np.float32) for _ in range(num_threads())]
    return Probe(_on_all_threads(lines, parts, 0, steps), flops * steps * len(parts))


def transfers(size: int, reads: int, writes: int) -> list[Probe]:
    """Ways to go through `size` bytes, read and written in the given ratio. Which is fastest depends on the size."""
    memory = np.ones(size + mmap.PAGESIZE, np.uint8)
    memory = memory[-memory.ctypes.data % mmap.PAGESIZE :]
    share = size // num_threads() // STEP_BYTES * STEP_BYTES
    parts = [memory[thread * share :][:share] for thread in range(num_threads())]
    hints = ["", ", !nontemporal !0"] if writes else [""]
    return [_streams(parts, reads * ways, writes * ways, hint) for ways in (1, 4) for hint in hints]


def _streams(parts: list[np.ndarray], reads: int, writes: int, store_hint: str) -> Probe:
    body = []
    for stream in range(reads + writes):
        body.append(f"%offset{stream} = mul i64 %length, {stream}")
        body.append(f"%base{stream} = getelementptr i8, ptr %memory, i64 %offset{stream}")
        body.append(f"%line{stream} = getelementptr i8, ptr %base{stream}, i64 %byte.at")
        for k in range(STEP_BYTES // host().vector_bytes):
            place = f"%place{stream}.{k}"
            body.append(f"{place} = getelementptr {VECTOR}, ptr %line{stream}, i64 {k}")
            load = f"%value{stream}.{k} = load volatile {VECTOR}, ptr {place}"
            store = f"store volatile {VECTOR} %value{stream - reads}.{k}, ptr {place}{store_hint}"
            body.append(load if stream < reads else store)
    one_pass = _loop("byte", "step", "passed", STEP_BYTES, "%length", body)
    # An odd number of steps, so that the streams fall in different sets of the cache.
    length = (len(parts[0]) // (reads + writes) // STEP_BYTES - 1 | 1) * STEP_BYTES
    moved = length * (reads + writes)
    steps = ceil(BYTES_PER_CALL / moved)
    call = _on_all_threads(_loop("step", "entry", "done", 1, "%steps", one_pass), parts, length, steps)
    return Probe(call, moved * steps * len(parts))

"""How threaded calls fare when all cores but one are kept busy, and how many cores they have work for.

Times are means, not medians, since the harm of a busy machine comes as rare long stalls. The last column is the time
of all threads on the busy machine over that of one thread on the idle one.
"""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.synchronize import Barrier
from typing import Any

import jax
from isolation import PROCESSES, in_fresh_process, use_empty_cache
from registry import Program, choosing_parser, chosen_programs

import jaxsimp
from jaxsimp.imp import ir
from jaxsimp.runtime.pool import num_threads
from jaxsimp.simp_ir import Function

SECONDS_EACH = 0.3  # longer than the pool's longest rest
MANY_CORES = 64


def compile_program(program: Program) -> tuple[Any, list[Any]]:
    with program.flattened() as (fn, args):
        return jaxsimp.compile(jax.jit(fn).trace(*args)), args


def task_counts(function: Function) -> Iterator[int]:
    """Into how many parts each threaded loop can be divided."""
    for stmt in function.body.walk():
        if isinstance(stmt, ir.Parallel):
            yield int(stmt.args[0].value)
        elif isinstance(stmt, ir.Invoke) and isinstance(stmt.callee, ir.Program):
            yield from task_counts(stmt.callee.function)


def mean_seconds(call: Callable[[], Any]) -> float:
    call()
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SECONDS_EACH:
        call()
        calls += 1
    return elapsed / calls


def time_calls(programs: list[Program]) -> list[float]:
    calls = [partial(compiled, *args) for compiled, args in map(compile_program, programs)]
    return list(map(mean_seconds, calls))


def spin(started: Barrier) -> None:
    parent = os.getppid()
    started.wait()
    while os.getppid() == parent:  # so as not to outlive a parent that is killed
        pass


@contextmanager
def cores_kept_busy(count: int) -> Iterator[None]:
    started = PROCESSES.Barrier(count + 1)
    spinners = [PROCESSES.Process(target=spin, args=(started,), daemon=True) for _ in range(count)]
    for spinner in spinners:
        spinner.start()
    started.wait()
    yield
    for spinner in spinners:
        spinner.terminate()


def print_tasks(tasks: dict[Program, list[int]]) -> None:
    print(f"{'':28}tasks of each threaded loop (* too few for {MANY_CORES} cores)")
    for program, counts in tasks.items():
        print(f"{program.name:28}" + (" ".join(f"{n}{'*' * (n < MANY_CORES)}" for n in counts) or "none"))
    every = [count for counts in tasks.values() for count in counts]
    print(f"{sum(count < MANY_CORES for count in every)} of {len(every)} loops have too few")


def print_times(programs: list[Program]) -> None:
    timing = partial(time_calls, programs)
    alone, idle = in_fresh_process(timing, JAXSIMP_NUM_THREADS="1"), in_fresh_process(timing)
    with cores_kept_busy(num_threads() - 1):
        busy = in_fresh_process(timing)
    ratios = {program.name: slow / single for program, slow, single in zip(programs, busy, alone)}
    print(f"{'us':28}{'1 thread':>10}{f'{num_threads()}, idle':>10}{f'{num_threads()}, busy':>10}{'x':>7}")
    for name, *times in zip(ratios, alone, idle, busy):
        print(f"{name:28}" + "".join(f"{seconds * 1e6:10.0f}" for seconds in times) + f"{ratios[name]:7.2f}")
    worst = max(ratios, key=ratios.__getitem__)
    print(f"mean {statistics.geometric_mean(ratios.values()):.2f}x, worst {worst} {ratios[worst]:.2f}x")


def main() -> None:
    parser = choosing_parser(__doc__)
    parser.add_argument("--tasks", action="store_true", help="count the tasks of each threaded loop, and time nothing")
    options = parser.parse_args()
    use_empty_cache()
    tasks = {program: list(task_counts(compile_program(program)[0].imp)) for program in chosen_programs(options)}
    if options.tasks:
        print_tasks(tasks)
    elif threaded := [program for program, counts in tasks.items() if counts]:
        print_times(threaded)
    else:
        parser.error("none of these programs uses threads")


if __name__ == "__main__":
    main()

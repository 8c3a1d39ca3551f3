"""Times how soon programs are ready in a new process with a warm cache, beside XLA's compile. Tracing is left out.

One process fills the cache and another is timed. `jaxsimp.jit` also has XLA compile the call to our code.
"""

import subprocess
import sys
import time

import jax
import numpy as np
from isolation import use_empty_cache
from registry import Program, choosing_parser, chosen_programs

import jaxsimp


def timed(function):
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def ready(program: Program, is_filling: bool) -> tuple[float, float, float]:
    with program.flattened() as (fn, args):
        traced = jax.jit(fn).trace(*args)
        compiled, by_compile = timed(lambda: jaxsimp.compile(traced))
        assert is_filling or compiled.was_cached, "it was not in the cache"
        jitted = jaxsimp.jit(fn)
        first, second = (timed(lambda: jax.block_until_ready(jitted(*args)))[1] for _ in range(2))
        return 0 if is_filling else timed(lambda: traced.lower().compile())[1], by_compile, first - second


def main() -> int:
    parser = choosing_parser(__doc__)
    parser.add_argument("--step", choices=["fill", "time"], help="do only this, with the cache that is set")
    options = parser.parse_args()
    if not options.step:
        use_empty_cache()
        return any(subprocess.run([sys.executable, *sys.argv, "--step", step]).returncode for step in ("fill", "time"))
    programs, x = chosen_programs(options), np.ones(3, np.float32)
    jax.jit(jax.numpy.cos)(x)
    start_up = timed(lambda: jaxsimp.jit(jax.numpy.cos)(x))[1]
    rows = [ready(program, options.step == "fill") for program in programs]
    if options.step == "time":
        print(f"{'':32}{'xla ms':>9}{'compile ms':>12}{'share':>7}{'jit ms':>9}{'share':>7}")
        for name, (xla, *ours) in [*zip((program.name for program in programs), rows), ("all", np.sum(rows, 0))]:
            columns = (f"{each * 1e3:{width}.0f}{each / xla:7.1%}" for each, width in zip(ours, (12, 9)))
            print(f"{name:32}{xla * 1e3:9.0f}{''.join(columns)}")
        print(f"Importing and starting jaxsimp took {start_up * 1e3:.0f} ms, once.")
    return 0


if __name__ == "__main__":
    sys.exit(main())

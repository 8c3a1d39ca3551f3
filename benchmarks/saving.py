"""Checks that programs give the same bits after `save` and `load`, in another process and under another JAX.

    python benchmarks/saving.py save FOLDER [--programs benchmarks/ecosystem.py] [NAME...]
    other/python benchmarks/saving.py check FOLDER

`save` compiles each live jaxpr, and writes its arguments and results beside its saved file. `check` needs only those,
and so takes only exact names.
"""

import argparse
import os
import pickle
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from c_caller import plain
from registry import Program, choosing_parser, chosen_programs

import jaxsimp


def bits(results: Any) -> list[tuple[str, tuple[int, ...], bytes]]:
    return [(array.dtype.name, array.shape, array.tobytes()) for array in map(plain, jax.tree.leaves(results))]


def save(program: Program, folder: Path) -> str:
    path = folder / f"{program.name}.jaxsimp"
    with jax.enable_x64(program.x64):
        fn, args = program.build()
        jaxpr, leaves = jax.make_jaxpr(fn)(*args), list(map(plain, jax.tree.leaves(args)))
        start = time.perf_counter()
        try:
            jaxsimp.save(jaxpr, path)
        except jaxsimp.UnsupportedError as error:
            if "callback" not in str(error):
                raise
            return "has a callback"
        seconds = time.perf_counter() - start
        results = bits(jaxsimp.compile(jaxpr)(*leaves))
    path.with_suffix(".values").write_bytes(pickle.dumps((bits(leaves), results)))
    return f"saved {path.stat().st_size / 1e3:.0f} kB in {seconds * 1e3:.0f} ms"


def check(path: Path) -> str:
    arguments, expected = pickle.loads(path.with_suffix(".values").read_bytes())
    start = time.perf_counter()
    jaxpr = jaxsimp.load(path)
    seconds = time.perf_counter() - start
    args = [np.frombuffer(data, dtype).reshape(shape) for dtype, shape, data in arguments]
    assert bits(jaxsimp.compile(jaxpr)(*args)) == expected, "the bits differ"
    return f"same bits, loaded in {seconds * 1e3:.0f} ms"


def main() -> int:
    leading = argparse.ArgumentParser(add_help=False)
    leading.add_argument("step", choices=["save", "check"])
    leading.add_argument("folder", type=Path)
    options = choosing_parser(__doc__, parents=[leading]).parse_intermixed_args()
    os.environ["JAXSIMP_CACHE_DIR"] = ""  # With the cache, both steps could run the very same code.
    if options.step == "save":
        jobs = {program.name: partial(save, program, options.folder) for program in chosen_programs(options)}
        options.folder.mkdir(parents=True, exist_ok=True)
    else:
        names = options.names or sorted(path.stem for path in options.folder.glob("*.jaxsimp"))
        jobs = {name: partial(check, options.folder / f"{name}.jaxsimp") for name in names}
    failed = 0
    for name, job in jobs.items():
        try:
            verdict = job()
        except Exception as error:
            failed += 1
            verdict = f"FAILED {type(error).__name__}: {' '.join(str(error).split())[:160]}"
        print(f"{name:36}{verdict}", flush=True)
    print(f"{failed} of {len(jobs)} failed with jax {jax.__version__}")
    return bool(failed) or not jobs


if __name__ == "__main__":
    sys.exit(main())

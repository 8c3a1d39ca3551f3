"""Prints the working memory of a call beside XLA's, arguments and results aside. It takes no timings."""

import argparse
import importlib
import sys
from pathlib import Path

import jax
from registry import PROGRAMS

import jaxsimp


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, default=Path(__file__).with_name("programs.py"))
    path = parser.parse_args().programs
    sys.path.insert(0, str(path.parent))
    importlib.import_module(path.stem)
    print(f"{'':32}{'xla KiB':>12}{'ours KiB':>12}")
    for program in PROGRAMS.values():
        with jax.enable_x64(program.x64):
            fn, args = program.build()
            traced = jax.jit(fn).trace(*args)
            theirs = traced.lower().compile().memory_analysis().temp_size_in_bytes
            ours = jaxsimp.compile(traced).kernel.scratch_bytes
        print(f"{program.name:32}{theirs / 1024:12.1f}{ours / 1024:12.1f}", flush=True)


if __name__ == "__main__":
    main()

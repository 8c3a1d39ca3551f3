"""Compiles random programs for each target and compares their results with JAX's, exactly.

    python tests/core/random_programs.py 0 1000      tries the seeds from 0 up to 1000
    python tests/core/random_programs.py 123 --shrink      prints the smallest program that fails as seed 123 does

Here the compiler and its code run in a child process, so a crash or a hang is one more failure.
"""

import argparse
import multiprocessing
import random
import signal
import sys
import traceback
import warnings
from typing import NamedTuple

import jax
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr
from operations import random_steps, run_steps
from recipes import DTYPES, THEMES, Scope, Step, sample, smaller
from support import ALL_TARGETS, TARGETS, as_list, compile_for, walled

from jaxsimp.checker import check
from jaxsimp.compiled import Compiled
from jaxsimp.frontend import read
from jaxsimp.passes.pipeline import stages
from jaxsimp.rules import has_rule
from jaxsimp.to_simp import to_simp

TIME_LIMIT = 40  # seconds


class RandomProgram(NamedTuple):
    seed: int
    steps: tuple[Step, ...]
    only: str | None = None  # the name of its one result, once it has been shrunk to one

    @staticmethod
    def of(seed):
        rng = random.Random(seed)
        return RandomProgram(seed, random_steps(rng, rng.randint(2, 6), THEMES[seed % len(THEMES)].favourites.split()))

    def _scope(self):
        rng = random.Random(f"inputs {self.seed}")
        theme = THEMES[self.seed % len(THEMES)]
        scope = Scope([rng.choice(sizes) for sizes in theme.sizes], rng, {}, theme.budget)
        dtypes = rng.choices(DTYPES, k=2)
        return scope, [sample(rng, scope.shape(), rng.choice(dtypes)) for _ in range(3)]

    def arguments(self):
        return self._scope()[1]

    def named_results(self, *args):
        scope = self._scope()[0]
        scope.values.update((f"argument {k}", jax.numpy.asarray(x)) for k, x in enumerate(args))
        run_steps(scope, self.steps)
        if self.only:
            return {name: x for name, x in scope.values.items() if name == self.only}
        odds = {name: 0.15 if name in scope.used or name.startswith("argument") else 0.85 for name in scope.values}
        return {
            name: x for name, x in scope.values.items() if random.Random(f"{self.seed} {name}").random() < odds[name]
        }

    def results(self, *args):
        return jax.tree.leaves(self.named_results(*args))

    def simpler(self):
        if not self.only:
            yield from (self._replace(only=name) for name in jax.eval_shape(self.named_results, *self.arguments()))
        yield from (self._replace(steps=steps) for steps in smaller(self.steps))


def disagreement(jaxpr, args, expected):
    """How the compiled program's results differ from those expected, if they do."""
    for number, (name, target) in enumerate(ALL_TARGETS.items()):
        results = as_list(Compiled(jaxpr, target)(*(walled(arg, at_end=number != 1) for arg in args)))
        for position, (got, want) in enumerate(zip(results, expected, strict=True)):
            if got.dtype != want.dtype or not np.array_equal(got, want):
                wrong = np.argwhere(got != want)
                return f"wrong: on {name}, {len(wrong)} of {got.size} in result {position}, first at {wrong[:1]}"
            got[...] = 1  # Its memory will be reused, and must not hold the right answer then.
    return None


def _report(sender, jaxpr, args, expected):
    signal.alarm(TIME_LIMIT)
    try:
        for stage in stages(to_simp(jaxpr), TARGETS["host"]):
            check(stage)
        sender.send(disagreement(jaxpr, args, expected))
    except Exception as error:
        sender.send(f"{type(error).__name__}: {error}\n{''.join(traceback.format_tb(error.__traceback__)[-3:])}")


def disagreement_in_child(*problem):
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_report, args=(sender, *problem))
    child.start()
    child.join()
    return f"{signal.Signals(-child.exitcode).name}: the process died" if child.exitcode else receiver.recv()


def failure(program, compare=disagreement):
    """What goes wrong with the program, if anything. Where `jax.jit` and eager JAX differ, eager JAX is right."""
    with jax.enable_x64():
        args = program.arguments()
        traced = jax.jit(program.results).trace(*args)
        quickly_compiled = traced.lower().compile({"xla_backend_optimization_level": 0})
        jaxpr, jitted = read(traced, None, has_rule, None), jax.device_get(quickly_compiled(*args))
        problem = compare(jaxpr, args, jitted)
        if problem and problem.startswith("wrong"):
            eager = jax.device_get(program.results(*args))
            return problem if all(map(np.array_equal, eager, jitted)) else compare(jaxpr, args, eager)
        return problem


def shrunk(program, problem):
    """A program with the same kind of problem, of which no simpler one has it."""
    while True:
        with jax.enable_x64():
            candidates = list(program.simpler())
        for candidate in candidates:
            found = failure(candidate, disagreement_in_child)
            if found and found.partition(":")[0] == problem.partition(":")[0]:
                program, problem = candidate, found
                break
        else:
            return program, problem


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("stop", type=int, nargs="?")
    parser.add_argument("--shrink", action="store_true")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", message=".*fork.*")  # The children never call JAX.
    compile_for(TARGETS["host"], jax.numpy.negative, 1)  # Each would otherwise build the runtime anew.
    failures = 0
    for seed in range(options.first, options.stop or options.first + 1):
        print(seed, end=" ", flush=True)
        program = RandomProgram.of(seed)
        problem = failure(program, disagreement_in_child)
        if problem and options.shrink:
            program, problem = shrunk(program, problem)
            with jax.enable_x64():
                jaxpr = jax.make_jaxpr(program.results)(*program.arguments()).jaxpr
            print(program, dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0], sep="\n")
        print(problem or "ok", flush=True)
        failures += bool(problem)
        if seed % 50 == 0:
            jax.clear_caches()
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())

"""Calls an exported function from a C program that knows only its header."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsimp.concrete import is_key

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
_PARAMETER = re.compile(r"(\w+) \*((?:arg|out)\d+)[,)]")


class Toolchain(NamedTuple):
    compiler: Sequence[str] = ("cc", "-std=c99")
    launcher: Sequence[str] = ()
    target: str | None = None


HOST = Toolchain()
VALGRIND = Toolchain(launcher=("valgrind", "--quiet", "--error-exitcode=99", "--leak-check=full"))
AARCH64 = Toolchain(("aarch64-linux-gnu-gcc", "-std=c99", "-static"), ("qemu-aarch64",), "aarch64-linux-gnu")


def run(*command: Any, **options: Any) -> bytes:
    """Its standard output. A warning is a failure too, as the linker warns of an executable stack."""
    done = subprocess.run(command, capture_output=True, **options)
    if done.returncode or done.stderr:
        raise RuntimeError(f"{command[0]} ended with status {done.returncode}: {done.stderr.decode()}")
    return done.stdout


def plain(value: Any) -> np.ndarray:
    return np.asarray(jax.random.key_data(value) if is_key(str(getattr(value, "dtype", ""))) else value)


class Caller:
    """An executable round `base.h` and `base.o`, which is built beside them."""

    def __init__(self, base: Path, toolchain: Toolchain = HOST) -> None:
        header, main = base.with_suffix(".h").read_text(), base.with_name(f"{base.name}_main.c")
        main.write_text(_main(base.name, _PARAMETER.findall(header)))
        libraries = re.findall(r" (-l\w+)", header.partition("\n")[0])
        run(*toolchain.compiler, *STRICT, main, "-x", "none", base.with_suffix(".o"), *libraries, "-o", base)
        self.command = [*toolchain.launcher, base]

    def __call__(self, args: Sequence[Any], like: Sequence[Any], skew: int = 0) -> list[np.ndarray]:
        """The results, with the types of `like`. Each array starts `skew` elements past what malloc gave."""
        data, results = self._run(args, skew, 0), []
        for model in map(plain, like):
            results.append(np.ndarray(model.shape, model.dtype, data[: model.nbytes]))
            data = data[model.nbytes :]
        if data:
            raise RuntimeError(f"the results are {len(data)} bytes too long")
        return results

    def seconds(self, args: Sequence[Any], repeats: int) -> float:
        """For one call, after one that is not timed."""
        return float(self._run(args, 0, repeats)) / repeats

    def _run(self, args: Sequence[Any], skew: int, repeats: int) -> bytes:
        return run(*self.command, str(skew), str(repeats), input=b"".join(plain(arg).tobytes() for arg in args))


def _main(name: str, parameters: Sequence[tuple[str, str]]) -> str:
    """It reads the arguments' bytes, and writes the results' bytes or else the time of some more calls."""

    def each(statement: str, prefix: str = "") -> str:
        return "\n    ".join(
            statement.format(type=type_, x=x, length=f"(size_t){name.upper()}_{x.upper()}_LENGTH")
            for type_, x in parameters
            if x.startswith(prefix)
        )

    call = f"{name}({''.join(f'{x} + skew, ' for _, x in parameters)}scratch + skew)"
    return f"""#define _POSIX_C_SOURCE 199309L
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "{name}.h"

static double now(void) {{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}}

int main(int argc, char **argv) {{
    if (argc != 3) return 2;
    long skew = atol(argv[1]), repeats = atol(argv[2]);
    char *scratch = (char *)malloc({name.upper()}_SCRATCH_BYTES + skew);
    {each("{type} *{x} = ({type} *)malloc(({length} + skew) * sizeof({type}));")}
    {each("if (fread({x} + skew, sizeof({type}), {length}, stdin) != {length}) return 3;", "arg")}
    if (getchar() != EOF) return 3;
    int status = {call};
    if (repeats) {{
        double start = now();
        while (repeats--) status |= {call};
        printf("%.9f", now() - start);
    }} else {{
        {each("fwrite({x} + skew, sizeof({type}), {length}, stdout);", "out")}
    }}
    {each("free({x});")}
    free(scratch);
    return status;
}}
"""

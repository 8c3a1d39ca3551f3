"""Times the front end on long chains of equations, live and as text."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxsimp.frontend import read


def chain(equations: int) -> Any:
    def function(x: jax.Array) -> jax.Array:
        for _ in range(equations // 4):
            x = lax.rev(lax.sin(x * 1.5), (0,)) + x
        return x

    return jax.make_jaxpr(function)(np.ones(3, np.float32))


def cpu_seconds(call: Callable[[], Any]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[7_000, 30_000], help="numbers of equations")
    sizes = parser.parse_args().sizes
    read(str(read(chain(4))))  # Imports the front end and builds its parser.
    print(f"{'equations':>10}{'live ms':>10}{'text ms':>10}")
    for size in sizes:
        jaxpr = chain(size)
        live, text = (min(cpu_seconds(partial(read, source)) for _ in range(3)) for source in (jaxpr, str(jaxpr)))
        print(f"{size:10}{live * 1e3:10.0f}{text * 1e3:10.0f}")


if __name__ == "__main__":
    main()

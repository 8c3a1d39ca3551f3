"""Each family of primitives, plain and under `grad` and `vmap`, over types, sizes and shapes.

Run with `run.py --programs sweep.py [FAMILY...]`. Entries are named OPERATION.VARIANT.TYPE.SHAPE.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from registry import PROGRAMS, Program, integers, normal

SMALL, MEDIUM, LARGE = (2, 5), (301, 257), (3001, 3331)
THIN = [(100_003, trailing) for trailing in (1, 2, 3, 4)] + [(3, 100_003)]


def _scattered_rows(x):
    return (jnp.arange(len(x)) * 7 + 3) % len(x)


def _pool(x):
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return lax.reduce_window(x, np.array(lowest, x.dtype), lax.max, (2, 2), (2, 2), "SAME")


def _smooth(x):
    return lax.conv(x[None, None], jnp.arange(9, dtype=x.dtype).reshape(1, 1, 3, 3), (1, 1), "SAME")


# Each takes a matrix.
OPERATIONS = {
    "elementwise": {
        "arithmetic": lambda x: (x + 3) * x - 2,
        "select": lambda x: jnp.where(x > 1, x, jnp.maximum(x * 2, -1)),
        "functions": lambda x: jnp.tanh(x) + jnp.exp(-jnp.abs(x)),
        "broadcast": lambda x: x * x[0] + x[:, :1],
    },
    "layout": {
        "transpose": lambda x: x.T + 1,
        "reverse": lambda x: x[::-1, ::-1] * 2,
        "stride": lambda x: x[::2, ::2] * 2,
        "pad": lambda x: jnp.pad(x, 1),
        "concatenate": lambda x: jnp.concatenate([x, 2 * x], 1),
        "roll": lambda x: jnp.roll(x, 1, 0) + jnp.roll(x, -1, 1),
        "repeat": lambda x: jnp.repeat(x, 2, 1),
    },
    "reductions": {
        "sum": jnp.sum,
        "row_sums": lambda x: x.sum(1),
        "column_sums": lambda x: x.sum(0),
        "row_maxima": lambda x: x.max(1),
        "column_argmax": lambda x: x.argmax(0),
        "centre": lambda x: x - x.max(0),
    },
    "cumulative": {"down": lambda x: jnp.cumsum(x, 0), "along": lambda x: jnp.cumsum(x, 1)},
    "indexing": {
        "take": lambda x: x[_scattered_rows(x)],
        "scatter": lambda x: jnp.zeros_like(x).at[_scattered_rows(x)].add(x),
        "window": lambda x: lax.dynamic_update_slice(x, 2 * x[: len(x) // 2], (x.argmax() % 2, 0)),
    },
    "contractions": {
        "matvec": lambda x: x @ x[0],
        "vecmat": lambda x: x[:, 0] @ x,
        "gram": lambda x: x[:, :64].T @ x[:, :64],
        "project": lambda x: x @ jnp.tile(x[:1].T, (1, 16)).at[0].add(jnp.arange(16, dtype=x.dtype)),
    },
    "windows": {"pool": _pool, "convolve": _smooth},
    "loops": {
        "scan": lambda x: lax.scan(lambda carry, row: (jnp.maximum(carry - 1, row),) * 2, x[0], x)[1],
        "fori": lambda x: lax.fori_loop(0, 5, lambda _, y: jnp.minimum(y * 2 - x, 3), x),
    },
    "sorting": {"sort": lambda x: jnp.sort(x[:100_000, :300], 1)},
}


def _grad(operation):
    return jax.grad(lambda x: jnp.sum(operation(x) ** 2))


def _build(function, shape, dtype):
    return function, (integers(*shape, below=5) if dtype == "int32" else normal(*shape, dtype=dtype),)


def _cases(name, operation):
    for shape in (SMALL, MEDIUM, LARGE, *THIN):
        yield "plain", operation, "float32", shape
    yield "plain", operation, "float64", MEDIUM
    if name != "functions":
        yield "plain", operation, "int32", MEDIUM
    if name != "column_argmax":
        yield "grad", _grad(operation), "float32", MEDIUM
        yield "grad", _grad(operation), "float64", THIN[2]
    yield "vmap", jax.vmap(operation), "float32", (2003, 5, 3)
    yield "vmap", jax.vmap(operation), "float32", (33, 65, 67)


for family, operations in OPERATIONS.items():
    for name, operation in operations.items():
        for variant, function, dtype, shape in _cases(name, operation):
            label = f"{name}.{variant}.{dtype}.{'x'.join(map(str, shape))}"
            PROGRAMS[label] = Program(label, family, partial(_build, function, shape, dtype), dtype == "float64")

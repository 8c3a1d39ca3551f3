"""Each family of primitives, plain and under `grad` and `vmap`, over types, sizes and shapes.

Run with `run.py --programs sweep.py [FAMILY or PATTERN...]`. Entries are named OPERATION.VARIANT.TYPE.SHAPE. In the
family "views" both sides get the same strided NumPy view, and the variant says which.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random
from jax.scipy import linalg, special
from registry import PROGRAMS, Program, integers, normal, uniform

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


# Each takes a matrix of numbers between 0.05 and 0.95.
COSTLY_OPERATIONS = {
    "special": {
        "erf": special.erf,
        "ndtri": special.ndtri,
        "gammaln": special.gammaln,
        "digamma": special.digamma,
        "bessel": lambda x: special.i0e(20 * x),
        "gammainc": lambda x: special.gammainc(2.5, 5 * x),
    },
    "top_k": {
        "top_few": lambda x: lax.top_k(x, min(5, x.shape[1]))[0],
        "top_of_all": lambda x: lax.top_k(x.ravel(), min(100, x.size))[0],
    },
}

# Each takes a complex matrix.
COMPLEX_OPERATIONS = {
    "complex_arithmetic": lambda z: (z * z + 1j) / (z.conj() + 9),
    "complex_functions": lambda z: jnp.exp(z) * jnp.abs(z),
    "complex_sums": lambda z: (z * z[0]).sum(1),
    "complex_product": lambda z: z[:, :64].conj().T @ z[:, :64],
}

TRANSFORMS = {"fft": jnp.fft.fft, "rfft": jnp.fft.rfft, "fft_filter": lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x) * 0.5j)}
# Powers of two, products of small primes, and primes.
TRANSFORM_SHAPES = [SMALL, (1, 1024), (2003, 16), (300, 360), MEDIUM, (1, 1 << 20), (2500, 4096)]

# Each takes a key and a shape.
SAMPLERS = {
    "bits": random.bits,
    "uniform": random.uniform,
    "normal": random.normal,
    "randint": lambda key, shape: random.randint(key, shape, 0, 1000),
    "categorical": lambda key, shape: random.categorical(key, jnp.zeros(shape)),
    "permutation": lambda key, shape: random.permutation(key, shape[0] * min(shape[1], 300)),
}

# Each takes positive definite matrices. Factors whose signs are arbitrary are left out.
FACTORISATIONS = {
    "cholesky": jnp.linalg.cholesky,
    "solve": lambda a: jnp.linalg.solve(a, a[..., :1] + 1),
    "triangular": lambda a: linalg.solve_triangular(a, a + 1),
    "inverse": jnp.linalg.inv,
    "logdet": lambda a: jnp.linalg.slogdet(a)[1],
    "qr": lambda a: jnp.linalg.qr(a)[1],
    "eigenvalues": jnp.linalg.eigvalsh,
    "singular_values": jnp.linalg.svdvals,
}
LARGE_MATRICES = {"cholesky": [(3163, 3163)], "solve": [(400_003, 5, 5)]}

# Each makes a view of the given shape.
VIEWS = {
    "transposed": lambda rows, columns: normal(columns, rows).T,
    "sliced": lambda rows, columns: normal(rows + 2, columns + 2)[1:-1, 1:-1],
    "stepped": lambda rows, columns: normal(rows, 2 * columns)[:, ::2],
    "reversed": lambda rows, columns: normal(rows, columns)[::-1, ::-1],
}
ON_VIEWS = {"arithmetic": "elementwise", "row_sums": "reductions", "matvec": "contractions"}


def _grad(operation):
    return jax.grad(lambda x: jnp.sum(operation(x) ** 2))


def _numbers(shape, dtype):
    if dtype.startswith("complex"):
        return (normal(*shape) + 1j * normal(*shape, seed=1)).astype(dtype)
    return integers(*shape, below=5) if dtype == "int32" else normal(*shape, dtype=dtype)


def _fractions(shape, dtype):
    return uniform(*shape, lo=0.05, hi=0.95, dtype=dtype)


def _positive_definite(shape, dtype):
    noise = normal(*shape, dtype=dtype)
    return (noise @ noise.mT / shape[-1] + np.eye(shape[-1])).astype(dtype)


def _seeds(shape, dtype):
    return integers(*shape[:-2], below=1000)


def _view(variant, shape, dtype):
    return VIEWS[variant](*shape)


def _matrix_cases(name, operation):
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


def _brief_cases(operation, shapes, middling, dtypes=("float32", "float64")):
    for shape in shapes:
        yield "plain", operation, dtypes[0], shape
    yield "plain", operation, dtypes[1], middling
    yield "grad", _grad(lambda x: operation(x).real), dtypes[0], middling
    yield "vmap", jax.vmap(operation), dtypes[0], (2003, 3, 3)


def _sampler_cases(sampler):
    def draw(shape, seed):
        return sampler(random.key(seed), shape)

    for shape in (SMALL, MEDIUM, LARGE):
        yield "plain", partial(draw, shape), "float32", shape
    yield "plain", partial(draw, MEDIUM), "float64", MEDIUM
    yield "vmap", jax.vmap(partial(draw, (5, 3))), "float32", (2003, 5, 3)


def _register(family, name, cases, make_argument):
    for variant, function, dtype, shape in cases:
        label = f"{name}.{variant}.{dtype}.{'x'.join(map(str, shape))}"
        build = partial(_build, function, partial(make_argument, shape, dtype))
        PROGRAMS[label] = Program(label, family, build, dtype in ("float64", "complex128"), family == "views")


def _build(function, make_argument):
    return function, (make_argument(),)


for family, operations in OPERATIONS.items():
    for name, operation in operations.items():
        _register(family, name, _matrix_cases(name, operation), _numbers)
for family, operations in COSTLY_OPERATIONS.items():
    for name, operation in operations.items():
        _register(family, name, _brief_cases(operation, (SMALL, MEDIUM, LARGE), MEDIUM), _fractions)
for name, operation in COMPLEX_OPERATIONS.items():
    cases = _brief_cases(operation, (SMALL, MEDIUM, LARGE), MEDIUM, ("complex64", "complex128"))
    _register("complex", name, cases, _numbers)
for name, operation in TRANSFORMS.items():
    _register("fft", name, _brief_cases(operation, TRANSFORM_SHAPES, (300, 360)), _numbers)
for name, sampler in SAMPLERS.items():
    _register("random", name, _sampler_cases(sampler), _seeds)
for name, operation in FACTORISATIONS.items():
    shapes = [(3, 3), (67, 31, 31), (301, 301), *LARGE_MATRICES.get(name, [])]
    _register("linalg", name, _brief_cases(operation, shapes, (65, 65)), _positive_definite)
for name, family in ON_VIEWS.items():
    for variant in VIEWS:
        cases = [(variant, OPERATIONS[family][name], "float32", shape) for shape in (SMALL, MEDIUM, LARGE)]
        _register("views", name, cases, partial(_view, variant))

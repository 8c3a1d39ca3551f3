"""More programs in the families of `programs.py`. Run with `run.py --programs applications.py`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import sparse
from jax.scipy.special import logsumexp
from registry import integers, normal, program, uniform

# elementwise


@program("elementwise")
def haversine():
    def distance(lat1, lon1, lat2, lon2):
        a = jnp.sin((lat2 - lat1) / 2) ** 2 + jnp.cos(lat1) * jnp.cos(lat2) * jnp.sin((lon2 - lon1) / 2) ** 2
        return 12_742 * jnp.arcsin(jnp.sqrt(a))

    return distance, tuple(uniform(150_000, seed=seed) for seed in range(4))


@program("elementwise")
def rotate_points():
    def rotate(q, v):
        t = 2 * jnp.cross(q[:, 1:], v)
        return v + q[:, :1] * t + jnp.cross(q[:, 1:], t)

    return rotate, (normal(100_000, 4), normal(100_000, 3))


@program("elementwise")
def grey_levels():
    def grey(image):
        return (255 * (image.astype(jnp.float32) @ jnp.array([0.3, 0.59, 0.11]) / 255) ** 2.2).astype(jnp.float32)

    return grey, (integers(480, 640, 3, below=256).astype(np.uint8),)


# reductions


@program("reductions")
def cross_entropy_grad():
    def loss(logits, labels):
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    return jax.value_and_grad(loss), (normal(512, 1000), integers(512, below=1000))


@program("reductions")
def batch_norm():
    return lambda x, g: g * (x - x.mean(0)) * lax.rsqrt(x.var(0) + 1e-5), (normal(4096, 100), normal(100))


@program("reductions", x64=True)
def lennard_jones_grad():
    def energy(x):
        r2 = jnp.sum((x[:, None] - x) ** 2, -1) + jnp.eye(len(x))
        return jnp.sum(jnp.triu(r2**-6 - r2**-3, 1))

    grid = np.stack(np.meshgrid(*[np.arange(7.0)] * 3), -1).reshape(-1, 3)
    return jax.value_and_grad(energy), (grid + 0.05 * normal(343, 3, dtype=np.float64),)


@program("reductions")
def logistic_regression_grad():
    def loss(w, x, y):
        logits = x @ w
        return jnp.mean(jnp.logaddexp(0, logits) - y * logits)

    return jax.value_and_grad(loss), (normal(20) / 4, normal(20_000, 20), uniform(20_000))


@program("reductions")
def kernel_density():
    return lambda x, at: logsumexp(-2 * (at[:, None] - x) ** 2, 1), (normal(2000), normal(500, seed=1))


@program("reductions")
def sinkhorn():
    def potentials(cost):
        def step(_, pair):
            f = -logsumexp(pair[1] - cost, 1)
            return f, -logsumexp(f[:, None] - cost, 0)

        return lax.fori_loop(0, 20, step, (jnp.zeros(200), jnp.zeros(300)))

    return potentials, (uniform(200, 300, hi=5),)


@program("reductions")
def mean_shares():
    return lambda x: (x / x.sum(1, keepdims=True)).mean(0), (uniform(20_000, 24),)


# loops


@program("loops")
def mapped_pendulums():
    def swing(state):
        return lax.fori_loop(0, 200, lambda _, s: s + 0.01 * jnp.array([s[1], -jnp.sin(s[0])]), state)

    return lambda states: lax.map(swing, states), (normal(500, 2),)


def _rk4(field, y, h):
    a = field(y)
    b = field(y + h / 2 * a)
    c = field(y + h / 2 * b)
    return y + h / 6 * (a + 2 * b + 2 * c + field(y + h * c))


@program("loops")
def lorenz_ensemble():
    def field(y):
        return jnp.array([10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]])

    return jax.vmap(lambda y: lax.fori_loop(0, 200, lambda _, y: _rk4(field, y, 0.002), y)), (normal(1000, 3),)


@program("loops", x64=True)
def lorenz_96():
    def field(x):
        return (jnp.roll(x, -1) - jnp.roll(x, 2)) * jnp.roll(x, 1) - x + 8

    def run(x):
        return lax.scan(lambda x, _: (_rk4(field, x, 0.001),) * 2, x, length=1000)[1]

    return run, (normal(40, dtype=np.float64),)


@program("loops", x64=True)
def cart_pole_grad():
    def field(force, y):
        sin, cos = jnp.sin(y[2]), jnp.cos(y[2])
        push = (force + 0.05 * y[3] ** 2 * sin) / 1.1
        turn = (9.8 * sin - cos * push) / (0.67 - 0.045 * cos**2)
        return jnp.stack([y[1], push - 0.045 * turn * cos, y[3], turn])

    def cost(forces):
        def step(y, force):
            return _rk4(lambda y: field(force, y), y, 0.002), y @ y

        return lax.scan(step, jnp.array([0, 0, 0.1, 0]), forces)[1].sum()

    return jax.grad(cost), (normal(500, dtype=np.float64),)


@program("loops")
def viterbi():
    def path(log_move, log_emit):
        def forward(best, emit):
            scores = best[:, None] + log_move
            return scores.max(0) + emit, scores.argmax(0)

        best, origins = lax.scan(forward, log_emit[0], log_emit[1:])
        return lax.scan(lambda state, origin: (origin[state], state), best.argmax(), origins, reverse=True)[1]

    return path, (normal(24, 24), normal(1000, 24, seed=1))


@program("loops")
def escape_times():
    def steps(re, im):
        def step(state):
            x, y, n = state
            return x * x - y * y + re, 2 * x * y + im, n + 1

        count = lax.while_loop(lambda s: (s[0] ** 2 + s[1] ** 2 < 4) & (s[2] < 50), step, (0.0, 0.0, 0))[2]
        return count.astype(jnp.float32)

    def picture(re, im):
        return jax.vmap(jax.vmap(steps, (0, None)), (None, 0))(re, im).mean(1)

    return picture, (np.linspace(-2, 1, 300, dtype=np.float32), np.linspace(-1, 1, 200, dtype=np.float32))


@program("loops")
def lstm_batch():
    def run(w, xs):
        def step(state, x):
            i, f, g, o = jnp.split(jnp.concatenate([state[0], x], 1) @ w, 4, 1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

        return lax.scan(step, (jnp.zeros((16, 64)),) * 2, xs)[0]

    return run, (normal(80, 256) / 9, normal(100, 16, 16))


@program("loops")
def reservoir():
    def run(w, xs):
        return lax.scan(lambda h, x: (jnp.tanh(w @ h + x),) * 2, jnp.zeros(50), xs)[1]

    return run, (normal(50, 50) / 10, normal(2000, 50))


@program("loops", x64=True)
def riccati():
    def gains(a, b):
        def step(p, _):
            k = jnp.linalg.solve(jnp.eye(4) + b.T @ p @ b, b.T @ p @ a)
            return jnp.eye(12) + a.T @ p @ (a - b @ k), k

        return lax.scan(step, jnp.eye(12), length=200)[1]

    return gains, (normal(12, 12, dtype=np.float64) / 5, normal(12, 4, dtype=np.float64))


@program("loops", x64=True)
def conjugate_gradients():
    def solve(a, b):
        return jax.scipy.sparse.linalg.cg(a, b, tol=1e-10)[0]

    root = normal(200, 200, dtype=np.float64)
    return solve, (root @ root.T / 200 + np.eye(200), normal(200, dtype=np.float64))


@program("loops")
def iir_filter():
    def run(xs):
        def step(z, x):
            y = 0.2 * x + z[0]
            return jnp.array([0.4 * x + 0.4 * y + z[1], 0.2 * x - 0.2 * y]), y

        return lax.scan(step, jnp.zeros(2), xs)[1]

    return run, (normal(100_000),)


# stencils


@program("stencils")
def gray_scott():
    def laplacian(x):
        return jnp.roll(x, 1, 0) + jnp.roll(x, -1, 0) + jnp.roll(x, 1, 1) + jnp.roll(x, -1, 1) - 4 * x

    def step(_, fields):
        u, v = fields
        rate = u * v * v
        return u + 0.16 * laplacian(u) - rate + 0.04 * (1 - u), v + 0.08 * laplacian(v) + rate - 0.1 * v

    return lambda u, v: lax.fori_loop(0, 30, step, (u, v)), (uniform(200, 200), uniform(200, 200, hi=0.3, seed=1))


@program("stencils")
def jacobi_3d():
    def step(_, u):
        p = jnp.pad(u, 1)
        inner = slice(1, -1)
        sides = (slice(0, -2), slice(2, None))
        return sum(p[s, inner, inner] + p[inner, s, inner] + p[inner, inner, s] for s in sides) / 6

    return lambda u: lax.fori_loop(0, 10, step, u), (normal(50, 50, 50),)


@program("stencils")
def lattice_boltzmann():
    moves = np.array([(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)])
    weights = np.array([1, 4, 1, 4, 16, 4, 1, 4, 1], np.float32) / 36

    def step(_, f):
        density = f.sum(-1, keepdims=True)
        velocity = f @ moves.astype(np.float32) / density
        along = 3 * velocity @ moves.T.astype(np.float32)
        f += (density * weights * (1 + along + along**2 / 2 - 1.5 * (velocity**2).sum(-1, keepdims=True)) - f) / 2
        return jnp.stack([jnp.roll(f[..., k], move, (0, 1)) for k, move in enumerate(moves)], -1)

    return lambda f: lax.fori_loop(0, 10, step, f), (uniform(100, 150, 9, lo=1, hi=1.1),)


@program("stencils", x64=True)
def burgers_with_boundaries():
    def step(_, u):
        u = u.at[1:-1].add(-0.1 * u[1:-1] * (u[1:-1] - u[:-2]) + 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]))
        return u.at[0].set(u[-2]).at[-1].set(u[1])

    return lambda u: lax.fori_loop(0, 500, step, u), (uniform(1001, dtype=np.float64),)


@program("stencils")
def depthwise_conv():
    def layer(x, w):
        numbers = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=numbers, feature_group_count=24)

    return layer, (normal(4, 56, 56, 24), normal(3, 3, 1, 24))


@program("stencils")
def gaussian_blur():
    return lambda x, k: jax.scipy.signal.convolve2d(x, k, "same"), (normal(400, 500), uniform(5, 5))


# indexing


@program("indexing")
def embedding_grad():
    return jax.grad(lambda table, ids: jnp.sum(table[ids].mean(1) ** 2)), (
        normal(5000, 64),
        integers(256, 20, below=5000),
    )


@program("indexing")
def histogram():
    return lambda x: jnp.histogram(x, 64, (-4, 4))[0], (normal(200_000),)


@program("indexing")
def cloud_in_cell():
    def deposit(x):
        cell = jnp.floor(x).astype(jnp.int32)
        grid = jnp.zeros(256).at[cell].add(1 - (x - cell)).at[(cell + 1) % 256].add(x - cell)
        return grid[cell] - grid[(cell + 1) % 256]

    return deposit, (uniform(100_000, hi=255),)


@program("indexing")
def nearest_neighbours():
    return lambda x, q: lax.top_k(-jnp.sum((q[:, None] - x) ** 2, -1), 5)[0], (
        normal(2000, 16),
        normal(100, 16, seed=1),
    )


@program("indexing")
def bilinear_warp():
    def warp(image, at):
        return jax.scipy.ndimage.map_coordinates(image, at, order=1)

    return warp, (normal(256, 256), uniform(2, 300, 300, hi=255))


@program("indexing")
def spring_forces():
    def energy(x, edges):
        return jnp.sum((jnp.linalg.norm(x[edges[:, 0]] - x[edges[:, 1]], axis=1) - 1) ** 2)

    first = integers(30_000, below=5000)
    return jax.grad(energy), (normal(5000, 3), np.stack([first, (first + 1 + integers(30_000, below=9)) % 5000], 1))


@program("indexing")
def sparse_iteration():
    def run(values, places, x):
        matrix = sparse.BCOO((values, places), shape=(1600, 1600))
        return lax.fori_loop(0, 100, lambda _, x: 0.9 * x + matrix @ x, x)

    places = np.stack([np.arange(8000, dtype=np.int32) // 5, integers(8000, below=1600)], 1)
    return run, (normal(8000) / 20, places, normal(1600))


@program("indexing")
def embedding_descent():
    def step(table, rows):
        return table - 0.01 * jax.grad(lambda table: jnp.tanh(table[rows]).sum())(table), None

    return lambda table, rows: lax.scan(step, table, rows)[0], (normal(3000, 16), integers(100, 32, below=3000))


# linalg


@program("linalg", x64=True)
def matmul_odd():
    return lambda a, b: a @ b.T, (normal(301, 203, dtype=np.float64), normal(257, 203, dtype=np.float64))


@program("linalg")
def matmul_large():
    return jnp.matmul, (normal(1500, 1500), normal(1500, 1500, seed=1))


@program("linalg")
def matvec():
    return jnp.matmul, (normal(1000, 1000), normal(1000))


@program("linalg")
def batched_matmul():
    return jnp.matmul, (normal(500, 16, 16), normal(500, 16, 16, seed=1))


@program("linalg")
def transformer_block_grad():
    def loss(w, x):
        q, k, v = (jnp.einsum("td,dhe->hte", x, each) for each in w["qkv"])
        mixed = jax.nn.softmax(q @ k.mT / 4) @ v
        x = jax.nn.standardize(x + jnp.einsum("hte,hed->td", mixed, w["out"]))
        return jnp.mean((x + jax.nn.relu(x @ w["up"]) @ w["down"]) ** 2)

    shapes = {"qkv": (3, 64, 4, 16), "out": (4, 16, 64), "up": (64, 256), "down": (256, 64)}
    return jax.grad(loss), ({name: normal(*shape) / 8 for name, shape in shapes.items()}, normal(96, 64, seed=1))


@program("linalg", x64=True)
def gaussian_process():
    def log_likelihood(scale, t, y):
        factor = jnp.linalg.cholesky(jnp.exp(-scale * (t[:, None] - t) ** 2) + 0.1 * jnp.eye(len(t)))
        return jnp.sum(jax.scipy.linalg.solve_triangular(factor, y, lower=True) ** 2) + jnp.log(jnp.diag(factor)).sum()

    return jax.value_and_grad(log_likelihood), (np.array(2.0), *normal(2, 150, dtype=np.float64))


@program("linalg")
def hessian_of_network():
    def potential(w, x):
        return jnp.tanh(jnp.tanh(x @ w[0]) @ w[1]) @ w[2]

    weights = (normal(3, 32), normal(32, 32) / 6, normal(32))
    return jax.vmap(jax.hessian(potential, 1), (None, 0)), (weights, normal(500, 3))


# random


@program("random")
def dropout():
    return lambda seed, x: jnp.where(jax.random.bernoulli(jax.random.key(seed), 0.9, x.shape), x, 0), (
        np.int32(0),
        normal(256, 1024),
    )


@program("random")
def bootstrap():
    def means(seed, x):
        return jax.vmap(lambda key: jax.random.choice(key, x, x.shape).mean())(
            jax.random.split(jax.random.key(seed), 200)
        )

    return means, (np.int32(0), normal(1000))


@program("random")
def langevin_chains():
    def chain(key):
        def step(x, key):
            return x - 0.01 * (x**3 - x) + 0.1 * jax.random.normal(key, (2,)), None

        return lax.scan(step, jnp.zeros(2), jax.random.split(key, 200))[0]

    return lambda seed: jax.vmap(chain)(jax.random.split(jax.random.key(seed), 256)), (np.int32(0),)


@program("random", x64=True)
def particle_filter():
    def run(seed, ys):
        def step(x, item):
            move, pick = jax.random.split(item[0])
            x = 0.9 * x + 0.3 * jax.random.normal(move, x.shape)
            weights = jax.nn.softmax(-((x - item[1]) ** 2))
            return x[jnp.searchsorted(jnp.cumsum(weights), jax.random.uniform(pick, x.shape))], weights @ x

        return lax.scan(step, jnp.zeros(500), (jax.random.split(jax.random.key(seed), len(ys)), ys))[1]

    return run, (np.int32(0), normal(50, dtype=np.float64))

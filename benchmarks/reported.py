"""Programs of kinds that JAX's users report as slow on CPUs. Run with `run.py --programs reported.py`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from registry import normal, program, uniform


@program("reported")
def scan_of_sixty_scalars_grad():
    def final(rates, state):
        def step(values, _):
            following = [x + 0.01 * (rates[k] * values[k - 1] - x * x) for k, x in enumerate(values)]
            return following, None

        return sum(lax.scan(step, list(state), length=600)[0])

    return jax.grad(final), (uniform(60), uniform(60, seed=1))


@program("reported", x64=True)
def scan_of_one_matrix():
    def run(turns):
        return lax.scan(lambda m, turn: (m + 0.001 * (m @ turn), None), jnp.eye(3), turns)[0]

    return run, (normal(2000, 3, 3, dtype=np.float64),)


def _shift_window(table, inputs):
    def step(table, item):
        row, value = item
        window = lax.dynamic_slice(table, (row, 1), (1, 500))
        return lax.dynamic_update_slice(table, 0.99 * window + value, (row, 0)), None

    return lax.scan(step, table, (jnp.arange(inputs.size) % 100, inputs))[0]


@program("reported")
def shifted_window():
    return _shift_window, (normal(100, 1000), normal(1000, seed=1))


@program("reported")
def shifted_window_grad():
    return jax.grad(lambda *x: jnp.sum(_shift_window(*x) ** 2), (0, 1)), (normal(100, 1000), normal(1000, seed=1))


@program("reported")
def small_inverses():
    return jnp.linalg.inv, (normal(10_000, 3, 3) + 5 * np.eye(3, dtype=np.float32),)


@program("reported")
def argsort_columns():
    return lambda x: jnp.argsort(x, 0), (normal(100, 10_000),)


@program("reported")
def argsort_long():
    return jnp.argsort, (normal(1_000_000),)


@program("reported")
def gamma_draws():
    def draw(seed, concentration):
        """A draw that rounding accepts on one side and rejects on the other differs wholly, so compare means."""
        return jax.random.gamma(jax.random.key(seed), concentration).reshape(10, -1).mean(1)

    return draw, (np.int32(0), uniform(1_000_000, lo=0.5, hi=10))


@program("reported")
def finite_volume_step():
    def fluxes(density, along, across, energy):
        speed = along / density
        pressure = 0.4 * (energy - 0.5 * (along * along + across * across) / density)
        return along, along * speed + pressure, across * speed, (energy + pressure) * speed

    def change(fields, axis):
        right = [jnp.roll(field, -1, axis) for field in fields]
        faces = [0.5 * (f + g) - 0.3 * (r - x) for f, g, x, r in zip(fluxes(*fields), fluxes(*right), fields, right)]
        return [face - jnp.roll(face, 1, axis) for face in faces]

    def step(density, u, v, energy):
        dx, (d, dv, du, de) = change((density, u, v, energy), 0), change((density, v, u, energy), 1)
        return [x - 0.1 * (a + b) for x, a, b in zip((density, u, v, energy), dx, (d, du, dv, de))]

    return step, tuple(uniform(1024, 1024, lo=1, hi=2, seed=seed) for seed in range(4))


def _roughness(x):
    return sum(jnp.sum(jnp.diff(x, axis=axis) ** 2) for axis in range(3))


@program("reported")
def neighbour_differences():
    return _roughness, (normal(256, 256, 256),)


@program("reported")
def neighbour_differences_grad():
    return jax.grad(_roughness), (normal(256, 256, 256),)


@program("reported")
def channel_first_conv_loop():
    def run(x, w):
        return lax.fori_loop(0, 10, lambda _, x: jnp.tanh(lax.conv(x, w, (1, 1), "SAME")), x)

    return run, (normal(2, 16, 64, 64), normal(16, 16, 3, 3, seed=1) / 12)

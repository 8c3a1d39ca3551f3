"""Differential equations."""

import jax
import jax.numpy as jnp
import numpy as np
from registry import normal, program

from .inputs import SEED, normal64


@program("tutorials", x64=True)
def diffrax_stiff():
    """Robertson's reactions by an implicit method: Newton steps within stages within adaptive steps."""
    import diffrax

    def reactions(t, y, k):
        slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return jnp.stack([back - slow, slow - fast - back, fast])

    def fn(y0, k, ts):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(reactions), diffrax.Kvaerno5(), 0.0, ts[-1], 2e-4, y0, k,
            saveat=diffrax.SaveAt(ts=ts), stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-10),
        ).ys  # fmt: skip

    return fn, (np.array([1.0, 0.0, 0.0]), np.array([0.04, 3e7, 1e4]), np.logspace(-4, 2, 7))


@program("tutorials")
def diffrax_sde():
    """Sixty-four paths of a mean-reverting process, each driven by a virtual Brownian tree."""
    import diffrax

    def path(key, y0):
        noise = diffrax.VirtualBrownianTree(0.0, 2.0, 1e-3, (2,), key)
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, y, _: jnp.sin(t) - y),
            diffrax.ControlTerm(lambda t, y, _: 0.2 * jnp.diag(jnp.sqrt(1 + y**2)), noise),
        )
        return diffrax.diffeqsolve(terms, diffrax.Heun(), 0.0, 2.0, 1 / 32, y0).ys

    def fn(seed, starts):
        return jax.vmap(path)(jax.random.split(jax.random.key(seed), len(starts)), starts)

    return fn, (SEED, normal(64, 2))


@program("tutorials", x64=True)
def diffrax_event():
    """Where a ball with drag lands, and the derivative of that by its launch velocity."""
    import diffrax
    import optimistix as optx

    def flight(t, y, drag):
        _, velocity = y
        return velocity, jnp.array([0.0, -9.81]) - drag * jnp.linalg.norm(velocity) * velocity

    def distance(velocity, drag):
        landing = diffrax.Event(lambda t, y, args, **_: y[0][1], optx.Newton(1e-9, 1e-9))
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(flight), diffrax.Dopri5(), 0.0, jnp.inf, 0.01, (jnp.array([0.0, 1.0]), velocity), drag,
            stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-8), event=landing, max_steps=256,
        )  # fmt: skip
        return solution.ys[0][0, 0]

    return jax.value_and_grad(distance), (np.array([12.0, 15.0]), np.array(0.03))


@program("tutorials", x64=True)
def diffrax_ensemble():
    """256 Van der Pol oscillators, each with its own step sizes and its own number of steps."""
    import diffrax

    def oscillator(t, y, damping):
        return jnp.stack([y[1], damping * (1 - y[0] ** 2) * y[1] - y[0]])

    def solve(y0, damping):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(oscillator), diffrax.Tsit5(), 0.0, 10.0, 0.05, y0, damping,
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 10, 16)),
            stepsize_controller=diffrax.PIDController(rtol=1e-7, atol=1e-9),
        ).ys  # fmt: skip

    return jax.vmap(solve), (normal64(256, 2), np.linspace(0.2, 3, 256))


@program("tutorials", x64=True)
def odeint_adjoint():
    """Gradient of an epidemic model's misfit, by solving the adjoint equations backwards."""
    from jax.experimental.ode import odeint

    def epidemic(y, t, rates):
        infections, recoveries = rates[0] * y["healthy"] * y["ill"], rates[1] * y["ill"]
        return {"healthy": -infections, "ill": infections - recoveries}

    def misfit(rates, days, cases):
        return jnp.sum((odeint(epidemic, {"healthy": 0.99, "ill": 0.01}, days, rates)["ill"] - cases) ** 2)

    days = np.linspace(0, 60, 30)
    return jax.value_and_grad(misfit), (np.array([0.4, 0.1]), days, 0.3 * np.exp(-(((days - 20) / 10) ** 2)))


@program("tutorials")
def spectral_vorticity():
    """Twenty midpoint steps of viscous flow on a periodic 64x64 grid, with derivatives by FFT."""
    kx, ky = np.meshgrid(np.fft.fftfreq(64, 1 / 64), np.fft.rfftfreq(64, 1 / 64), indexing="ij")
    k2 = kx**2 + ky**2

    def tendency(w):
        stream = w / np.maximum(k2, 1)
        u, v, wx, wy = (jnp.fft.irfft2(1j * f) for f in (ky * stream, -kx * stream, kx * w, ky * w))
        return -jnp.fft.rfft2(u * wx + v * wy) * (k2 < 21**2) - 0.01 * k2 * w

    def fn(vorticity):
        w = jax.lax.fori_loop(0, 20, lambda _, w: w + 0.02 * tendency(w + 0.01 * tendency(w)), jnp.fft.rfft2(vorticity))
        return jnp.fft.irfft2(w)

    return fn, (normal(64, 64),)


@program("tutorials", x64=True)
def diffrax_neural_cde_grad():
    """Gradient of a neural controlled equation along cubic splines through 16 series."""
    import diffrax

    def final_state(weights, ts, series):
        def field(t, y, _):
            return jnp.tanh(weights[1] @ jax.nn.softplus(weights[0] @ y))

        spline = diffrax.CubicInterpolation(ts, diffrax.backward_hermite_coefficients(ts, series))
        term = diffrax.ControlTerm(field, spline).to_ode()
        return diffrax.diffeqsolve(term, diffrax.Midpoint(), ts[0], ts[-1], 0.05, jnp.ones(8), max_steps=64).ys

    def loss(weights, ts, batch):
        return jnp.mean(jax.vmap(final_state, (None, None, 0))(weights, ts, batch) ** 2)

    weights = 0.3 * normal64(32, 8), 0.2 * normal64(8, 3, 32, seed=1)
    return jax.value_and_grad(loss), (weights, np.linspace(0, 2, 20), 0.2 * normal64(16, 20, 3).cumsum(1))

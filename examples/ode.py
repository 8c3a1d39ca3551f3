"""Solves the Van der Pol oscillator with adaptive steps. Needs diffrax."""

import diffrax
import jax
import jax.numpy as jnp
from comparing import compare

import jaxsimp


def van_der_pol(t, y, damping):
    position, velocity = y
    return jnp.array([velocity, damping * (1 - position**2) * velocity - position])


def solve(start, damping):
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(van_der_pol),
        diffrax.Tsit5(),
        t0=0.0,
        t1=50.0,
        dt0=None,
        y0=start,
        args=damping,
        saveat=diffrax.SaveAt(ts=jnp.linspace(0, 50, 200)),
        stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-10),
    )
    return solution.ys


def main():
    jax.config.update("jax_enable_x64", True)
    start = jnp.array([0.5, 0.0])
    path = compare(lambda solve: solve(start, 2.0), jax.jit(solve), jaxsimp.jit(solve))
    print(f"The oscillation settles to an amplitude of {jnp.abs(path[100:, 0]).max():.2f}.")


if __name__ == "__main__":
    main()

"""Samples the posterior of the eight schools model (Rubin, 1981) by Hamiltonian Monte Carlo."""

import jax
import jax.numpy as jnp
import numpy as np
from comparing import compare
from jax.scipy.stats import norm

import jaxsimp

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
STEP_SIZE, LEAPFROG_STEPS, DRAWS = 0.15, 10, 2000


def log_density(position):
    """Each coordinate has a standard normal prior."""
    mean, spread, offsets = 5 * position[0], jnp.exp(1 + position[1]), position[2:]
    return norm.logpdf(position).sum() + norm.logpdf(EFFECTS, mean + spread * offsets, ERRORS).sum()


def leapfrog(_, state):
    position, momentum = state
    position += STEP_SIZE / 2 * momentum
    momentum += STEP_SIZE * jax.grad(log_density)(position)
    return position + STEP_SIZE / 2 * momentum, momentum


def energy(position, momentum):
    return momentum @ momentum / 2 - log_density(position)


def transition(position, key):
    kick, coin = jax.random.split(key)
    start = position, jax.random.normal(kick, position.shape)
    end = jax.lax.fori_loop(0, LEAPFROG_STEPS, leapfrog, start)
    position = jnp.where(jnp.log(jax.random.uniform(coin)) < energy(*start) - energy(*end), end[0], position)
    return position, position


def sample(key):
    return jax.lax.scan(transition, jnp.zeros(10), jax.random.split(key, DRAWS))[1]


def main():
    key = jax.random.key(0)
    draws = compare(lambda sample: sample(key), jax.jit(sample), jaxsimp.jit(sample), tolerance=1e-3)
    print(f"The mean effect is {5 * draws[:, 0].mean():.1f} ± {5 * draws[:, 0].std():.1f}.")


if __name__ == "__main__":
    main()

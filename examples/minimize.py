"""Fits a stochastic trend to a series with `scipy.optimize.minimize`, by the likelihood that a Kalman filter gives."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from comparing import compare

import jaxsimp

TRANSITION = np.array([[1.0, 1.0], [0.0, 1.0]])  # of a level and its slope


def negative_log_likelihood(log_scales, series):
    variances = jnp.exp(2 * log_scales)  # of the level's steps, the slope's steps and the observations

    def step(belief, observed):
        mean = TRANSITION @ belief[0]
        covariance = TRANSITION @ belief[1] @ TRANSITION.T + jnp.diag(variances[:2])
        surprise, spread = observed - mean[0], covariance[0, 0] + variances[2]
        gain = covariance[0] / spread
        belief = mean + gain * surprise, covariance - jnp.outer(gain, covariance[0])
        return belief, (jnp.log(spread) + surprise**2 / spread) / 2

    return jax.lax.scan(step, (jnp.zeros(2), jnp.eye(2)), series)[1].sum()


def main():
    jax.config.update("jax_enable_x64", True)
    noise = np.random.default_rng(0).standard_normal((3, 1000))
    series = np.cumsum(0.5 * noise[0] + np.cumsum(0.05 * noise[1])) + noise[2]

    def fit(objective):
        return np.exp(scipy.optimize.minimize(objective, np.zeros(3), (series,), "L-BFGS-B", jac=True).x)

    objective = jax.value_and_grad(negative_log_likelihood)
    scales = compare(fit, jax.jit(objective), jaxsimp.jit(objective, numpy=True))
    print(f"The series was made with the scales 0.5, 0.05 and 1, and the fit gives {scales.round(3)}.")


if __name__ == "__main__":
    main()

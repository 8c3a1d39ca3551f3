"""Inference."""

import jax
import jax.numpy as jnp
import numpy as np
from registry import integers, normal, program, uniform

from .inputs import SEED, normal64


@program("tutorials", x64=True)
def numpyro_svi():
    """Fifty steps of variational inference for a count model, on minibatches, with a full-rank guide."""
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import SVI, Trace_ELBO, autoguide

    def model(x, counts):
        w = numpyro.sample("w", dist.Laplace().expand([x.shape[1]]).to_event())
        dispersion = numpyro.sample("dispersion", dist.LogNormal())
        with numpyro.plate("rows", len(x), subsample_size=64) as rows:
            numpyro.sample("counts", dist.NegativeBinomial2(jnp.exp(x[rows] @ w), dispersion), obs=counts[rows])

    x, counts = 0.3 * normal64(1000, 6), integers(1000, below=6)
    svi = SVI(model, autoguide.AutoMultivariateNormal(model), numpyro.optim.Adam(0.02), Trace_ELBO())
    start = svi.init(jax.random.key(0), x, counts)

    def fn(seed, x, counts):
        state = start._replace(rng_key=jax.random.key(seed))
        state, losses = jax.lax.scan(lambda state, _: svi.update(state, x, counts), state, length=50)
        return svi.get_params(state), losses

    return fn, (SEED, x, counts)


@program("tutorials", x64=True)
def blackjax_tempered_smc():
    """500 particles moved from a prior to a bimodal posterior, with temperatures found by bisection."""
    import blackjax

    def fn(seed, particles):
        kernel = {"step_size": 0.05, "inverse_mass_matrix": jnp.ones(3), "num_integration_steps": 5}
        smc = blackjax.adaptive_tempered_smc(
            lambda x: jax.scipy.stats.norm.logpdf(x).sum(), lambda x: -3 * jnp.sum((x**2 - 1) ** 2),
            blackjax.hmc.build_kernel(), blackjax.hmc.init, blackjax.smc.extend_params(kernel),
            blackjax.smc.resampling.systematic, 0.7, num_mcmc_steps=2,
        )  # fmt: skip

        def step(carry):
            key, step_key = jax.random.split(carry[0])
            return key, smc.step(step_key, carry[1])[0]

        start = jax.random.key(seed), smc.init(particles)
        return jax.lax.while_loop(lambda carry: carry[1].tempering_param < 1, step, start)[1]

    return fn, (SEED, normal64(500, 3))


@program("tutorials", x64=True)
def blackjax_window_adaptation():
    """Forty warm-up steps of NUTS, which tune a step size and a dense mass matrix."""
    import blackjax

    def fn(seed, start, precision):
        warmup = blackjax.window_adaptation(blackjax.nuts, lambda x: -x @ precision @ x / 2, False)
        (state, tuned), _ = warmup.run(jax.random.key(seed), start, 40)
        return state.position, tuned["step_size"], tuned["inverse_mass_matrix"]

    return fn, (SEED, np.ones(5), np.eye(5) + 0.3)


@program("tutorials", x64=True)
def tinygp_condition():
    """Posterior mean and variance, at 100 times, of a quasi-periodic process seen at 200."""
    from tinygp import GaussianProcess, kernels

    def fn(scales, t, y, t_new):
        seasons = kernels.ExpSquared(scales[0]) * kernels.ExpSineSquared(scale=scales[1], gamma=1.5)
        gp = GaussianProcess(seasons + 0.3 * kernels.Matern52(scales[2]), t, diag=0.05)
        log_probability, posterior = gp.condition(y, t_new)
        return log_probability, posterior.loc, posterior.variance

    t = np.sort(uniform(200, hi=10, dtype=np.float64))
    return fn, (np.array([5.0, 1.0, 0.7]), t, np.sin(6 * t) + 0.2 * normal64(200), np.linspace(0, 12, 100))


@program("tutorials")
def scipy_stats_copula():
    """Ranks, normal scores, a kernel density estimate, and tail areas through special functions."""
    from jax.scipy import stats

    def fn(samples):
        ranks = jax.vmap(stats.rankdata)(samples) / (samples.shape[1] + 1)
        scores = stats.norm.ppf(ranks)
        tails = stats.beta.cdf(ranks[0], 2.5, 4.0), stats.chi2.sf((scores**2).sum(0), 3)
        return jnp.corrcoef(scores), stats.gaussian_kde(scores).logpdf(scores[:, :200]), tails

    return fn, (normal(3, 1000) + normal(1000, seed=1),)


@program("tutorials", x64=True)
def parallel_kalman_filter():
    """Filter 256 steps by an associative scan (Särkkä and García-Fernández, 2021): batches of 4x4 solves."""

    def join(early, late):
        (a1, b1, c1, e1, j1), (a2, b2, c2, e2, j2) = early, late
        forward = jnp.linalg.solve((jnp.eye(4) + c1 @ j2).T, a2.T).T
        back = jnp.linalg.solve((jnp.eye(4) + j2 @ c1).T, a1).T
        b, c = forward @ (b1 + c1 @ e2) + b2, forward @ c1 @ a2.T + c2
        return forward @ a1, b, c, back @ (e2 - j2 @ b1) + e1, back @ j2 @ a1 + j1

    def fn(dynamics, sensor, readings):
        precision = jnp.linalg.inv(sensor @ sensor.T + jnp.eye(2))
        gain, seen = sensor.T @ precision, sensor @ dynamics
        rest = jnp.eye(4) - gain @ sensor

        def element(y):
            return rest @ dynamics, gain @ y, rest, seen.T @ precision @ y, seen.T @ precision @ seen

        return jax.lax.associative_scan(jax.vmap(join), jax.vmap(element)(readings))[1:3]

    return fn, (0.9 * np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4), normal64(256, 2))

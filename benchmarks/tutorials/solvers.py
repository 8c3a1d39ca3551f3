"""Optimisers and solvers."""

import jax
import jax.numpy as jnp
import numpy as np
from registry import integers, normal, program, uniform

from .inputs import normal64


def _logistic_loss(w, data):
    x, y = data
    return jnp.mean(jax.nn.softplus(-y * (x @ w))) + 0.05 * w @ w


def _logistic_problem():
    x = normal64(200, 20)
    return np.zeros(20), (x, np.sign(x @ normal64(20, seed=1) + normal64(200, seed=2)))


@program("tutorials", x64=True)
def optimistix_bfgs():
    """Logistic regression by BFGS with backtracking."""
    import optimistix as optx

    def fn(w, data):
        return optx.minimise(_logistic_loss, optx.BFGS(1e-9, 1e-9), w, data).value

    return fn, _logistic_problem()


@program("tutorials", x64=True)
def optax_lbfgs():
    """The same by L-BFGS, with a ring buffer of past steps and a zoom line search."""
    import optax

    def fn(w, data):
        def loss(w):
            return _logistic_loss(w, data)

        def step(carry):
            w, state = carry
            value, grad = optax.value_and_grad_from_state(loss)(w, state=state)
            updates, state = optimiser.update(grad, state, w, value=value, grad=grad, value_fn=loss)
            return w + updates, state

        def unfinished(carry):
            count, grad = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
            return (count == 0) | (count < 100) & (jnp.linalg.norm(grad) > 1e-7)

        optimiser = optax.lbfgs()
        return jax.lax.while_loop(unfinished, step, (w, optimiser.init(w)))[0]

    return fn, _logistic_problem()


@program("tutorials", x64=True)
def scipy_minimize_batch():
    """Thirty-two robust fits of a line by `jax.scipy.optimize`: three nested loops under `vmap`."""
    from jax.scipy.optimize import minimize

    def fit(t, y):
        def loss(p):
            return jnp.mean(jnp.hypot(1.0, p[0] + p[1] * t - y))

        return minimize(loss, jnp.zeros(2), method="BFGS").x

    t = np.linspace(-1, 1, 50)
    return jax.vmap(fit, (None, 0)), (t, 1 + 2 * t + normal64(32, 50))


@program("tutorials", x64=True)
def optimistix_implicit_root():
    """Gradient through the equilibrium of a 24-unit recurrent layer, by the implicit function theorem."""
    import optimistix as optx

    def loss(weights, x):
        def imbalance(z, weights):
            return jnp.tanh(weights @ z + x) - z

        return jnp.sum(optx.root_find(imbalance, optx.Newton(1e-10, 1e-10), jnp.zeros_like(x), weights).value ** 2)

    return jax.value_and_grad(loss), (0.1 * normal64(24, 24), normal64(24, seed=1))


@program("tutorials", x64=True)
def lineax_gmres():
    """A Newton step for a convection equation by GMRES, whose Jacobian is never formed."""
    import lineax as lx

    def residual(u, source):
        return 3 * u - jnp.roll(u, 1) - jnp.roll(u, -1) + 0.3 * u * (u - jnp.roll(u, 1)) - source

    def fn(u, source):
        jacobian = lx.JacobianLinearOperator(residual, u, source)
        return u - lx.linear_solve(jacobian, residual(u, source), lx.GMRES(1e-9, 1e-9)).value

    return fn, (np.sin(np.linspace(0, 6, 500)), normal64(500))


@program("tutorials")
def sparse_pagerank():
    """Power iteration on a sparse graph of 2000 pages and 16,000 links, whose duplicates are first merged."""
    from jax.experimental import sparse

    def fn(weights, links):
        graph = sparse.BCOO((weights, links), shape=(2000, 2000)).sum_duplicates(nse=len(weights))
        outflow = graph.sum(0).todense() + 1e-6
        return jax.lax.fori_loop(0, 30, lambda _, rank: 0.15 + 0.85 * (graph @ (rank / outflow)), jnp.ones(2000))

    return fn, (uniform(16000), integers(16000, 2, below=2000))


@program("tutorials")
def ott_sinkhorn_grad():
    """Gradient of the entropic transport cost between two clouds of points."""
    from ott.geometry.pointcloud import PointCloud
    from ott.solvers import linear

    def cost(x, y):
        return linear.solve(PointCloud(x, y, epsilon=0.3)).reg_ot_cost

    return jax.value_and_grad(cost), (normal(150, 3), 1 + normal(200, 3, seed=1))

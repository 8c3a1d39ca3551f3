"""Programs after the tutorials of JAX's libraries, chosen to differ in primitives and control flow.

They have the form of those in `ecosystem.py`: each builder imports its own library and returns `(fn, args)`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from registry import integers, normal, program, uniform

SEED = np.array(11, np.uint32)


def _normal64(*shape, seed=0):
    return normal(*shape, seed=seed, dtype=np.float64)


# Differential equations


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

    return jax.vmap(solve), (_normal64(256, 2), np.linspace(0.2, 3, 256))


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


# Optimisers and solvers


def _logistic_loss(w, data):
    x, y = data
    return jnp.mean(jax.nn.softplus(-y * (x @ w))) + 0.05 * w @ w


def _logistic_problem():
    x = _normal64(200, 20)
    return np.zeros(20), (x, np.sign(x @ _normal64(20, seed=1) + _normal64(200, seed=2)))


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
    return jax.vmap(fit, (None, 0)), (t, 1 + 2 * t + _normal64(32, 50))


@program("tutorials", x64=True)
def optimistix_implicit_root():
    """Gradient through the equilibrium of a 24-unit recurrent layer, by the implicit function theorem."""
    import optimistix as optx

    def loss(weights, x):
        def imbalance(z, weights):
            return jnp.tanh(weights @ z + x) - z

        return jnp.sum(optx.root_find(imbalance, optx.Newton(1e-10, 1e-10), jnp.zeros_like(x), weights).value ** 2)

    return jax.value_and_grad(loss), (0.1 * _normal64(24, 24), _normal64(24, seed=1))


@program("tutorials", x64=True)
def lineax_gmres():
    """A Newton step for a convection equation by GMRES, whose Jacobian is never formed."""
    import lineax as lx

    def residual(u, source):
        return 3 * u - jnp.roll(u, 1) - jnp.roll(u, -1) + 0.3 * u * (u - jnp.roll(u, 1)) - source

    def fn(u, source):
        jacobian = lx.JacobianLinearOperator(residual, u, source)
        return u - lx.linear_solve(jacobian, residual(u, source), lx.GMRES(1e-9, 1e-9)).value

    return fn, (np.sin(np.linspace(0, 6, 500)), _normal64(500))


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


# Neural networks


@program("tutorials")
def flax_transformer_grad():
    """Loss and gradient of a causal transformer block with dropout, on 8 sequences of 32 tokens."""
    import flax.linen as nn
    import optax

    class Block(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            embed, drop = nn.Embed(100, 64), nn.Dropout(0.1, deterministic=False)
            attend = nn.MultiHeadAttention(4, use_bias=False, dropout_rate=0.1, deterministic=False)
            x = embed(tokens)
            x += drop(attend(nn.LayerNorm()(x), mask=nn.make_causal_mask(tokens)))
            x += drop(nn.Dense(64)(nn.gelu(nn.Dense(128)(nn.RMSNorm()(x)))))
            return embed.attend(x)

    def loss(params, seed, tokens):
        logits = Block().apply(params, tokens[:, :-1], rngs={"dropout": jax.random.key(seed)})
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    tokens = integers(8, 33, below=100)
    params = Block().init(jax.random.key(0), tokens[:, :-1])
    return jax.value_and_grad(loss), (jax.tree.map(np.asarray, params), SEED, tokens)


@program("tutorials")
def equinox_lstm_ctc_grad():
    """Gradient of an LSTM under the CTC loss: a scan over time that feeds another over alignments."""
    import equinox as eqx
    import optax

    def loss(model, frames, labels):
        cell, head = model

        def step(state, frame):
            state = cell(frame, state)
            return state, head(state[0])

        logits = jax.vmap(lambda sequence: jax.lax.scan(step, (jnp.zeros(32), jnp.zeros(32)), sequence)[1])(frames)
        return optax.ctc_loss(logits, jnp.zeros(logits.shape[:2]), labels, jnp.zeros(labels.shape)).mean()

    model = eqx.nn.LSTMCell(13, 32, key=jax.random.key(0)), eqx.nn.Linear(32, 12, key=jax.random.key(1))
    return jax.value_and_grad(loss), (jax.tree.map(np.asarray, model), normal(8, 50, 13), 1 + integers(8, 10, below=11))


# Inference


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

    x, counts = 0.3 * _normal64(1000, 6), integers(1000, below=6)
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

    return fn, (SEED, _normal64(500, 3))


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
    return fn, (np.array([5.0, 1.0, 0.7]), t, np.sin(6 * t) + 0.2 * _normal64(200), np.linspace(0, 12, 100))


# Physics, signals and geometry


@program("tutorials", x64=True)
def mjx_contacts():
    """Ten MuJoCo steps of a ball and a box that slide on a floor: collisions and a constraint solver."""
    import mujoco
    from mujoco import mjx

    host_model = mujoco.MjModel.from_xml_string("""<mujoco><worldbody><geom type="plane" size="2 2 0.1"/>
      <body pos="0 0 0.099"><freejoint/><geom type="sphere" size="0.1"/></body>
      <body pos="0.199 0.02 0.099"><freejoint/><geom type="box" size="0.1 0.12 0.1"/></body>
      </worldbody></mujoco>""")
    model = mjx.put_model(host_model)

    def fn(qpos, qvel):
        data = mjx.make_data(model).replace(qpos=qpos, qvel=qvel)
        data = jax.lax.fori_loop(0, 10, lambda _, data: mjx.step(model, data), data)
        return data.qpos, data.qvel

    return fn, (host_model.qpos0, 0.1 * _normal64(host_model.nv))


@program("tutorials")
def scipy_signal():
    """Smooth a recording, estimate its spectrum, and gate its noise between an STFT and the inverse."""
    from jax.scipy import signal

    def fn(x, taps):
        x = signal.convolve(signal.detrend(x), taps, "same")
        spectra = signal.stft(x, nperseg=200)[2]
        gain = jax.nn.sigmoid(jnp.abs(spectra) / jnp.median(jnp.abs(spectra)) - 2)
        return signal.welch(x, nperseg=256)[1], signal.istft(gain * spectra, nperseg=200)[1]

    return fn, (normal(8000), np.hanning(31).astype(np.float32))


@program("tutorials", x64=True)
def expm_pulse_grad():
    """Gradient of a quantum gate's fidelity by 20 pulse heights: complex 4x4 matrix exponentials."""

    def fidelity(heights, drift, drive):
        def step(unitary, height):
            return jax.scipy.linalg.expm(-0.3j * (drift + height * drive)) @ unitary, None

        return jnp.abs(jnp.trace(jax.lax.scan(step, jnp.eye(4, dtype=complex), heights)[0])) ** 2

    drift, drive = _normal64(2, 4, 4) + 1j * _normal64(2, 4, 4, seed=1)
    return jax.value_and_grad(fidelity), (_normal64(20, seed=2), drift + drift.T.conj(), drive + drive.T.conj())


@program("tutorials")
def rotation_resample():
    """Interpolate between orientations, and resample a 24x24x24 volume in each of eight."""
    from jax.scipy.spatial.transform import Rotation, Slerp

    def fn(angles, volume):
        turns = Slerp.init(jnp.arange(4.0), Rotation.from_euler("zyx", angles))(jnp.linspace(0, 3, 8))
        points = jnp.einsum("tij,jxyz->itxyz", turns.as_matrix(), jnp.indices(volume.shape) - 11.5) + 11.5
        return turns.as_rotvec(), jax.scipy.ndimage.map_coordinates(volume, list(points), 1, "mirror")

    return fn, (0.5 * normal(4, 3), normal(24, 24, 24))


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
def hartree_fock_grad():
    """Gradient of a mean-field energy through ten rounds of diagonalising a 12x12 matrix."""

    def energy(hopping, repulsion):
        def refine(density, _):
            fock = hopping + hopping.T + jnp.diag(repulsion @ jnp.diag(density))
            filled = jnp.linalg.eigh(fock)[1][:, :6]
            return (density + filled @ filled.T) / 2, jnp.vdot(density, fock)

        return jax.lax.scan(refine, jnp.eye(12) / 2, length=10)[1][-1]

    return jax.value_and_grad(energy, (0, 1)), (_normal64(12, 12), uniform(12, 12, dtype=np.float64))


@program("tutorials")
def qubit_circuit_grad():
    """Gradient of an expectation through three layers of gates on ten qubits: a state of rank 10."""

    def apply(gate, state, *wires):
        count = len(wires)
        moved = jnp.tensordot(gate.reshape((2, 2) * count), state, (tuple(range(count, 2 * count)), wires))
        return jnp.moveaxis(moved, range(count), wires)

    def expectation(angles):
        def layer(state, row):
            for wire, angle in enumerate(row):
                state = apply(jnp.cos(angle) * np.eye(2) - 1j * jnp.sin(angle) * np.eye(2)[::-1], state, wire)
            for wire in range(9):
                state = apply(np.eye(4)[[0, 1, 3, 2]], state, wire, wire + 1)
            return state, None

        state, _ = jax.lax.scan(layer, jnp.zeros((2,) * 10, jnp.complex64).at[(0,) * 10].set(1), angles)
        return jnp.sum(jnp.abs(state[..., 0]) ** 2)

    return jax.value_and_grad(expectation), (0.3 * normal(3, 10),)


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

    return fn, (0.9 * np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4), _normal64(256, 2))


@program("tutorials")
def pinn_residual_grad():
    """Gradient of a network's residual in Burgers' equation: third derivatives at 256 points."""

    def field(layers, point):
        for w, b in layers[:-1]:
            point = jnp.tanh(point @ w + b)
        return point @ layers[-1]

    def loss(layers, points):
        def residual(point):
            u, (u_t, u_x) = jax.value_and_grad(field, 1)(layers, point)
            return u_t + u * u_x - 0.01 * jax.hessian(field, 1)(layers, point)[1, 1]

        return jnp.mean(jax.vmap(residual)(points) ** 2)

    hidden = [(0.3 * normal(n, 20, seed=i), normal(20, seed=i)) for i, n in enumerate((2, 20, 20))]
    return jax.value_and_grad(loss), ([*hidden, normal(20)], uniform(256, 2))


@program("tutorials")
def flax_unet_grad():
    """Gradient of a small U-Net: strided, grouped, dilated and transposed convolutions, norms and resizing."""
    import flax.linen as nn

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            skip = nn.silu(nn.GroupNorm(4)(nn.Conv(16, (3, 3), padding="CIRCULAR")(x)))
            low = nn.elu(nn.BatchNorm(False)(nn.Conv(32, (3, 3), 2, use_bias=False)(skip)))
            low = nn.Conv(32, (3, 3), kernel_dilation=2, feature_group_count=4)(low)
            ups = nn.ConvTranspose(16, (4, 4), (2, 2))(low), jax.image.resize(low, (*x.shape[:3], 32), "linear")
            return nn.Conv(3, (1, 1))(jnp.concatenate([skip, *ups], -1))

    def loss(variables, x):
        y, statistics = Net().apply(variables, x, mutable="batch_stats")
        return jnp.mean((y - x) ** 2), statistics

    x = normal(4, 24, 24, 3)
    return jax.value_and_grad(loss, has_aux=True), (jax.tree.map(np.asarray, Net().init(jax.random.key(0), x)), x)


@program("tutorials")
def beam_search():
    """Decode 24 tokens with 8 beams from a recurrent model: top-k, and gathers of the whole state."""

    def fn(embeddings, recurrence):
        def step(t, beams):
            scores, states, tokens = beams
            totals = scores[:, None] + jax.nn.log_softmax(states @ embeddings.T)
            scores, best = jax.lax.top_k(totals.ravel(), 8)
            parents, words = jnp.divmod(best, len(embeddings))
            states = jnp.tanh(states[parents] @ recurrence + embeddings[words])
            return scores, states, tokens[parents].at[:, t].set(words)

        return jax.lax.fori_loop(0, 24, step, (-jnp.arange(8.0), embeddings[:8], jnp.zeros((8, 24), int)))

    return fn, (0.3 * normal(500, 48), 0.1 * normal(48, 48, seed=1))


@program("tutorials")
def gridworld_q_learning():
    """Sixteen agents learn for 500 steps: `switch`, `cond` and one-element updates of a table, under `vmap`."""
    moves = [
        lambda cell, move=move: jnp.clip(cell + np.array(move), 0, 5) for move in ((0, 1), (1, 0), (0, -1), (-1, 0))
    ]

    def learn(key, rewards):
        def step(carry, key):
            q, cell = carry
            explore, choose, restart = jax.random.split(key, 3)
            action = jnp.where(jax.random.bernoulli(explore, 0.3), jax.random.choice(choose, 4), q[*cell].argmax())
            after = jax.lax.switch(action, moves, cell)
            q = q.at[*cell, action].add(0.5 * (rewards[*after] + 0.5 * q[*after].max() - q[*cell, action]))
            after = jax.lax.cond((after == 5).all(), lambda: jax.random.randint(restart, (2,), 0, 5), lambda: after)
            return (q, after), action

        return jax.lax.scan(step, (jnp.zeros((6, 6, 4)), jnp.zeros(2, int)), jax.random.split(key, 500))

    def fn(seed, rewards):
        return jax.vmap(learn, (0, None))(jax.random.split(jax.random.key(seed), 16), rewards)

    return fn, (SEED, normal(6, 6))


@program("tutorials", x64=True)
def finite_element_grad():
    """Assemble a Poisson problem on 2048 triangles, solve it by CG, and differentiate by each conductivity."""
    nodes = np.arange(33 * 33).reshape(33, 33)
    a, b, c, d = (corner.ravel() for corner in (nodes[:-1, :-1], nodes[1:, :-1], nodes[:-1, 1:], nodes[1:, 1:]))
    triangles = np.concatenate([np.stack([a, b, c], 1), np.stack([d, c, b], 1)])

    def stiffness(corners):
        edges = corners[1:] - corners[0]
        slopes = jnp.linalg.solve(edges, np.array([[-1.0, 1, 0], [-1, 0, 1]]))
        return jnp.abs(jnp.linalg.det(edges)) / 2 * slopes.T @ slopes

    def compliance(conductivity, points, load):
        blocks = conductivity[:, None, None] * jax.vmap(stiffness)(points[triangles])

        def apply(u):
            return (0.1 * u).at[triangles].add(jnp.einsum("eij,ej->ei", blocks, u[triangles]))

        return load @ jax.scipy.sparse.linalg.cg(apply, load, tol=1e-10)[0]

    points = np.indices((33, 33)).reshape(2, -1).T + 0.1 * _normal64(33 * 33, 2)
    return jax.value_and_grad(compliance), (uniform(2048, lo=1, hi=2, dtype=np.float64), points, _normal64(33 * 33))


@program("tutorials")
def neighbour_list_dynamics():
    """Twenty Verlet steps of 216 soft spheres in a periodic box, over a padded list of close pairs."""

    def fn(x, v):
        def squared_distance(a, b):
            return jnp.sum((jnp.mod(a - b + 3, 6) - 3) ** 2, -1)

        i, j = jnp.nonzero(jnp.triu(squared_distance(x[:, None], x) < 2.5, 1), size=2500)

        def energy(x):
            return jnp.sum(jnp.maximum(1.2 - jnp.sqrt(jnp.where(i < j, squared_distance(x[i], x[j]), 4)), 0) ** 2.5)

        def step(_, state):
            x, v = state
            v -= 0.02 * jax.grad(energy)(x)
            return x + 0.02 * v, v

        return jax.lax.fori_loop(0, 20, step, (x, v))

    lattice = np.indices((6, 6, 6), np.float32).reshape(3, -1).T
    return fn, (lattice + 0.05 * normal(216, 3), 0.2 * normal(216, 3, seed=1))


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

    weights = 0.3 * _normal64(32, 8), 0.2 * _normal64(8, 3, 32, seed=1)
    return jax.value_and_grad(loss), (weights, np.linspace(0, 2, 20), 0.2 * _normal64(16, 20, 3).cumsum(1))

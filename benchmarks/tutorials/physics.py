"""Physics, signals and geometry."""

import jax
import jax.numpy as jnp
import numpy as np
from registry import normal, program, uniform

from .inputs import normal64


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

    return fn, (host_model.qpos0, 0.1 * normal64(host_model.nv))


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

    drift, drive = normal64(2, 4, 4) + 1j * normal64(2, 4, 4, seed=1)
    return jax.value_and_grad(fidelity), (normal64(20, seed=2), drift + drift.T.conj(), drive + drive.T.conj())


@program("tutorials")
def rotation_resample():
    """Interpolate between orientations, and resample a 24x24x24 volume in each of eight."""
    from jax.scipy.spatial.transform import Rotation, Slerp

    def fn(angles, volume):
        turns = Slerp.init(jnp.arange(4.0), Rotation.from_euler("zyx", angles))(jnp.linspace(0, 3, 8))
        points = jnp.einsum("tij,jxyz->itxyz", turns.as_matrix(), jnp.indices(volume.shape) - 11.5) + 11.5
        return turns.as_rotvec(), jax.scipy.ndimage.map_coordinates(volume, list(points), 1, "mirror")

    return fn, (0.5 * normal(4, 3), normal(24, 24, 24))


@program("tutorials", x64=True)
def hartree_fock_grad():
    """Gradient of a mean-field energy through ten rounds of diagonalising a 12x12 matrix."""

    def energy(hopping, repulsion):
        def refine(density, _):
            fock = hopping + hopping.T + jnp.diag(repulsion @ jnp.diag(density))
            filled = jnp.linalg.eigh(fock)[1][:, :6]
            return (density + filled @ filled.T) / 2, jnp.vdot(density, fock)

        return jax.lax.scan(refine, jnp.eye(12) / 2, length=10)[1][-1]

    return jax.value_and_grad(energy, (0, 1)), (normal64(12, 12), uniform(12, 12, dtype=np.float64))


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

    points = np.indices((33, 33)).reshape(2, -1).T + 0.1 * normal64(33 * 33, 2)
    return jax.value_and_grad(compliance), (uniform(2048, lo=1, hi=2, dtype=np.float64), points, normal64(33 * 33))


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

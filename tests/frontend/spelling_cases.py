"""Programs that between them use every primitive whose spelling the front end changes, and a way to compare them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsimp.concrete import Jaxpr, Var

VECTOR = np.array([0.5, -1.0, 2.0, 4.0], np.float32)
MATRIX = np.array([[4, 1, 0, 2], [1, 5, 1, 0], [0, 1, 6, 1], [2, 0, 1, 7]], np.float32)
INDICES = np.array([2, 0], np.int32)


@jax.custom_vjp
def reversed_gradient(x):
    return x * 2


reversed_gradient.defvjp(lambda x: (x * 2, None), lambda _, cotangent: (-cotangent,))


def control(x):
    def step(carry, row):
        total, unchanged = carry
        return (total + row * x[0], unchanged), (row, total, x[1])

    def loss(x):
        return lax.scan(lambda c, row: (jnp.sin(c * row), c), x[0], x)[1].sum()

    return (
        lax.scan(step, (x[0], x), x, reverse=True, unroll=2),
        lax.scan(lambda c, _: (c + 1, None), 0, None, length=3),
        jax.value_and_grad(loss)(x),
        jax.hessian(jax.checkpoint(loss))(x),
        jax.vmap(lambda limit: lax.while_loop(lambda v: v < limit, lambda v: v + 1, 0.0))(x),
        lax.switch(x[2].astype(int), [jnp.sin, jnp.cos, jnp.tanh], x),
        lax.platform_dependent(x, cuda=jnp.sin, cpu=jnp.cos, default=jnp.exp),
    )


def calls(x):
    twice = jax.jit(lambda v: v * 2)
    return twice(twice(x)), jax.nn.relu(x), reversed_gradient(x), jax.checkpoint(jnp.exp)(x), jax.device_put(x)


def indexing(m, i):
    return (
        m[i],
        m.at[i].get(mode="fill", fill_value=-1.5),
        m.at[i, 1].add(1.0),
        m.at[i].set(0.0),
        m.at[i].apply(jnp.sin),
        lax.dynamic_slice(m, i, (1, 2)),
        jnp.pad(m, 1).reshape(-1)[::3],
        jnp.split(m, 2),
        jnp.broadcast_to(m[0, 0], (2, 0)),
    )


def algebra(m, x):
    image = m[None, None]
    return (
        jnp.dot(m, x, precision="highest"),
        lax.dot(m.astype(jnp.bfloat16), m.astype(jnp.bfloat16), preferred_element_type=jnp.float32),
        lax.conv(image, image[..., :2, :2], (1, 1), "SAME"),
        jnp.linalg.solve(m, x),
        jnp.linalg.svd(m, compute_uv=False),
        jnp.fft.irfft(jnp.conj(jnp.fft.rfft(x) * (1 + 2j))),
        lax.ragged_dot(m, jnp.stack([m, -m]), jnp.array([1, 3])),
        jnp.round(x),
        lax.top_k(m, 2),
        m.max(0),
        lax.reduce(m, 1.0, lambda a, b: a * b + 0.0, (0,)),
        jax.grad(lambda m: lax.reduce_window(m, -np.inf, lax.max, (2, 2), (2, 2), "VALID").sum())(m),
        jnp.where(x > 0, np.nan, -np.inf),
    )


def random(seed):
    first, second = jax.random.split(jax.random.key(seed))
    return jax.random.uniform(first, (3,)), jax.random.key_data(jax.random.fold_in(second, 3))


def refs(m, i):
    ref = jax.new_ref(m)
    ref[1] = ref[0]
    old = jax.ref.swap(ref, (i[0], slice(1, None)), m[0, :3])
    jax.ref.addupdate(ref, (i, 0), m[0, :2])
    return old, ref[jax.ds(i[1], 3), 2], ref[...], jax.freeze(ref)


CASES = {
    function.__name__: (function, args)
    for function, *args in [
        (control, VECTOR),
        (calls, VECTOR),
        (indexing, MATRIX, INDICES),
        (algebra, MATRIX, VECTOR),
        (random, np.int32(7)),
        (refs, MATRIX, INDICES),
    ]
}


def structure(value):
    """Equal for two jaxprs that differ only in names, source lines and which bodies are shared."""
    if isinstance(value, tuple):
        return tuple(map(structure, value))
    if not isinstance(value, Jaxpr):
        return value
    numbers = {}

    def atoms(items):
        return [
            (numbers.setdefault(x, len(numbers)) if isinstance(x, Var) else x.value.tobytes(), x.type) for x in items
        ]

    inputs = atoms(value.constvars), atoms(value.invars), value.consts and [x.tobytes() for x in value.consts]
    eqns = [
        (eqn.primitive, {key: structure(x) for key, x in eqn.params.items()}, atoms(eqn.invars), atoms(eqn.outvars))
        for eqn in value.eqns
    ]
    return inputs, eqns, atoms(value.outvars)


def equations(jaxpr):
    for eqn in jaxpr.eqns:
        yield eqn
        for body in eqn.bodies():
            yield from equations(body)


def primitives(jaxpr):
    return {eqn.primitive for eqn in equations(jaxpr)}

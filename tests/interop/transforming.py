"""Puts a function behind `jaxsimp_call`, and checks that it stays there when it is transformed."""

import jax
import jax.numpy as jnp
import numpy as np
from harness import assert_close
from jax import lax

from jaxsimp.interop.primitive import call_p

X = np.array([0.3, -0.7, 1.1], np.float32)
ROWS = np.stack([X, 2 * X[::-1]])
TABLE = np.array([2.0, 3.0, 5.0], np.float32)

# What JAX's transformations put round a call: seeds, bases, sums of cotangents, and moved axes.
GLUE = {"add", "add_any", "broadcast_in_dim", "convert_element_type", "eq", "iota", "reshape", "split", "transpose"}


@jax.custom_jvp
def softplus(x):
    return jnp.log1p(jnp.exp(x))


softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


@jax.custom_vjp
def cube(x):
    return x**3


cube.defvjp(lambda x: (cube(x), x), lambda x, cotangent: (3 * x**2 * cotangent,))


def looping(x):
    def step(carry, element):
        return lax.cond(element > 0, lambda: softplus(carry * element), lambda: jnp.sin(carry) + element), carry

    last, history = lax.scan(step, x[0], x)
    return last + (history * TABLE).sum()


def ours(function):
    """Traces once for each signature, and binds the primitive."""
    jitted = jax.jit(function)

    def call(*args):
        traced = jitted.trace(*args)
        return traced.out_tree.unflatten(call_p.bind(*jax.tree.leaves(args), jaxpr=traced.jaxpr))

    return call


def primitives_outside(jaxpr):
    """The names of the primitives that JAX would run itself, and of our call."""
    for eqn in jaxpr.eqns:
        yield eqn.primitive.name
        if eqn.primitive is not call_p:
            for inner in jax.extend.core.jaxprs_in_params(eqn.params):
                yield from primitives_outside(inner)


def assert_same(got, want):
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for ours_, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(want)):
        if theirs.dtype == jax.dtypes.float0:
            assert (ours_.dtype, ours_.shape) == (theirs.dtype, theirs.shape)
        else:
            assert_close(ours_, theirs)


def assert_transforms(transform, function, *args, stand_in=None, also=()):
    """`transform(function)` is the same through our call, and leaves JAX only glue and the primitives in `also`."""
    transformed = transform(stand_in or ours(function))
    jaxpr = jax.make_jaxpr(transformed)(*args).jaxpr
    jax.extend.core.check_jaxpr(jaxpr)
    left = set(primitives_outside(jaxpr)) - GLUE - set(also)
    assert left == {"jaxsimp_call"}, left
    assert_same(transformed(*args), jax.jit(transform(function))(*args))

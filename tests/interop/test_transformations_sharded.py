"""Transformations inside a `shard_map` over two devices, which needs a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from harness import compile_function
from jax import lax
from transforming import TABLE, X, assert_same, ours


def layer(x, shared):
    return jax.nn.relu(x) * jnp.sin(shared) + jnp.arange(3)


def recurrent(x, shared):
    """Its gradient has a collective inside the loop."""
    return lax.scan(lambda carry, _: (jnp.tanh(carry * shared), None), x, length=2)[0]


def normalised(x, shared):
    return jnp.exp(x * shared) / lax.psum(jnp.exp(x).sum(), "i") + lax.axis_index("i")


def gradient(function):
    mesh = jax.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))

    @jax.shard_map(mesh=mesh, in_specs=(jax.P("i"), jax.P()), out_specs=jax.P())
    def total(x, shared):
        return lax.psum((jax.checkpoint(function)(x, shared) * function(x, shared)).sum(), "i")

    return jax.jit(jax.value_and_grad(total, (0, 1)))


def check_gradients():
    args = np.concatenate([X, -X]), TABLE
    cases = [(function, ours(function)) for function in (layer, recurrent, normalised)]
    for function, stand_in in [*cases, (layer, compile_function(layer, X, X))]:
        lowered = gradient(stand_in).lower(*args)
        assert [name for name in ("sine", "tanh", "exponential") if f"stablehlo.{name}" in lowered.as_text()] == []
        assert_same(lowered.compile()(*args), gradient(function)(*args))


def test_gradients_of_shared_parameters_and_collectives():
    tests = Path(__file__).parent.parent
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "PYTHONPATH": f"{tests}{os.pathsep}{tests.parent}"}
    subprocess.run([sys.executable, __file__], env=environment, check=True)


if __name__ == "__main__":
    check_gradients()

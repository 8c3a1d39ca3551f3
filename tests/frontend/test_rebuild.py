from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from spelling_cases import CASES, VECTOR, calls

from jaxsimp.errors import Error, UnsupportedError
from jaxsimp.frontend import read
from jaxsimp.interop.rebuild import rebuild_function, rebuild_jaxpr

PRINTED = Path(__file__).parent.parent / "printed"
SAMPLES = sorted(path for path in PRINTED.glob("*/*.jaxpr") if path.stem != "long_chain")  # XLA is slow on that one.


@pytest.mark.parametrize("name", CASES)
def test_a_rebuilt_function_gives_the_same_results(name):
    function, args = CASES[name]
    traced = jax.jit(function).trace(*args)
    expected = jax.tree.leaves(traced.lower().compile()(*args))
    for got, want in zip(jax.jit(rebuild_function(read(traced)))(*args), expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_printed_text_means_what_its_release_computed(path):
    with np.load(path.with_name("values.npz")) as values:
        args, consts, expected = (
            [values[key] for key in values if key.startswith(f"{path.stem}/{kind}")] for kind in ("arg", "const", "out")
        )
    jaxpr = read(path, consts, threefry_partitionable=int(path.parent.name.split(".")[1]) >= 5)
    for got, want in zip(jax.jit(rebuild_function(jaxpr))(*args), expected, strict=True):
        np.testing.assert_allclose(1 * np.asarray(got), 1 * want, rtol=1e-4, atol=1e-5, strict=True)


def test_custom_derivatives_survive_unless_printed():
    def loss(x):
        return sum(part.sum() for part in calls(x))

    closed = jax.make_jaxpr(loss)(VECTOR)
    rebuilt, printed = (rebuild_function(read(source)) for source in (closed, str(closed)))
    np.testing.assert_allclose(jax.grad(lambda x: rebuilt(x)[0])(VECTOR), jax.grad(loss)(VECTOR), rtol=1e-6)
    with pytest.raises(Error, match=r"custom derivative .* was lost"):
        jax.grad(lambda x: printed(x)[0])(VECTOR)


def test_callbacks_run_again():
    seen = []

    def function(x):
        jax.debug.callback(lambda value: seen.append(float(value)), x[2], ordered=True)
        return jax.experimental.io_callback(np.negative, x, jax.pure_callback(np.square, x, x))

    [result] = jax.jit(rebuild_function(read(jax.make_jaxpr(function)(VECTOR))))(VECTOR)
    jax.effects_barrier()
    np.testing.assert_array_equal(result, -(VECTOR**2))
    assert seen == [2.0]


def test_the_old_random_stream_is_kept():
    function, args = CASES["random"]
    with jax.threefry_partitionable(False):
        closed, expected = jax.make_jaxpr(function)(*args), function(*args)
    np.testing.assert_array_equal(jax.jit(rebuild_function(read(closed)))(*args)[0], expected[0])


def test_wide_types_are_kept_outside_x64():
    closed = rebuild_jaxpr(read("{ lambda ; a:f64[2]. let b:f64[2] = sin a in (b,) }"))
    assert [aval.dtype for aval in closed.out_avals] == [jnp.float64]


def test_what_is_missing_is_named():
    with pytest.raises(Error, match=r"lacks the values of its constants \(a:f32\[2\]\)"):
        rebuild_function(read("{ lambda a:f32[2]; . let in (a,) }"))
    with pytest.raises(UnsupportedError, match=r"sine at <text>:1: .* no such primitive"):
        rebuild_jaxpr(read("{ lambda ; a:f32[]. let b:f32[] = sine a in (b,) }"))

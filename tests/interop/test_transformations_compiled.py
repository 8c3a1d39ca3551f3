"""A `Compiled` that is given tracers: the jaxpr is rebuilt from plain data, and transformed."""

import gc
import pickle
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import compile_function
from jax import lax
from jax.test_util import check_grads
from transforming import ROWS, X, assert_same, assert_transforms, cube, looping, ours

import jaxsimp
from jaxsimp.interop.primitive import compiled_for


def from_text(function, *args):
    closed = jax.make_jaxpr(function)(*args)
    return jaxsimp.compile(str(closed), closed.consts)


def vmap_of_grad(function):
    return jax.vmap(jax.grad(function))


def test_tracers_reach_the_same_code():
    compiled = compile_function(looping, X)
    [call] = jax.make_jaxpr(compiled)(X).eqns
    assert compiled_for(call.params["jaxpr"]) is compiled
    assert_transforms(vmap_of_grad, looping, ROWS, stand_in=compiled)


def test_check_grads_to_second_order():
    with jax.enable_x64(True):
        x = np.float64(X)
        check_grads(compile_function(looping, x), (x,), order=2, modes=("fwd", "rev"))
        check_grads(compile_function(cube, x), (x,), order=2, modes=("rev",))


def test_text_is_differentiable():
    def function(x):
        fractions = jnp.ldexp(x, 3) + jnp.frexp(x)[0]
        return lax.scan(lambda carry, element: (jnp.sin(carry * element), None), x[0], fractions)[0]

    if "custom_jvp" in str(jax.make_jaxpr(function)(X)):  # In jax 0.10, frexp has a custom rule.
        function = lambda x: jnp.sin(jnp.cumsum(x)).prod()  # noqa: E731
    assert_transforms(vmap_of_grad, function, ROWS, stand_in=from_text(function, X))


def square_root(x):
    """The solver has no derivative of its own."""
    solve = lambda _, guess: lax.stop_gradient(jnp.sqrt(x))  # noqa: E731
    return lax.custom_root(lambda y: y * y - x, x, solve, lambda g, y: y / g(jnp.ones_like(y)))


def linear(x):
    return jax.custom_derivatives.linear_call(lambda _, x: 2 * x, lambda _, cotangent: 3 * cotangent, (), x)


@pytest.mark.parametrize("function", [cube, jax.nn.relu, square_root, linear])
def test_a_custom_rule_is_kept_or_said_to_be_lost(function):
    x = np.float32(2)
    compiled = compile_function(lambda x: function(x), x)  # JAX records only the lines inside what it traces.
    assert_transforms(jax.grad, function, x, stand_in=compiled)
    for without_rule in (from_text(function, x), pickle.loads(pickle.dumps(compiled))):
        assert_same(jax.jit(without_rule)(x), function(x))
        with pytest.raises(jaxsimp.Error, match=r"custom derivative of the call at \S+:\d+ was lost"):
            jax.grad(without_rule)(x)


def test_a_custom_batching_rule_is_kept_or_said_to_be_lost():
    function = jax.custom_batching.custom_vmap(lambda x: 2 * x)
    function.def_vmap(lambda size, is_batched, x: (3 * x, True))
    assert_same(jax.vmap(compile_function(function, X))(ROWS), 3 * ROWS)
    with pytest.raises(jaxsimp.Error, match=r"custom batching rule .* was lost"):
        jax.vmap(from_text(function, X))(ROWS)


@pytest.mark.parametrize(
    "args", [(X,), (X, X, X), (ROWS, 1), (np.int32(X), 1), (X, 1.5), (X, np.float32(1)), (X, jax.random.key(0))]
)
def test_wrong_arguments_get_the_same_message(args):
    compiled = compile_function(lambda x, index: x[index], X, 1)
    with pytest.raises(TypeError) as concrete:
        compiled(*args)
    with pytest.raises(TypeError) as traced:
        jax.make_jaxpr(compiled)(*args)
    assert str(traced.value) in str(concrete.value)


def test_arguments_are_converted_as_in_a_concrete_call():
    def function(x, scale, key):
        return x * scale + jax.random.uniform(key), jax.random.fold_in(key, 1)

    key = jax.random.key(0)
    compiled = compile_function(function, X, 1.0, key)
    expected = function(X, 2.0, key)
    assert_same(jax.jit(compiled)(X, 2, jax.random.key_data(key)), expected)
    assert_same(jax.jit(lambda scale: compiled(np.float64(X), scale, key))(2.0), expected)


def test_refs_are_passed_and_captured():
    count = jax.new_ref(jnp.zeros(()))

    def add(total, x):
        total[...] += x
        count[...] += 1

    total = jax.new_ref(jnp.ones(3))
    compiled = compile_function(add, total, X)
    assert jax.jit(lambda x: compiled(total, x))(X) == ()
    assert_same((total[...], count[...]), (1 + X, np.float32(1)))
    with pytest.raises(TypeError, match=r"argument 0 is .*, but the program takes Ref\{f32\[3\]\}"):
        jax.jit(compiled)(X, X)


def test_a_narrow_program_under_x64():
    compiled, expected = compile_function(looping, X), jax.grad(looping)(X)
    with jax.enable_x64(True):
        gradient = jax.grad(compiled)(np.float64(X))
    assert gradient.dtype == np.float64
    assert_same(np.float32(gradient), expected)


def test_a_wide_program_needs_x64():
    with jax.enable_x64(True):
        compiled = compile_function(lambda x: jnp.float32(jnp.sin(jnp.float64(x))).sum(), X)
    with pytest.raises(jaxsimp.Error, match="only with jax_enable_x64 on"):
        jax.grad(compiled)(X)


def test_a_transformed_program_is_freed():
    compiled = compile_function(lambda x: jnp.sin(x).sum(), X)
    vmap_of_grad(compiled)(ROWS)
    alive = weakref.ref(compiled), weakref.ref(jax.make_jaxpr(compiled)(X).eqns[0].params["jaxpr"])
    del compiled
    for _ in range(4):
        gc.collect()
    assert [reference() for reference in alive] == [None, None]


@pytest.mark.parametrize("wrap", [ours, lambda function: compile_function(function, X)])
def test_equinox_keeps_its_own_rules(wrap):
    equinox = pytest.importorskip("equinox")

    def function(x):
        x = equinox.error_if(x, x[0] > 9, "too large")
        step = lambda y: y + jnp.abs(jnp.sin(y * x))  # noqa: E731
        return equinox.internal.while_loop(lambda y: y.sum() < 2, step, x, max_steps=4, kind="checkpointed").sum()

    assert_transforms(vmap_of_grad, function, ROWS, stand_in=wrap(function))


def test_diffrax():
    diffrax = pytest.importorskip("diffrax")

    def decayed(rates):
        term = diffrax.ODETerm(lambda t, y, args: -args * y)
        return diffrax.diffeqsolve(term, diffrax.Euler(), 0, 1, 0.25, jnp.ones(3), rates, max_steps=4).ys.sum()

    assert_transforms(jax.grad, decayed, X)

"""JAX prints `_` inside a `jit` for the results that its caller does not use."""

import jax
import jax.numpy as jnp
import pytest

import jaxsimp


def last_result_as_text(function):
    return str(jax.make_jaxpr(lambda x: jax.jit(function)(x)[-1])(1.0))


def test_several_unused_results():
    assert jaxsimp.compile(last_result_as_text(lambda x: (x * 2, x > 1, x - 1, x + 1)))(3.0) == 4


def test_an_unused_result_that_the_body_uses():
    assert jaxsimp.compile(last_result_as_text(lambda x: (y := x * 2, y + 1)))(3.0) == 7


def test_types_tell_unused_results_apart():
    assert jaxsimp.compile(last_result_as_text(lambda x: (y := x * 2, x > 1, y + 1)))(3.0) == 7


def test_a_use_that_could_be_of_either_of_two_is_refused():
    with pytest.raises(jaxsimp.ParseError, match="printing lost which value _ stands for"):
        jaxsimp.parse(last_result_as_text(lambda x: (y := x * 2, jnp.sin(x), y + 1)))

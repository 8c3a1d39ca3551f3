import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import fuser
from jax.extend.core import Primitive
from jax.interpreters import mlir
from spelling_cases import MATRIX, VECTOR, primitives

import jaxsimp
from jaxsimp.errors import Error, UnsupportedError
from jaxsimp.frontend import read, register_rule
from jaxsimp.frontend.user_rules import USER_RULES
from jaxsimp.interop.rebuild import rebuild_function


@pytest.fixture(autouse=True)
def forget_rules():
    before = dict(USER_RULES)
    yield
    USER_RULES.clear()
    USER_RULES.update(before)


def make_primitive(name, lowering=None):
    primitive = Primitive(name)
    primitive.def_abstract_eval(lambda x, **_: x)
    if lowering:
        mlir.register_lowering(primitive, mlir.lower_fun(lowering, multiple_results=False))
    return primitive


def run(jaxpr, *args):
    return rebuild_function(jaxpr)(*args)[0]


def test_lower_fun_expands_only_where_there_is_no_rule():
    inner = make_primitive("test_scale", lambda x, *, by: x * by)
    outer = make_primitive("test_scale_twice", lambda x: inner.bind(inner.bind(x, by=2.0), by=3.0))
    closed = jax.make_jaxpr(outer.bind)(VECTOR)
    assert primitives(read(closed)) == {"test_scale_twice"}
    for source in (closed, str(closed)):
        jaxpr = read(source, has_rule=lambda name: not name.startswith("test_"))
        assert primitives(jaxpr) == {"jit", "mul"}
        np.testing.assert_array_equal(run(jaxpr, VECTOR), 6 * VECTOR)


def test_expansion_keeps_wide_types_outside_x64():
    primitive = make_primitive("test_third", lambda x: x / 3)
    with jax.enable_x64(True):
        closed = jax.make_jaxpr(primitive.bind)(np.ones(2))
    [body] = read(closed, has_rule=lambda name: name != "test_third").eqns[0].bodies()
    assert str(body.outvars[0].type) == "f64[2]"


def test_a_primitive_without_a_definition_is_left_for_the_rules_to_refuse():
    closed = jax.make_jaxpr(make_primitive("test_mystery").bind)(VECTOR)
    for source in (closed, str(closed)):
        assert primitives(read(source, has_rule=lambda name: False)) == {"test_mystery"}


def test_a_namesake_of_jaxs_primitive_is_not_mistaken_for_it():
    closed = jax.make_jaxpr(make_primitive("sin").bind)(VECTOR)
    assert primitives(read(closed)) == {"foreign_sin"}


def test_a_registered_rule_serves_live_and_printed_programs():
    primitive = make_primitive("test_power")
    register_rule(primitive, lambda x, *, exponent: x**exponent)
    closed = jax.make_jaxpr(jax.jit(lambda x: primitive.bind(x, exponent=3)))(VECTOR)
    for source in (closed, str(closed)):
        np.testing.assert_array_equal(run(read(source), VECTOR), VECTOR**3)


def test_parameters_that_are_equal_but_not_the_same_get_their_own_expansions():
    primitive = make_primitive("test_signed", lambda x, *, signs: jnp.copysign(x, signs[0]))
    closed = jax.make_jaxpr(lambda x: [primitive.bind(x, signs=(zero,)) for zero in (0.0, -0.0)])(VECTOR)
    np.testing.assert_array_equal(jaxsimp.compile(closed)(VECTOR), [abs(VECTOR), -abs(VECTOR)])


def test_a_jitted_function_follows_a_rule_that_is_changed():
    primitive = make_primitive("test_changed")
    functions = [jaxsimp.jit(lambda x: primitive.bind(x), numpy=numpy) for numpy in (False, True)]
    for step in (1, 2):
        register_rule(primitive, lambda x, step=step: x + step)
        for function in functions:
            np.testing.assert_array_equal(function(VECTOR), VECTOR + step)


def test_a_registered_rule_stands_in_for_a_printed_callback():
    register_rule("pure_callback", lambda x, **_: x + 1)
    text = str(jax.make_jaxpr(lambda x: jax.pure_callback(np.sin, x, x))(VECTOR))
    np.testing.assert_array_equal(run(read(text), VECTOR), VECTOR + 1)


def test_faulty_rules_are_named():
    primitive = make_primitive("test_faulty")
    closed = jax.make_jaxpr(primitive.bind)(VECTOR)
    for rule, error, message in [
        (jnp.sum, Error, r"test_faulty.*returns \(f32\[\]\), but the equation's results are \(f32\[4\]\)"),
        (lambda: 1, UnsupportedError, "test_faulty.*raised TypeError"),
        (lambda x: primitive.bind(x) + 1, UnsupportedError, "uses test_faulty itself"),
    ]:
        register_rule("test_faulty", rule)
        with pytest.raises(error, match=message):
            read(closed)
    with pytest.raises(TypeError, match="callable"):
        register_rule("test_faulty", 3)


def test_fusible_becomes_ordinary_equations():
    @fuser.fusible
    def product(x, y, finish):
        return (finish or (lambda z: z))(x() @ y())

    def function(m):
        return jnp.tanh(product(m / 8, m / 8))

    for variant in (function, fuser.fuse(function)):
        jaxpr = read(jax.make_jaxpr(variant)(MATRIX), has_rule=lambda name: name != "fusible")
        assert primitives(jaxpr) - {"jit", "eval_jaxpr"} == {"div", "dot_general", "tanh"}
        np.testing.assert_allclose(run(jaxpr, MATRIX), np.tanh(MATRIX @ MATRIX / 64), rtol=1e-6)


def test_high_level_primitives_are_lowered_inside_a_linear_solve():
    closed = jax.make_jaxpr(lambda m, x: jax.scipy.sparse.linalg.cg(m, x)[0])(MATRIX, VECTOR)
    jaxpr = read(closed)
    assert "call_hi_primitive" not in primitives(jaxpr)
    np.testing.assert_allclose(run(jaxpr, MATRIX, VECTOR), np.linalg.solve(MATRIX, VECTOR), rtol=1e-4)


def test_printed_high_level_primitives_mean_what_they_did_live():
    @fuser.fusible
    def double(x, finish):
        return x() * 2

    def function(x):
        root = jax.lax.custom_root(lambda y: y - x, x, lambda _, guess: guess + x, lambda _, y: y)
        places = jnp.searchsorted(jnp.sort(x), x, side="right")
        return *jnp.frexp(x), jnp.ldexp(x, 3), places, *jnp.nonzero(x > 1, size=3, fill_value=9), double(x), root

    traced = jax.jit(function).trace(VECTOR)
    results = jax.jit(rebuild_function(read(str(traced.jaxpr))))(VECTOR)
    for got, want in zip(results, traced.lower().compile()(VECTOR), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)

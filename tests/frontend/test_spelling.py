import jax
import numpy as np
import pytest
from spelling_cases import CASES, INDICES, MATRIX, VECTOR, equations, primitives, structure

from jaxsimp.errors import UnsupportedError
from jaxsimp.frontend import parse, read


def params_of(primitive, function, *args):
    return next(eqn.params for eqn in equations(read(jax.make_jaxpr(function)(*args))) if eqn.primitive == primitive)


@pytest.mark.parametrize("name", CASES)
def test_live_printed_and_reprinted_forms_agree(name):
    function, args = CASES[name]
    closed = jax.make_jaxpr(function)(*args)
    live = read(closed)
    decorated = closed.pretty_print(source_info=True, use_color=True, print_effects=True)
    for text in (str(closed), " ".join(str(closed).split()), decorated):
        assert structure(read(text, closed.consts)) == structure(live)
    assert structure(parse(str(live))) == structure(live)


def test_scan_has_exactly_its_documented_parameters():
    params = params_of("scan", lambda x: jax.lax.scan(lambda c, row: (c + row * x, c), x, MATRIX), VECTOR)
    assert {**params, "jaxpr": None} == {
        "jaxpr": None,
        "length": 4,
        "num_carry": 1,
        "num_consts": 1,
        "reverse": False,
        "unroll": 1,
    }


def test_named_tuples_and_enums_are_plain():
    params = params_of("gather", lambda m, i: m.at[i].get(mode="clip"), MATRIX, INDICES)
    assert type(params["dimension_numbers"]) is tuple
    assert (params["dimension_numbers"], params["mode"]) == (((1,), (0,), (0,), (), ()), "CLIP")


def test_a_level_of_precision_is_dropped_but_an_algorithm_is_kept():
    assert "precision" not in params_of("dot_general", lambda m: jax.lax.dot(m, m, precision="highest"), MATRIX)
    params = params_of("dot_general", lambda m: jax.lax.dot(m, m, precision="BF16_BF16_F32"), MATRIX)
    assert params["precision"] == "BF16_BF16_F32"


def test_an_unknown_parameter_is_kept():
    assert parse("{ lambda ; a:f32[]. let b:f32[] = sin[turns=True] a in (b,) }").eqns[0].params == {"turns": True}


def test_only_the_cpu_branch_of_platform_dependent_is_kept():
    def function(x):
        return jax.lax.platform_dependent(x, tpu=jax.lax.sin, default=jax.lax.cos)

    assert primitives(read(jax.make_jaxpr(function)(VECTOR))) == {"convert_element_type", "jit", "cos"}
    with pytest.raises(UnsupportedError, match="no branch for the CPU"):
        read(jax.make_jaxpr(lambda x: jax.lax.platform_dependent(x, tpu=jax.lax.sin))(VECTOR))


@pytest.mark.parametrize("flag", [False, True])
def test_the_random_stream_is_the_one_in_force_when_tracing(flag):
    with jax.threefry_partitionable(flag):
        closed = jax.make_jaxpr(CASES["random"][0])(np.int32(0))
    with jax.threefry_partitionable(not flag):
        found = {eqn.primitive: eqn.params.get("partitionable") for eqn in equations(read(closed))}
    assert found["random_bits"] is found["random_split"] is flag

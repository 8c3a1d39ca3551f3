"""A quick share of what `python -m fuzz run` tries at length."""

from contextlib import suppress

from fuzz.comparison import Trial
from fuzz.eager import Inexact
from fuzz.programs import batch


def test_random_programs_agree_with_jax():
    compared = 0
    for number, program in batch(0, draws=180).items():
        with suppress(Inexact):
            assert Trial(program).failure(is_eager=number % 10 == 0) is None, program
            compared += 1
    assert compared >= 25

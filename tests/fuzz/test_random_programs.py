"""A quick share of what `python -m fuzz run` tries at length."""

from contextlib import suppress

from fuzz.comparison import Trial
from fuzz.eager import Undecided
from fuzz.programs import batch


def test_random_programs_agree_with_jax():
    compared = 0
    for program in batch(0, draws=180).values():
        with suppress(Undecided):
            assert Trial(program).failure() is None, program
            compared += 1
    assert compared >= 25

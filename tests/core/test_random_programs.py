"""A quick share of what `random_programs.py` tries at length."""

import pytest
from random_programs import RandomProgram, failure


@pytest.mark.parametrize("seed", range(42))
def test_a_random_program(seed):
    assert failure(RandomProgram.of(seed)) is None

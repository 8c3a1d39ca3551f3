"""Jaxprs as many releases of JAX printed them, against the results that those releases gave."""

from pathlib import Path

import numpy as np
import pytest

import jaxsimp

PATHS = sorted((Path(__file__).parent.parent / "printed").glob("*/*.jaxpr"))


@pytest.mark.parametrize("path", PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_printed_text_gives_the_results_of_its_release(path):
    with np.load(path.with_name("values.npz")) as values:
        args, consts, expected = (
            [values[key] for key in values.files if key.startswith(f"{path.stem}/{kind}")]
            for kind in ("arg", "const", "out")
        )
    is_partitionable = int(path.parent.name.split(".")[1]) >= 5
    results = jaxsimp.compile(path, consts, is_partitionable)(*args)
    for got, want in zip(results if isinstance(results, tuple) else (results,), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)

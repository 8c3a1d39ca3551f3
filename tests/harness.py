"""Runs a function through jaxsimp and through JAX, and compares."""

import jax
import numpy as np

import jaxsimp

TOLERANCES = {"float64": 1e-11, "complex128": 1e-11, "float32": 2e-5, "complex64": 2e-5, "float16": 2e-3}
NARROW_TOLERANCE = 1.6e-2


def compile_function(fn, *args):
    return jaxsimp.compile(jax.make_jaxpr(fn)(*args))


def run(fn, *args):
    """The flat results of `fn`, computed by jaxsimp."""
    results = compile_function(fn, *args)(*jax.tree.leaves(args))
    return list(results) if isinstance(results, tuple) else [results]


def _plain(value):
    is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(value) if is_key else value)


def assert_close(got, want, rtol=None, atol=None, label=""):
    """Integers must be equal. Floats may differ by rounding, relative to each element or to a typical one."""
    got, want = _plain(got), _plain(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), label
    if not jax.dtypes.issubdtype(want.dtype, np.inexact):
        np.testing.assert_array_equal(got, want, err_msg=label)
        return
    rtol = TOLERANCES.get(want.dtype.name, NARROW_TOLERANCE) if rtol is None else rtol
    got, want = (x.astype(np.complex128 if want.dtype.kind == "c" else np.float64) for x in (got, want))
    finite = np.abs(want[np.isfinite(want)])
    if atol is None:
        atol = rtol * np.median(finite) if finite.size else 0
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, err_msg=label)


def assert_matches_jax(fn, *args, rtol=None, atol=None):
    expected = jax.tree.leaves(jax.jit(fn)(*args))
    for position, (got, want) in enumerate(zip(run(fn, *args), expected, strict=True)):
        assert_close(got, want, rtol, atol, f"result {position}")

"""Compiled code inside programs that XLA runs."""

import ctypes
import gc
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl
from jax.experimental import io_callback

import jaxsimp
from jaxsimp.runtime import ffi_api

X = np.linspace(0.1, 1, 6, dtype=np.float32)
HEADER = Path(jax.ffi.include_dir(), "xla", "ffi", "api", "c_api.h")
ERROR_CODES = "CANCELLED", "NOT_FOUND", "RESOURCE_EXHAUSTED", "INTERNAL"


def inside(function):
    ours = jaxsimp.jit(function)
    return jax.jit(lambda *args: ours(*args))


def test_in_jit_scan_cond_and_while():
    def step(x):
        return jnp.sin(x.T) @ x[:, :1] + x.T

    def program(step, x):
        x, sums = jax.lax.scan(lambda x, _: (step(x.T), x.sum()), x, length=3)
        x = jax.lax.cond(sums[0] > 0, step, jnp.negative, x)
        return jax.lax.while_loop(lambda x: jnp.abs(x).sum() < 50, lambda x: step(x) * 2, x), sums

    x = np.arange(9, dtype=np.float32).reshape(3, 3) / 9
    ours, theirs = (jax.jit(program, static_argnums=0).lower(each, x) for each in (jaxsimp.jit(step), step))
    assert "jaxsimp_call" in ours.as_text() and "sine" not in ours.as_text()
    for got, want in zip(ours.compile()(x), theirs.compile()(x)):
        np.testing.assert_allclose(got, want, rtol=1e-3)


def test_a_compiled_program_takes_tracers():
    compiled = jaxsimp.compile(jax.make_jaxpr(lambda x, t: jnp.sin(x) * t)(X, 2.0))
    np.testing.assert_allclose(jax.jit(lambda x: compiled(x, 3.0) + 1)(X), np.sin(X) * 3 + 1, rtol=1e-6)
    keyed = jaxsimp.compile(jax.make_jaxpr(lambda key: key[::-1])(keys := jax.random.split(jax.random.key(0))))
    assert (jax.jit(keyed)(keys) == keys[::-1]).all()


def test_a_call_runs_no_python():
    f = inside(lambda x: jnp.linalg.cholesky(x @ x.T + jnp.eye(40)))
    x, events = jnp.ones((40, 40)), []
    threads = [each["num_threads"] for each in threadpoolctl.threadpool_info()]
    np.testing.assert_allclose(f(x), np.linalg.cholesky(40 + np.eye(40)), rtol=1e-3, atol=1e-4)
    sys.setprofile(lambda frame, event, _: events.append(frame.f_code.co_name) if event == "call" else None)
    f(x)
    sys.setprofile(None)
    assert events == []
    assert [each["num_threads"] for each in threadpoolctl.threadpool_info()][: len(threads)] == threads


def test_every_kind_of_element():
    names = "bool int2 uint2 int4 uint4 int8 float4_e2m1fn float8_e4m3fn bfloat16 float16 complex64"
    arrays = [np.array([[1, 0, -1], [-2, 1, 1], [0, 0, 1]]).astype(jnp.dtype(name)) for name in names.split()]
    arrays += [np.zeros((0, 3), np.float32), np.array([[-2]]).astype(jnp.int4)]

    def f(*arrays):
        return [(x.T, x.astype(np.complex64)) for x in arrays]

    for x, (transposed, widened) in zip(arrays, inside(f)(*arrays)):
        assert transposed.dtype == x.dtype
        np.testing.assert_array_equal(np.asarray(transposed).astype(np.complex64), x.T.astype(np.complex64))
        np.testing.assert_array_equal(widened, x.astype(np.complex64))


def test_float0_and_tokens():
    gradient = jax.grad(lambda x, n: (x * n).sum(), (0, 1), allow_int=True)
    wrt_x, wrt_n = inside(gradient)(X, np.arange(6))
    np.testing.assert_array_equal(wrt_x, np.arange(6))
    assert (wrt_n.dtype, wrt_n.shape) == (jax.dtypes.float0, (6,))
    passing = jaxsimp.jit(lambda token, x: (jax.lax.after_all(token), x + 1))
    np.testing.assert_array_equal(jax.jit(lambda x: passing(jax.lax.create_token(), x)[1])(X), X + 1)


def test_ordered_effects_keep_their_order():
    log = []

    def note(value):
        io_callback(lambda value: log.append(int(value)), None, value, ordered=True)

    ours = jaxsimp.jit(note)

    @jax.jit
    def program(start):
        def step(_, n):
            note(n), ours(n + 1), ours(n + 2), note(n + 3)
            return None, None

        jax.lax.scan(step, None, start + 4 * jnp.arange(3))

    program(0), ours(12), program(13)
    jax.effects_barrier()
    assert log == list(range(25))


def test_unordered_effects_are_not_dropped():
    log = []
    inside(lambda x: jax.debug.callback(lambda x: log.append(float(x)), x.sum()))(X)
    jax.effects_barrier()
    assert log == [pytest.approx(X.sum())]


def test_a_callback_may_use_jax_and_its_exception_reaches_the_caller():
    def checked(x):
        if x[0] < 0:
            raise ZeroDivisionError("négatif")
        return jnp.cumsum(x)

    f, x = inside(lambda x: jax.pure_callback(checked, x, x * 2)), jnp.ones(100_000)
    for _ in range(2):
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="ZeroDivisionError: négatif"):
            f(-x).block_until_ready()
        assert f(x)[-1] == 200_000


def test_equal_programs_keep_their_own_callbacks():
    calls = [inside(lambda x, n=n: jax.pure_callback(lambda x: x + n, x, x)) for n in (1, 2)]
    assert [int(call(0)) for call in calls] == [1, 2]


def test_too_much_working_memory_is_an_error():
    f = inside(lambda x, n: jax.lax.fori_loop(0, n, lambda _, a: a[::-1].T + a, jnp.full((1 << 24, 1 << 24), x))[0, 0])
    with pytest.raises(jax.errors.JaxRuntimeError, match="working memory"):
        f(1.0, 1).block_until_ready()


def test_the_code_lives_exactly_as_long_as_the_executable():
    table = np.arange(8, dtype=np.float32)
    f = jaxsimp.jit(lambda i: jnp.asarray(table)[i] * 3)
    kernel, executable = weakref.ref(f.trace(0).kernel), f.lower(0).compile().runtime_executable()
    del f
    for _ in range(4):
        gc.collect()
    assert kernel() is not None
    ((result,),) = executable.execute_sharded([jnp.int32(7)]).disassemble_into_single_device_arrays()
    assert result == 3 * 7
    del executable
    for _ in range(2):
        gc.collect()
    assert kernel() is None


def test_other_platforms_and_export_are_refused():
    f = inside(jnp.sin)
    with pytest.raises(jaxsimp.UnsupportedError, match=r"only for the CPU.* tpu"):
        f.trace(X).lower(lowering_platforms=("tpu",))
    with pytest.raises(jaxsimp.UnsupportedError, match=r"jax\.export"):
        jax.export.export(f)(X)


@pytest.mark.parametrize(("major", "minor"), [(0, 2), (1, 4)])
def test_an_unknown_version_is_refused(tmp_path, major, minor):
    (header := tmp_path / "c_api.h").write_text(f"#define XLA_FFI_API_MAJOR {major}\n#define XLA_FFI_API_MINOR {minor}")
    with pytest.raises(jaxsimp.UnsupportedError, match=rf"version {major}\.{minor} of XLA's FFI"):
        ffi_api.agreed_version(header)


def test_a_missing_header_is_an_unknown_version(tmp_path):
    with pytest.raises(jaxsimp.UnsupportedError, match="version unknown of XLA's FFI"):
        ffi_api.agreed_version(tmp_path / "c_api.h")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_layouts_are_those_of_the_header():
    structures = [each for each in vars(ffi_api).values() if getattr(each, "__base__", None) is ctypes.Structure]
    claims = [
        f"offsetof(XLA_FFI_{each.__name__}, {name}) == {getattr(each, name).offset}"
        for each in structures
        for name, _ in each._fields_
        if not name.startswith("_")
    ]
    for each in ("type_id", "state"):
        claims.append(f"offsetof(XLA_FFI_State_Set_Args, {each}) == offsetof(XLA_FFI_State_Get_Args, {each})")
    claims += [
        "offsetof(XLA_FFI_Rets, rets) == offsetof(XLA_FFI_Args, args)",
        f"XLA_FFI_Extension_Metadata == {ffi_api.METADATA_EXTENSION}",
        f"XLA_FFI_ExecutionStage_INSTANTIATE == {ffi_api.INSTANTIATE}",
        *(f"XLA_FFI_Error_Code_{name} == {getattr(ffi_api, name)}" for name in ERROR_CODES),
    ]
    source = HEADER.read_text().replace("XLA_FFI_Extension_Base", "XLA_FFI_InternalExtension")  # its name before 0.6
    source += "".join(f'_Static_assert({claim}, "{claim}");' for claim in claims)
    done = subprocess.run(["cc", "-fsyntax-only", "-xc", "-"], input=source, capture_output=True, text=True)
    assert len(claims) > 40 and done.returncode == 0, done.stderr

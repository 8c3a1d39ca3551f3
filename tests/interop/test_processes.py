"""Jitted functions in other processes and on several devices."""

import os
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import cloudpickle
import jax
import numpy as np
import pytest

import jaxsimp

ROOT = Path(__file__).parents[2]
X = np.linspace(0.1, 1, 6, dtype=np.float32)


@jaxsimp.jit(static_argnames="power", numpy=True)
def decorated(x, *, power=2):
    return x**power


def undecorated(x):
    return x + 1


def run(directory, script, *args, **environment):
    """A file of its own lets `spawn` import the script again."""
    (path := directory / "script.py").write_text(
        "import jax, jax.numpy as jnp, numpy as np, jaxsimp\n" + textwrap.dedent(script)
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    done = subprocess.run([sys.executable, path, *args], env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
def test_pickling_keeps_the_function_and_its_options(pickler):
    offset = np.float32(3)

    @jaxsimp.jit(static_argnums=1)
    def recursive(x, depth):
        return recursive(x + offset, depth - 1) if depth else x

    functions = decorated, jaxsimp.jit(undecorated), recursive, jaxsimp.jit(jax.grad(lambda x: (x * x).sum()))
    for _ in range(2):
        functions = pickler.loads(pickler.dumps(functions))
    results = [functions[0](X, power=3), functions[1](X), functions[2](X, 2), functions[3](X)]
    np.testing.assert_allclose(results, [X**3, X + 1, X + 6, 2 * X], rtol=1e-6)
    assert [isinstance(result, np.ndarray) for result in results] == [True, False, False, False]


def test_pools_of_forked_and_spawned_processes(tmp_path):
    script = """
        import multiprocessing, typing

        class Point(typing.NamedTuple):
            x: jax.Array

        @jaxsimp.jit
        def f(point):
            assert type(point) is Point
            return jnp.sin(point.x).sum()

        if __name__ == "__main__":
            points = [Point(np.full(size, 0.5, np.float32)) for size in (3, 5, 300_000)]
            f(points[0]), f(points[2])
            direct = jaxsimp.jit(lambda point: jnp.sin(point.x).sum(), numpy=True)
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    for function in (f, direct):
                        print(*pool.map_async(function, points).get(60))
    """
    wanted = np.sin(0.5) * np.array([3, 5, 300_000] * 4)
    np.testing.assert_allclose(np.array(run(tmp_path, script), float), wanted, rtol=1e-5)


def test_dask_workers_get_a_function_of_the_main_script(tmp_path):
    pytest.importorskip("distributed")
    script = """
        from distributed import Client, LocalCluster

        if __name__ == "__main__":
            @jaxsimp.jit(numpy=True)
            def f(rate):
                return jnp.exp(-rate * jnp.arange(100.0)).sum()

            local = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0")
            with LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster, Client(cluster) as client:
                print(*client.gather(client.map(f, [0.1, 0.2, 0.3, 0.4])))
    """
    wanted = np.exp(-np.outer([0.1, 0.2, 0.3, 0.4], np.arange(100))).sum(1)
    np.testing.assert_allclose(np.array(run(tmp_path, script), float), wanted, rtol=1e-5)


def test_several_devices(tmp_path):
    script = """
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        jax.config.update("jax_num_cpu_devices", 4)
        x, log = np.arange(8 * 20000, dtype=np.float32).reshape(8, -1) / 1e5, []
        plain = lambda x: jnp.sin(x) - jnp.sin(x).mean(0)
        ours = jaxsimp.jit(plain)
        noting = jaxsimp.jit(lambda x: jax.debug.callback(log.append, x.sum()) or x + 1)

        def agrees(got, want):
            print(np.allclose(got, want, atol=1e-4))

        for kind in (AxisType.Auto, AxisType.Explicit):
            mesh = jax.make_mesh((4,), ("i",), axis_types=(kind,))
            sharded = jax.device_put(x, NamedSharding(mesh, P("i")))
            agrees(ours(sharded), plain(x))
            agrees(jaxsimp.jit(plain, numpy=True)(sharded), plain(x))
            for wrap in (jax.jit, lambda f: f):
                def mapped(f):
                    body = lambda x: f(x) + jax.lax.psum(f(x).max(), "i")
                    return wrap(jax.shard_map(body, mesh=mesh, in_specs=P("i"), out_specs=P("i")))(sharded)
                agrees(mapped(ours), mapped(plain))
            log.clear()
            try:
                noting(sharded)
            except jaxsimp.UnsupportedError as error:
                print("call it inside jax.shard_map" in str(error))
            jax.jit(jax.shard_map(noting, mesh=mesh, in_specs=P("i"), out_specs=P("i")))(sharded)
            jax.effects_barrier()
            print(len(log) == 4)
        last = jax.devices()[-1]
        print(ours(jax.device_put(x, last)).device == last)
        with jax.default_device(last):
            print(ours(x).device == ours(x[:, :2]).device == last)
    """
    assert run(tmp_path, script) == ["True"] * 14


def test_executables_from_another_process(tmp_path):
    """The persistent cache's are right, and one whose code this process lacks is refused."""
    script = """
        import pathlib, pickle, sys
        from jax.experimental import serialize_executable
        jax.monitoring.register_event_listener(lambda name, **_: name.endswith("cache_hits") and print("hit"))
        saved = pathlib.Path(__file__).with_name("executable")
        for factor in map(float, sys.argv[1:]):
            ours = jaxsimp.jit(lambda x: jnp.sin(x).sum() * factor)
            executable = jax.jit(lambda x: ours(x) + 1).lower(x := np.ones(100_000, np.float32)).compile()
            print(round((float(executable(x)) - 1) / np.sin(1) / x.size))
        if not saved.exists():
            saved.write_bytes(pickle.dumps(serialize_executable.serialize(executable)))
        else:
            try:
                serialize_executable.deserialize_and_load(*pickle.loads(saved.read_bytes()))(x)
            except jax.errors.JaxRuntimeError as error:
                print("has not compiled in this process" in str(error))
    """
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert run(tmp_path, script, "2", "3", **cache) == ["2", "3"]
    assert run(tmp_path, script, "5", "2", **cache) == ["5", "hit", "2", "True"]

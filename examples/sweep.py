"""Sweeps a parameter of the logistic map on other processes, on a dask cluster, or on several host devices."""

import argparse
import multiprocessing

import jax
import jax.numpy as jnp
import numpy as np

import jaxsimp

WORKERS = 2


@jaxsimp.jit(numpy=True)
def lyapunov_exponent(rate):
    def step(x, _):
        return rate * x * (1 - x), jnp.log(jnp.abs(rate * (1 - 2 * x)))

    return jax.lax.scan(step, rate / 10, length=100_000)[1].mean()


def on_processes(rates):
    with multiprocessing.get_context("spawn").Pool(WORKERS) as pool:
        return pool.map(lyapunov_exponent, rates)


def on_dask(rates):
    """Needs the `dask` extra. For a real cluster, give `Client` the address of its scheduler."""
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=WORKERS, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        return client.gather(client.map(lyapunov_exponent, rates))


def on_devices(rates):
    jax.config.update("jax_num_cpu_devices", WORKERS)
    mesh, split = jax.make_mesh((WORKERS,), ("rates",)), jax.P("rates")
    sweep = jax.shard_map(jax.vmap(lyapunov_exponent), mesh=mesh, in_specs=split, out_specs=split)
    return np.asarray(jax.jit(sweep)(jax.device_put(rates, jax.NamedSharding(mesh, split))))


def main():
    ways = {"processes": on_processes, "dask": on_dask, "devices": on_devices}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("way", nargs="?", choices=ways, default="processes")
    rates = np.linspace(2.8, 3.9, 12, dtype=np.float32)
    for rate, exponent in zip(rates, ways[parser.parse_args().way](rates)):
        print(f"rate {rate:.1f}: exponent {exponent:6.3f}, {'chaotic' if exponent > 0.01 else 'regular'}")


if __name__ == "__main__":
    main()

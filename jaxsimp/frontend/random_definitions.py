"""The random primitives that are expanded through JAX's own Python, since their streams vary with the release.

That is every generator but Threefry, and the samplers that are primitives. JAX is imported only on meeting one.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from jaxsimp.concrete import Atom

_BY_GENERATOR = frozenset({"random_seed", "random_split", "random_fold_in", "random_bits"})


def random_definition(primitive: str, params: Mapping[str, Any], atoms: Sequence[Atom]) -> Callable[..., Any] | None:
    """The function to trace for an equation with these operands and results, if it needs one."""
    if primitive in _BY_GENERATOR:
        is_ours = params.get("num_streams", 1) == 1 and any(atom.type.dtype == "key<fry>" for atom in atoms)
        return None if is_ours else _by_generator(primitive)
    return _by_generator(primitive) if primitive == "raw_bits" else _SAMPLERS.get(primitive)


@cache
def _by_generator(primitive: str) -> Callable[..., Any]:
    return partial(_call_generator, primitive)


def _call_generator(primitive: str, *args: Any, **params: Any) -> Any:
    """The primitive's eager definition, which calls the functions of the key's generator on its words."""
    import jax

    from jaxsimp.frontend.expansion import key_impl

    prng = _private("prng")

    def opened(x: Any) -> Any:
        is_key = isinstance(x.dtype, prng.KeyTy)
        return prng.PRNGKeyArray(x.dtype._impl, prng.random_unwrap(x)) if is_key else x

    if isinstance(params.get("impl"), str):
        params["impl"] = key_impl(params["impl"])
    eager = getattr(prng, f"{primitive}_p").impl
    keywords = {name: params.get(name) for name in inspect.getfullargspec(eager).kwonlyargs}
    with jax.threefry_partitionable(params.get("partitionable", jax.threefry_partitionable.value)):
        result = eager(*map(opened, args), **keywords)
    return prng.random_wrap(result._base_array, impl=result._impl) if type(result) is prng.PRNGKeyArray else result


def _private(module: str) -> Any:
    return import_module(f"jax._src.random.{module}")


def _gamma(key: Any, concentration: Any, *, log_space: bool, out_sharding: Any = None) -> Any:
    core = _private("core")
    sample = core._gamma_impl_local if hasattr(core, "_gamma_impl_local") else core._gamma_impl
    return sample(key, concentration, log_space=log_space, use_vmap=True)


def _gamma_grad(concentration: Any, sample: Any) -> Any:
    return _private("core")._gamma_grad_one_shard(concentration, sample, use_map=True)


def _poisson(key: Any, rate: Any, *, dtype: Any, out_sharding: Any = None) -> Any:
    core = _private("core")
    return core._poisson_impl_local(key, rate, dtype=np.dtype(dtype))


_SAMPLERS: dict[str, Callable[..., Any]] = {
    "random_gamma": _gamma,
    "random_gamma_grad": _gamma_grad,
    "random_poisson": _poisson,
}

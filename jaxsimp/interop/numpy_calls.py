"""The calls of `jit(numpy=True)`, which go straight to the native entry point. XLA has no part in them."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import core, util
from jax._src.array import ArrayImpl
from jax._src.config import disable_jit, trace_context

from jaxsimp.interop.primitive import compiled_for
from jaxsimp.interop.tracing import REGISTRY, Function, Statics, parse_arguments
from jaxsimp.runtime.signatures import describer

MAX_SIGNATURES = 4096

_current_trace, _no_trace = core.trace_state_strong_ref, core.eval_trace


class NumpyCalls:
    """`plain` is `jax.jit` of the function itself, and `staged` the one that binds our primitive."""

    def __init__(self, plain: Any, staged: Any, statics: Statics) -> None:
        self._plain, self._staged, self._statics = plain, staged, statics
        self._describe, self._has_statics = describer(ArrayImpl), any(statics)
        self._compiling: dict[int, Any] = {}  # a lock for each process, as a child may inherit one that is held
        self.cache_clear()
        util.register_cache(self, "jaxsimp.jit")

    def cache_clear(self) -> None:
        """There is a table of signatures for each of JAX's configurations, which are slow to hash."""
        self._tables: dict[Any, dict[Any, Function]] = {}
        self._latest: tuple[Any, dict[Any, Function]] = None, {}

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Every tenth of a microsecond shows here, so a call that has been seen before enters no other Python code."""
        if _current_trace.value is not _no_trace and not core.trace_state_clean():
            return self._staged(*args, **kwargs)
        context, table = self._latest
        if trace_context() != context:
            context = trace_context()
            _, table = self._latest = context, self._tables.setdefault(context, {})
        leaves: Sequence[Any] = args
        key: Any = None if kwargs or self._has_statics else self._describe(*args)
        if key is None:
            numbers, names = self._statics
            structure, leaves = parse_arguments(args, (*kwargs.values(),), (*kwargs,), numbers, names, REGISTRY)
            key = structure, self._describe(*leaves) or tuple(map(_type_of, leaves))
        run = table.get(key)
        if run is None:
            if disable_jit.value:
                return jax.tree.map(_as_numpy, self._plain(*args, **kwargs))
            if len(table) >= MAX_SIGNATURES:
                table.clear()
            run = table[key] = self._specialised(self._plain.trace(*args, **kwargs), leaves)
        return run(*leaves)

    def _specialised(self, traced: Any, leaves: Sequence[Any]) -> Function:
        with self._compiling.setdefault(os.getpid(), threading.RLock()):
            compiled = compiled_for(traced.jaxpr)
        run = _with_structure(compiled.__call__, traced.out_tree)
        donations = zip(traced._params["donated_invars"], leaves)
        donated = [place for place, (is_given, leaf) in enumerate(donations) if is_given and isinstance(leaf, jax.Array)]
        return _deleting(run, donated) if donated else run


def _type_of(leaf: Any) -> Any:
    """For one that is no array, tracing will raise JAX's own error, which names the argument."""
    try:
        return type(leaf), jax.typeof(leaf)
    except TypeError:
        return type(leaf)


def _as_numpy(leaf: Any) -> Any:
    is_key = isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return leaf if is_key else np.array(leaf, jax.typeof(leaf).dtype)


def _with_structure(run: Function, structure: Any) -> Function:
    count, unflatten = structure.num_leaves, structure.unflatten
    if structure == jax.tree.structure(0 if count == 1 else (0,) * count):
        return run
    if count == 1:
        return lambda *leaves: unflatten((run(*leaves),))
    return lambda *leaves: unflatten(run(*leaves))


def _deleting(run: Function, places: Sequence[int]) -> Callable[..., Any]:
    def call(*leaves: Any) -> Any:
        results = run(*leaves)
        for place in places:
            leaves[place].delete()
        return results

    return call

"""`jaxsimp_call`, the JAX primitive that runs a jaxpr as our compiled code."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import jax
from jax._src import core

from jaxsimp.compiled import Compiled, compile
from jaxsimp.interop.rebuild import live_value, rebuild_jaxpr

call_p: Any = core.Primitive("jaxsimp_call")
call_p.multiple_results = True
call_p.def_effectful_abstract_eval(lambda *_, jaxpr: (jaxpr.out_avals, core.positional_effects(jaxpr)))

_compiled: WeakKeyDictionary[Any, Compiled] = WeakKeyDictionary()
_rebuilt: WeakKeyDictionary[Compiled, Any] = WeakKeyDictionary()
_originals: WeakValueDictionary[int, Compiled] = WeakValueDictionary()


def compiled_for(jaxpr: Any) -> Compiled:
    """The compiled code of a live `ClosedJaxpr`, which is kept for as long as the jaxpr is."""
    compiled = _originals.get(id(jaxpr)) or _compiled.get(jaxpr)
    return compiled or _compiled.setdefault(jaxpr, compile(jaxpr))


def bind_compiled(compiled: Compiled, *args: Any) -> Any:
    """Calls `compiled` on arguments among which are tracers."""
    if compiled not in _rebuilt:
        _originals[id(_rebuilt.setdefault(compiled, rebuild_jaxpr(compiled.jaxpr)))] = compiled
    results = call_p.bind(*args, jaxpr=_rebuilt[compiled])
    return results[0] if len(results) == 1 else tuple(results)


@call_p.def_impl
def _run(*args: Any, jaxpr: Any) -> list[Any]:
    compiled = compiled_for(jaxpr)
    results = compiled(*args)
    atoms = compiled.jaxpr.outvars
    results = [results] if len(atoms) == 1 else results
    return [live_value(jax.device_put(result), atom.type) for result, atom in zip(results, atoms)]

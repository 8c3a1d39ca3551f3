"""Cuts a jaxpr inside a `shard_map` at its collectives, so that XLA moves the data and our code does the rest.

Even a program with none of its own gets them from `grad`: the gradient of a shared parameter is a sum over devices.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import jax
from jax._src.util import weakref_lru_cache

from jaxsimp.frontend.live import ClosedJaxpr
from jaxsimp.interop.call import call_p
from jaxsimp.interop.releases import core


def communicates(jaxpr_or_eqn: Any) -> bool:
    """By the time of lowering, `vmap` has removed its own axes, and those that remain are a mesh's."""
    return any(isinstance(effect, core.NamedAxisEffect) for effect in jaxpr_or_eqn.effects)


@weakref_lru_cache
def cut_at_collectives(jaxpr: Any) -> Any:
    """An equivalent jaxpr of only our calls, collectives, and control flow round those. It must have no refs."""
    if type(jaxpr) is not core.Jaxpr:
        return jaxpr.replace(jaxpr=cut_at_collectives(jaxpr.jaxpr))
    eqns: list[Any] = []
    needed = set(_variables(jaxpr.outvars))
    for stage in reversed(_stages(jaxpr.eqns)):
        eqns[:0] = map(_with_cut_bodies, stage) if communicates(stage[0]) else [_as_call(stage, needed, jaxpr)]
        needed.update(var for eqn in stage for var in _variables(eqn.invars))
    return jaxpr.replace(eqns=eqns)


def _stages(eqns: Sequence[Any]) -> list[list[Any]]:
    """Even stages compute and odd ones communicate. Each equation takes the first that it can, so there are few."""
    stages = defaultdict(list)
    ready: dict[Any, int] = {}
    last_effect = 0
    for eqn in eqns:
        has_effects = not all(isinstance(effect, core.NamedAxisEffect) for effect in eqn.effects)
        stage = max([last_effect if has_effects else 0, *(ready.get(var, 0) for var in _variables(eqn.invars))])
        stage += stage % 2 != communicates(eqn)
        stages[stage].append(eqn)
        ready.update(dict.fromkeys(eqn.outvars, stage))
        last_effect = stage if has_effects else last_effect
    return [stages[stage] for stage in sorted(stages)]


def _as_call(eqns: Sequence[Any], needed: set[Any], whole: Any) -> Any:
    defined = dict.fromkeys(var for eqn in eqns for var in eqn.outvars)
    operands = list(dict.fromkeys(var for eqn in eqns for var in _variables(eqn.invars) if var not in defined))
    results = [var for var in defined if var in needed]
    effects = {effect for eqn in eqns for effect in eqn.effects}
    body = core.Jaxpr((), operands, results, eqns, effects, whole.debug_info.with_unknown_names())
    return core.new_jaxpr_eqn(operands, results, call_p, {"jaxpr": ClosedJaxpr(body, ())}, effects, ctx=eqns[0].ctx)


def _with_cut_bodies(eqn: Any) -> Any:
    def cut(value: Any) -> Any:
        return cut_at_collectives(value) if isinstance(value, core.Jaxpr | ClosedJaxpr) else value

    params = {
        name: jax.tree.map(cut, value) if isinstance(value, tuple) else cut(value) for name, value in eqn.params.items()
    }
    return eqn.replace(params=params)


def _variables(atoms: Iterable[Any]) -> Iterable[Any]:
    return (atom for atom in atoms if isinstance(atom, core.Var))

"""Removes the unit value `*`, which carried nothing and which JAX had until 2022."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from jaxsimp.concrete import ArrayType, Atom, Eqn, Jaxpr, Literal

UNIT = ArrayType("unit", ())
THE_UNIT = Literal(np.zeros(()), UNIT)

# The parameters that count consecutive operands.
_COUNTS = {
    "custom_jvp_call": ("num_consts",),
    "custom_linear_solve": ("const_lengths",),
    "custom_vjp_call": ("num_consts",),
    "scan": ("num_consts", "num_carry"),
    "while": ("cond_nconsts", "body_nconsts"),
}


def without_units(program: Jaxpr) -> Jaxpr:
    @cache
    def erased(jaxpr: Jaxpr) -> Jaxpr:
        eqns = tuple(_equation(eqn.map_bodies(erased)) for eqn in jaxpr.eqns)
        uncalled = tuple(map(erased, jaxpr.uncalled))
        return replace(jaxpr, invars=_kept(jaxpr.invars), eqns=eqns, outvars=_kept(jaxpr.outvars), uncalled=uncalled)

    return erased(program)


def _kept(atoms: Sequence[Atom]) -> Any:
    return tuple(atom for atom in atoms if atom.type != UNIT)


def _equation(eqn: Eqn) -> Eqn:
    start = 0

    def recounted(count: Any) -> Any:
        nonlocal start
        if isinstance(count, tuple):
            return tuple(map(recounted, count))
        if not isinstance(count, int):
            return count
        start += count
        return count - sum(atom.type == UNIT for atom in eqn.invars[start - count : start])

    counts = {name: recounted(eqn.params[name]) for name in _COUNTS.get(eqn.primitive, ()) if name in eqn.params}
    return replace(eqn, params={**eqn.params, **counts}, invars=_kept(eqn.invars), outvars=_kept(eqn.outvars))

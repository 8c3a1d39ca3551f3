"""Everything that varies with the release of JAX or with the medium. Any source becomes one `concrete.Jaxpr`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from jaxsimp.concrete import Jaxpr
from jaxsimp.frontend.constants import with_consts
from jaxsimp.frontend.user_rules import register_rule

__all__ = ["read", "register_rule"]


def read(
    source: Any,
    consts: Iterable[Any] | None = None,
    has_rule: Callable[[str], bool] = lambda name: True,
    threefry_partitionable: bool | None = None,
) -> Jaxpr:
    if isinstance(source, Jaxpr):
        jaxpr = source
    else:
        from jaxsimp.frontend.live import Converter  # Imports JAX, which text does not need.

        jaxpr = Converter(has_rule).program(source)
    return jaxpr if consts is None else with_consts(jaxpr, consts)

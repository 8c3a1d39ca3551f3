"""The primitives that users have taught us."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

USER_RULES: dict[str, Callable[..., Any]] = {}


def register_rule(primitive_or_name: Any, fn: Callable[..., Any]) -> None:
    """Teaches jaxsimp a primitive: `fn(*args, **params)` computes the same with ordinary JAX operations.

    The rule applies to programs compiled from then on, in place of any other, and jitted functions compile again.
    From a live jaxpr it gets the parameters as they were bound; from text it gets them as plain data.
    """
    name = getattr(primitive_or_name, "name", primitive_or_name)
    if not isinstance(name, str):
        raise TypeError(f"expected a JAX primitive or its name, got {primitive_or_name!r}")
    if not callable(fn):
        raise TypeError(f"the rule for {name} must be callable, got {fn!r}")
    USER_RULES[name] = fn
    if "jaxsimp.interop.primitive" in sys.modules:  # JAX's caches may hold code that we made with an earlier rule.
        sys.modules["jax"].clear_caches()

"""The two compilers behind one signature, for scripts that measure each in a process of its own."""

from collections.abc import Callable
from typing import Any

import jax

import jaxsimp

Compiler = Callable[[jax.stages.Traced], Any]


def xla(traced: jax.stages.Traced) -> jax.stages.Compiled:
    return traced.lower().compile()


def ours(traced: jax.stages.Traced) -> Any:
    return jaxsimp.compile(traced)

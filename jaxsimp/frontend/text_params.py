"""Puts back what today's printer leaves out or prints its own way, giving the spelling of `spelling.py`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from jaxsimp.concrete import Opaque, Var

Params = dict[str, Any]

CALLBACKS = frozenset({"debug_callback", "debug_print", "io_callback", "pure_callback"})

# An IntEnum prints as its number.
_INT_ENUMS = {
    "fft": ("fft_type", ("FFT", "IFFT", "RFFT", "IRFFT")),
    "rng_bit_generator": ("algorithm", ("RNG_DEFAULT", "RNG_THREE_FRY", "RNG_PHILOX")),
    "round": ("rounding_method", ("AWAY_FROM_ZERO", "TO_NEAREST_EVEN")),
}


def restore(primitive: str, params: Params, outvars: tuple[Var, ...]) -> None:
    if primitive in _INT_ENUMS:
        key, members = _INT_ENUMS[primitive]
        if type(params.get(key)) is int and params[key] in range(len(members)):
            params[key] = members[params[key]]
    if primitive in _RESTORERS:
        _RESTORERS[primitive](params, outvars)


def _broadcast_in_dim(params: Params, outvars: tuple[Var, ...]) -> None:
    if outvars:
        params.setdefault("shape", outvars[0].type.shape)


def _custom_call(params: Params, outvars: tuple[Var, ...]) -> None:
    thunks = ("fwd", "bwd", "out_trees") if "bwd" in params else ("jvp",)
    for key in thunks:
        name = params.get(key, key)
        params[key] = name if isinstance(name, Opaque) else Opaque(str(name))


def _scan(params: Params, outvars: tuple[Var, ...]) -> None:
    if "ft_in" in params:
        sizes = _group_sizes(params.pop("ft_in"))
        if len(sizes) != 3:
            raise ValueError("scan's ft_in must have three groups: constants, carries and scanned inputs")
        params.pop("ft_out", None)
        params.update(num_consts=sizes[0], num_carry=sizes[1])


def _top_k(params: Params, outvars: tuple[Var, ...]) -> None:
    if outvars:
        params.setdefault("axis", len(outvars[0].type.shape) - 1)


def _group_sizes(tree: Any) -> list[int]:
    """Counts the leaves in each group of a printed flat tree. A leaf is a `None` that no filter has removed."""
    sizes, hidden = [0], [False]
    for piece in re.findall(r"\w*[(\[{]|[)\]}]|None|,", tree.text if isinstance(tree, Opaque) else repr(tree)):
        if piece == "None":
            sizes[-1] += not hidden[-1]
        elif piece == ",":
            sizes += [0] * (len(hidden) == 2)
        elif piece in ")]}":
            hidden = hidden[:-1] or [False]
        else:
            hidden.append(hidden[-1] or piece in ("Left(", "Static(", "PyTreeDef("))
    return sizes


_RESTORERS: dict[str, Callable[[Params, tuple[Var, ...]], None]] = {
    "broadcast_in_dim": _broadcast_in_dim,
    "custom_jvp_call": _custom_call,
    "custom_vjp_call": _custom_call,
    "scan": _scan,
    "top_k": _top_k,
}

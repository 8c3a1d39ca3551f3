"""The table of rules. A rule takes a primitive's operands as atoms and its parameters as keywords.

It checks them, and its results' types follow from what it builds; ToSimp compares those with the declared ones.
A parameter that the rule does not name is refused.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from jaxsimp.dtypes import BY_NAME, DType
from jaxsimp.effects import REMOVED_PRIMITIVES
from jaxsimp.errors import Error, UnsupportedError
from jaxsimp.simp_ir import Atom

Rule = Callable[..., Atom | Sequence[Atom]]
AnyRule = TypeVar("AnyRule", bound=Callable[..., Any])

RULES: dict[str, Rule] = {}
COMPLEX_RULES: dict[str, Callable[..., Any]] = {}
VALUE_RULES: dict[str, Callable[..., Any]] = {}


def _entering(table: dict[str, Any], primitives: Sequence[str]) -> Callable[[AnyRule], AnyRule]:
    def register(function: AnyRule) -> AnyRule:
        table.update(dict.fromkeys(primitives, function))
        return function

    return register


def rule(*primitives: str) -> Callable[[AnyRule], AnyRule]:
    """The rule for equations on machine types. It also serves narrow types, which are widened for it."""
    return _entering(RULES, primitives)


def complex_rule(*primitives: str) -> Callable[[AnyRule], AnyRule]:
    """The rule for equations with a complex operand or result, each of which is an `elements.complex.Complex`."""
    return _entering(COMPLEX_RULES, primitives)


def value_rule(*primitives: str) -> Callable[[AnyRule], AnyRule]:
    """A rule that takes and gives any `elements.values.Value`. It may decline, by returning `NotImplemented`."""
    return _entering(VALUE_RULES, primitives)


def has_rule(primitive: str) -> bool:
    return any(primitive in table for table in (RULES, COMPLEX_RULES, VALUE_RULES, REMOVED_PRIMITIVES))


def apply_rule(function: Callable[..., Any], args: Sequence[Any], params: Mapping[str, Any]) -> list[Any]:
    _check_signature(function, len(args), tuple(params))
    results = function(*args, **params)
    return list(results) if isinstance(results, list | tuple) else [results]


@cache
def _check_signature(function: Callable[..., Any], arity: int, params: tuple[str, ...]) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind_partial(**dict.fromkeys(params))
    except TypeError:
        unknown = [name for name in params if name not in signature.parameters]
        raise UnsupportedError(f"the parameter {', '.join(unknown)} is not supported") from None
    try:
        signature.bind(*range(arity), **dict.fromkeys(params))
    except TypeError as mismatch:
        raise Error(str(mismatch)) from None


def require(condition: object, expectation: str) -> None:
    """Refuses an ill-formed equation. ToSimp adds the primitive, its types and the user's line to the message."""
    if not condition:
        raise Error(expectation)


def dtype_named(name: str) -> DType:
    if name not in BY_NAME:
        raise UnsupportedError(f"the type {name} is not supported")
    return BY_NAME[name]

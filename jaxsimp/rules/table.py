"""The table of rules. A rule takes a primitive's operands as atoms and its parameters as keywords.

It checks them, and its results' types follow from what it builds; ToSimp compares those with the declared ones.
A parameter that the rule does not name is refused.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from jaxsimp.dtypes import BY_NAME, DType
from jaxsimp.errors import Error, UnsupportedError
from jaxsimp.simp_ir import Atom

Rule = Callable[..., Atom | Sequence[Atom]]
AnyRule = TypeVar("AnyRule", bound=Callable[..., Any])

RULES: dict[str, Rule] = {}
COMPLEX_RULES: dict[str, Callable[..., Any]] = {}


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


def require(condition: object, expectation: str) -> None:
    """Refuses an ill-formed equation. ToSimp adds the primitive, its types and the user's line to the message."""
    if not condition:
        raise Error(expectation)


def dtype_named(name: str) -> DType:
    if name not in BY_NAME:
        raise UnsupportedError(f"the type {name} is not supported")
    return BY_NAME[name]

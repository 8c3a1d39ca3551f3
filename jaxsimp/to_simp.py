"""ToSimp: from a jaxpr to SimpIR, after the pass of that name in Dex.

    { lambda ; a:f32[3,4]. let b:f32[3,4] = sin a in (b,) }

becomes

    \\a:(Fin 3)=>(Fin 4)=>Float32. for i:(Fin 3). for j:(Fin 4). sin a.i.j

Each binder gets a fresh variable, and an environment maps the jaxpr's variables to atoms. Each equation goes to its
rule, which sees a nested jaxpr as an `Inliner`: a Python function from atoms to atoms.
"""

import inspect
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

from jaxsimp import concrete
from jaxsimp.builder import building, constant, emitter
from jaxsimp.concrete import ArrayType, Eqn, Jaxpr
from jaxsimp.emitter import Emitter
from jaxsimp.errors import Error, UnsupportedError
from jaxsimp.rules import RULES
from jaxsimp.rules.table import Rule, dtype_named, require
from jaxsimp.simp_ir import Atom, Function


class _Located(Exception):
    """Carries an error that already names its equation past the equations round it."""


def to_simp(jaxpr: Jaxpr) -> Function:
    """The constvars become leading parameters if the jaxpr lacks their values."""
    if jaxpr.consts is None:
        jaxpr = Jaxpr((), (*jaxpr.constvars, *jaxpr.invars), jaxpr.eqns, jaxpr.outvars)
    types = [(dtype_named(var.type.dtype), var.type.shape, 1) for var in jaxpr.invars]
    try:
        with building(Emitter()) as fresh:
            return fresh.function("main", types, Inliner(jaxpr))
    except _Located as located:
        raise located.args[0] from None


class Inliner:
    def __init__(self, jaxpr: Jaxpr) -> None:
        self.jaxpr = jaxpr

    def __call__(self, *args: Atom) -> list[Atom]:
        jaxpr = self.jaxpr
        _check_types("the inner jaxpr's inputs", args, jaxpr.invars)
        require(jaxpr.consts is not None, "the values of an inner jaxpr's constants are missing")
        substitution = dict(zip(jaxpr.invars, args))
        for var, value in zip(jaxpr.constvars, jaxpr.consts or ()):
            substitution[var] = _literal(value, var.type)

        def simplify(atom: concrete.Atom) -> Atom:
            return substitution[atom] if isinstance(atom, concrete.Var) else _literal(atom.value, atom.type)

        for eqn in _live_equations(jaxpr):
            try:
                substitution.update(zip(eqn.outvars, _simplify_equation(eqn, [simplify(x) for x in eqn.invars])))
            except Error as error:
                raise _Located(type(error)(f"{_describe(eqn)}: {error}")) from None
        return [simplify(atom) for atom in jaxpr.outvars]


def _literal(value: Any, type: ArrayType) -> Atom:
    return constant(value.astype(dtype_named(type.dtype).numpy, copy=False))


def _live_equations(jaxpr: Jaxpr) -> Sequence[Eqn]:
    return jaxpr.eqns


def _simplify_equation(eqn: Eqn, args: list[Atom]) -> Sequence[Atom]:
    if eqn.primitive not in RULES:
        raise UnsupportedError("there is no rule for this primitive; jaxsimp.register_rule can give it one")
    rule = RULES[eqn.primitive]
    _check_signature(rule, len(args), tuple(eqn.params))
    target = emitter()
    target.source = eqn.source or target.source

    def apply() -> Sequence[Atom]:
        results = rule(*args, **{name: _with_inliners(value) for name, value in eqn.params.items()})
        return [results] if isinstance(results, Atom) else results

    key = _sharing_key(eqn, args)
    results = apply() if key is None else target.shared(key, apply)
    _check_types("the results", results, eqn.outvars)
    return results


def _sharing_key(eqn: Eqn, args: list[Atom]) -> Hashable:
    key = (eqn.primitive, *args, *eqn.params.items())
    try:
        hash(key)
    except TypeError:
        return None
    return key


def _with_inliners(param: Any) -> Any:
    if isinstance(param, Jaxpr):
        return Inliner(param)
    return tuple(map(_with_inliners, param)) if isinstance(param, tuple) else param


@cache
def _check_signature(rule: Rule, arity: int, params: tuple[str, ...]) -> None:
    signature = inspect.signature(rule)
    try:
        signature.bind_partial(**dict.fromkeys(params))
    except TypeError:
        unknown = [name for name in params if name not in signature.parameters]
        raise UnsupportedError(f"the parameter {', '.join(unknown)} is not supported") from None
    try:
        signature.bind(*range(arity), **dict.fromkeys(params))
    except TypeError as mismatch:
        raise Error(str(mismatch)) from None


def _check_types(what: str, atoms: Sequence[Atom], binders: Sequence[concrete.Var]) -> None:
    derived = [ArrayType(atom.dtype.name, atom.shape) for atom in atoms]
    declared = [var.type for var in binders]
    if derived != declared:
        for type in declared:
            dtype_named(type.dtype)
        raise Error(f"{what} are declared as ({_listed(declared)}) but are ({_listed(derived)})")


def _listed(types: Sequence[ArrayType]) -> str:
    return ", ".join(map(str, types))


def _describe(eqn: Eqn) -> str:
    place = f" at {eqn.source}" if eqn.source else ""
    return f"{eqn.primitive}({_listed([atom.type for atom in eqn.invars])}){place}"

"""Resolves the names in a syntax tree, giving a `concrete.Jaxpr`."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from lark import Token

from jaxsimp.concrete import ArrayType, Atom, Eqn, Jaxpr, Literal, Source, Var
from jaxsimp.errors import UnsupportedError
from jaxsimp.frontend import older, text_params
from jaxsimp.frontend.limits import MAX_NESTING
from jaxsimp.frontend.spelling import USES_THREEFRY_FLAG, is_irrelevant, spell
from jaxsimp.frontend.syntax import Document, Lambda, Parameter, Program, RefAccess, Statement
from jaxsimp.frontend.text_refs import parse_place
from jaxsimp.frontend.text_unnamed import Unnamed
from jaxsimp.frontend.text_values import SymbolicShapeError, parse_array, parse_parameter, parse_scalar, parse_type
from jaxsimp.frontend.user_rules import USER_RULES

T = TypeVar("T")
Scope = dict[str, Var]

# Only releases in which jax_threefry_partitionable is true by default print any of these.
_SIGNS_OF_NEW_TEXT = re.compile(r"\bjit\[|[\d)]:\w+\[\]|\bout_sharding=|\bft_in=|\bbroadcast_in_dim\s")
# A large program has variables with the names of these numbers. Each maps to the name that JAX gives next.
_NEXT_NAME = {"inf": "ing", "nan": "nao", "infj": "infk", "nanj": "nank"}
_WORDS_THAT_ARE_LITERALS = frozenset({"True", "False", *_NEXT_NAME})


def parse(text: str, threefry_partitionable: bool | None = None, *, name: str = "<text>") -> Jaxpr:
    """Reads a printed jaxpr. `name` is what errors call the text."""
    if not isinstance(text, str):
        raise TypeError(f"expected jaxpr text as a str, got {type(text).__name__}")
    document = Document(text, name)
    return _Resolver(document, threefry_partitionable).program(document.syntax_tree(), ChainMap(), ())


@dataclass
class _Definition:
    """A hoisted body. It is resolved on first use, because it may be used above where it is defined."""

    syntax: Lambda
    siblings: ChainMap[str, _Definition]
    jaxpr: Jaxpr | None = None
    is_started: bool = False


class _Resolver:
    def __init__(self, document: Document, threefry_partitionable: bool | None) -> None:
        self._document = document
        self._error = document.error
        is_new = threefry_partitionable is None and _SIGNS_OF_NEW_TEXT.search(document.text)
        self._partitionable = True if is_new else threefry_partitionable
        self._is_x64 = any(dtype in document.text for dtype in (":f64[", ":i64[", ":c128["))
        self._literals: dict[tuple[str, ArrayType], Literal] = {}
        self._heights: dict[Jaxpr, int] = {}
        self._guessed: set[Jaxpr] = set()  # the jaxprs in which an output printed as `_` could be one of several
        self._open: list[int] = []  # for each jaxpr being resolved, the height of its tallest body so far

    def program(self, program: Program, outer: ChainMap[str, _Definition], results: Sequence[Var]) -> Jaxpr:
        """`results` are the binders that receive the program's results, which may be literals without types."""
        definitions = outer.new_child() if program.definitions else outer
        for token, syntax in program.definitions:
            name = token[len("let") : -len("=")].strip()
            if name in definitions.maps[0]:
                raise self._error(f"{name} is defined twice", token)
            definitions[name] = _Definition(syntax, definitions)
        jaxpr = self._jaxpr(program.main, definitions, results)
        own = definitions.maps[0] if program.definitions else {}
        uncalled = [self._resolved(definition, ()) for definition in own.values() if definition.jaxpr is None]
        if uncalled:
            self._heights[whole := replace(jaxpr, uncalled=tuple(uncalled))] = self._heights[jaxpr]
            return whole
        return jaxpr

    def _jaxpr(self, syntax: Lambda, definitions: ChainMap[str, _Definition], results: Sequence[Var]) -> Jaxpr:
        self._open.append(0)
        self._check_nesting(syntax.start)
        scope: Scope = {}
        constvars, consts = self._constants(syntax.constvars, scope)
        invars = self._bind(syntax.invars, scope)
        eqns, unnamed = [], Unnamed()
        unnamed.add(invars, scope)
        for statement, following in zip(syntax.statements, [*syntax.statements[1:], None]):
            if isinstance(following, Statement):
                self._return_literals(statement, following, scope)
            if isinstance(statement, Statement):
                eqns.append(self._equation(statement, scope, definitions))
            else:
                eqns.append(self._ref_access(statement, scope))
            unnamed.add(eqns[-1].outvars, scope, not self._guessed.isdisjoint(eqns[-1].bodies()))
        receivers = results if len(results) == len(syntax.results) else [None] * len(syntax.results)
        outvars = tuple(
            (unnamed.output_for(receiver) if receiver and token == "_" else None)
            or self._atom(token, scope)
            or self._untyped_literal(token, receiver.type.dtype if receiver else None)
            for token, receiver in zip(syntax.results, receivers)
        )
        jaxpr = Jaxpr(constvars, invars, tuple(eqns), outvars, consts)
        if unnamed.has_guessed:
            self._guessed.add(jaxpr)
        self._heights[jaxpr] = self._open.pop() + 1
        return jaxpr

    def _check_nesting(self, at: Token) -> None:
        if len(self._open) + self._open[-1] > MAX_NESTING:
            raise self._error(f"jaxprs are nested past the limit of {MAX_NESTING}", at)

    def _constants(self, tokens: list[Token], scope: Scope) -> tuple[tuple[Var, ...], tuple[Any, ...] | None]:
        constvars: list[Var] = []
        values = {}
        for token in tokens:
            if token.type == "BINDER":
                constvars += self._bind([token], scope)
            else:
                values[constvars[-1]] = self._at(token, parse_array, token[1:], constvars[-1].type)
        lost = " ".join(f"{var.name}:{var.type}" for var in constvars if var not in values)
        if lost and (values or len(self._open) > 1):
            advice = "write each after its type, as in a:f32[2]=[1.0,2.0]"
            raise self._error(f"printing lost the values of the constants {lost}; {advice}", tokens[0])
        return tuple(constvars), None if lost else tuple(values.values())

    def _return_literals(self, statement: Statement | RefAccess, following: Statement, scope: Scope) -> None:
        """Gives a statement back its last operands, if they are such as `inf:f32[]` and were read as binders."""
        while following.binders and self._is_literal(statement, following, scope):
            statement.operands.append(following.binders.pop(0))

    def _is_literal(self, statement: Statement | RefAccess, following: Statement, scope: Scope) -> bool:
        """Whether the first binder of `following` is really a literal. JAX's layout and order of names tell."""
        token = following.binders[0]
        name = token.partition(":")[0]
        if name not in _NEXT_NAME or not token.endswith("[]"):
            return False
        if len(following.binders) == 1:  # Older releases print `=` before an equation without results.
            return token.line != following.primitive.line
        after, start = following.binders[1], token.start_pos or 0
        if after.line == token.line and not self._document.text[start - (token.column or 1) + 1 : start].strip():
            return False
        is_taken = name in scope or any(binder.startswith(f"{name}:") for binder in statement.binders)
        return is_taken or not after.startswith(f"{_NEXT_NAME[name]}:")

    def _equation(self, statement: Statement, scope: Scope, definitions: ChainMap[str, _Definition]) -> Eqn:
        at = statement.primitive
        primitive = str(at)
        if primitive in text_params.CALLBACKS and primitive not in USER_RULES:
            advice = "compile the live jaxpr, or supply a stand-in with register_rule"
            raise self._error(f"printing lost the Python function that {primitive} calls; {advice}", at)
        results: Scope = {}
        outvars = self._bind(statement.binders, results)
        params = {}
        for parameter in statement.parameters:
            key = parameter.key[:-1]
            if key in params:
                raise self._error(f"the parameter {key} is given twice", parameter.key)
            if not is_irrelevant(primitive, key):
                params[key] = self._parameter(parameter, definitions, outvars)
        primitive, params, operands = older.modernise(primitive, params, statement.operands)
        params = {key: value for key, value in params.items() if not is_irrelevant(primitive, key)}
        self._at(at, text_params.restore, primitive, params, outvars)
        if primitive in USES_THREEFRY_FLAG and params.setdefault("partitionable", self._partitionable) is None:
            raise self._error(
                f"printing lost jax_threefry_partitionable, which decides what {primitive} gives; "
                "pass threefry_partitionable=True (the default from jax 0.5) or False (the default before)",
                at,
            )
        invars = self._operands(operands, scope, lambda *known: older.literal_dtype(primitive, params, *known), outvars)
        scope.update(results)
        try:
            return spell(primitive, params, invars, outvars, self._source(at))
        except (LookupError, TypeError):
            raise self._error(f"the parameters of {primitive} are missing or malformed", at) from None

    def _operands(
        self, tokens: list[Token], scope: Scope, implied_dtype: Callable[..., str | None], outvars: tuple[Var, ...]
    ) -> tuple[Atom, ...]:
        atoms = [self._atom(token, scope) for token in tokens]
        dtypes = [atom.type.dtype if atom else None for atom in atoms] if None in atoms else ()
        return tuple(
            [
                atom or self._untyped_literal(token, implied_dtype(dtypes, outvars, position))
                for position, (atom, token) in enumerate(zip(atoms, tokens))
            ]
        )

    def _ref_access(self, access: RefAccess, scope: Scope) -> Eqn:
        def atom(word: str) -> Atom:
            token = access.place.update("NAME" if word.isidentifier() else "LITERAL", word)
            return self._atom(token, scope) or self._untyped_literal(token, "int32")

        ref, indices, indexers, shape = self._at(access.place, parse_place, access.place, atom)
        values = self._operands(access.operands, scope, lambda *_: ref.type.dtype, ())
        outvars = self._bind(access.binders, scope)
        if access.primitive == "swap" and not outvars:
            outvars = (Var("_", ArrayType(ref.type.dtype, shape)),)
        invars = (ref, *values, *indices)
        return Eqn(access.primitive, {"indexers": indexers}, invars, outvars, self._source(access.place))

    def _parameter(self, parameter: Parameter, definitions: ChainMap[str, _Definition], results: Sequence[Var]) -> Any:
        key, value = parameter.key[:-1], parameter.value
        if key in ("cond_jaxpr", "select_jaxpr"):
            results = ()
        if value is None:
            return ""
        if isinstance(value, list):
            return tuple(self._body(item, definitions, results) for item in value)
        if isinstance(value, Program):
            return self._body(value, definitions, results)
        if key == "branches" and value.startswith("("):
            names = re.findall(r"[^\s(),]+", value)
            return tuple(self._body(value.update(value=name), definitions, results) for name in names)
        if (key.endswith("jaxpr") or key == "call") and (value in definitions or value.isidentifier()):
            return self._body(value, definitions, results)
        return parse_parameter(str(value))

    def _body(
        self, syntax: Token | Program, definitions: ChainMap[str, _Definition], results: Sequence[Var]
    ) -> Jaxpr | None:
        if isinstance(syntax, Program):
            jaxpr, at = self.program(syntax, definitions, results), syntax.main.start
        elif syntax == "None":
            return None
        else:
            jaxpr, at = self._defined(syntax, definitions, results), syntax
        self._open[-1] = max(self._open[-1], self._heights[jaxpr])
        self._check_nesting(at)
        return jaxpr

    def _defined(self, name: Token, definitions: ChainMap[str, _Definition], results: Sequence[Var]) -> Jaxpr:
        definition = definitions.get(name)
        if definition is None:
            raise self._error(f"no jaxpr is named {name}; the text should start with `let {name} = {{ lambda`", name)
        if definition.is_started and definition.jaxpr is None:
            raise self._error(f"{name} calls itself", name)
        return definition.jaxpr or self._resolved(definition, results)

    def _resolved(self, definition: _Definition, results: Sequence[Var]) -> Jaxpr:
        definition.is_started = True
        definition.jaxpr = self._jaxpr(definition.syntax, definition.siblings, results)
        return definition.jaxpr

    def _bind(self, tokens: list[Token], scope: Scope) -> tuple[Var, ...]:
        binders = []
        for token in tokens:
            name, _, type_ = token.partition(":")
            binders.append(Var(name, self._at(token, parse_type, type_)))
            if name != "_":
                scope[name] = binders[-1]
        return tuple(binders)

    def _atom(self, token: Token, scope: Scope) -> Atom | None:
        """None stands for a literal without a type."""
        if token.type == "NAME":
            if token == "_" and token not in scope:
                raise self._error("printing lost which value _ stands for here; give that value a name", token)
            if token not in scope and token not in _WORDS_THAT_ARE_LITERALS:
                raise self._error(f"{token} is not defined here", token)
            return scope.get(token)
        value, _, type_ = token.partition(":")
        return self._literal(token, value, self._at(token, parse_type, type_)) if type_ else None

    def _untyped_literal(self, token: Token, dtype: str | None) -> Literal:
        value = self._at(token, parse_scalar, token)
        if dtype is None or isinstance(value, bool) or (isinstance(value, complex) and "complex" not in dtype):
            dtype = older.default_dtype(value, self._is_x64)
        return self._literal(token, str(token), ArrayType(dtype, ()))

    def _literal(self, at: Token, text: str, type_: ArrayType) -> Literal:
        if (text, type_) not in self._literals:
            self._literals[text, type_] = Literal(self._at(at, parse_array, text, type_), type_)
        return self._literals[text, type_]

    def _at(self, token: Token, function: Callable[..., T], *args: Any) -> T:
        """Calls a function that knows nothing of positions, and blames a token for its complaints."""
        try:
            return function(*args)
        except SymbolicShapeError as error:
            raise self._error(str(error), token, UnsupportedError) from None
        except ValueError as error:
            raise self._error(str(error), token) from None

    def _source(self, token: Token) -> Source:
        return Source(self._document.name, token.line or 0, self._document.text, token.start_pos or 0)

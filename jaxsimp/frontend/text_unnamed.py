"""What `_` means where it is used. JAX prints a `jit`'s body with the caller's names, `_` for unused results too:

b:f32[] _:f32[] = jit[jaxpr={ lambda ; a:f32[]. let _:f32[] = neg a; b:f32[] = sin _ in (b, _) }] a
"""

from collections.abc import Sequence

from jaxsimp.concrete import Var


class Unnamed:
    """The binders named `_` so far in one jaxpr."""

    def __init__(self) -> None:
        self._binders: list[Var] = []
        self._is_exact = True
        self.has_guessed = False

    def add(self, binders: Sequence[Var], scope: dict[str, Var], are_guesses: bool = False) -> None:
        """`_` is in scope only while it can mean just one value."""
        new = [var for var in binders if var.name == "_"]
        if new:
            self._binders += new
            self._is_exact = len(self._binders) == 1 and not are_guesses
            scope.pop("_", None)
            if self._is_exact:
                scope["_"] = new[0]

    def output_for(self, result: Var) -> Var | None:
        """Any value of the right type will do for a result that the caller does not use."""
        if result.name != "_":
            return None
        self.has_guessed |= not self._is_exact
        return next((var for var in self._binders if var.type == result.type), None)

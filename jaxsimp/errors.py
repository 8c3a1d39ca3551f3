"""What a bad program raises. Bad arguments to a call raise `TypeError` or `ValueError` instead."""

from typing import Self

_CONTEXT = 80  # how many characters of a long line to show on each side of the caret


class Error(Exception):
    """A program that jaxsimp cannot compile. `line` and `column` count from 1, and are None unless it is text."""

    def __init__(self, message: str, line: int | None = None, column: int | None = None) -> None:
        super().__init__(message)
        self.line = line
        self.column = column

    @classmethod
    def in_text(cls, message: str, name: str, text: str, offset: int) -> Self:
        """An error whose message shows the line, with a caret under the character at `offset`."""
        line, start = text.count("\n", 0, offset) + 1, text.rfind("\n", 0, offset) + 1
        column = offset - start + 1
        start = max(start, offset - _CONTEXT)
        shown = text[start : offset + _CONTEXT].partition("\n")[0]
        shown = "".join(character if character.isprintable() else " " for character in shown)
        return cls(f"{name}:{line}:{column}: {message}\n  {shown}\n  {' ' * (offset - start)}^", line, column)


class ParseError(Error):
    """Text or a file that is not a well-formed, well-typed jaxpr."""


class UnsupportedError(Error):
    """A valid program that uses a primitive, type or parameter which jaxsimp lacks."""

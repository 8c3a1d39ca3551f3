"""What a bad program raises. Bad arguments to a call raise `TypeError` or `ValueError` instead."""


class Error(Exception):
    """A program that jaxsimp cannot compile."""


class ParseError(Error):
    """Text that is not a jaxpr. The message shows the line, with a caret under the column."""

    def __init__(self, message: str, line: int | None = None, column: int | None = None) -> None:
        super().__init__(message)
        self.line = line
        self.column = column


class UnsupportedError(Error):
    """A valid program that uses a primitive, type or parameter which jaxsimp lacks."""

"""Colours each stage's text, from the terminal's own palette."""

from typing import Any, ClassVar

from pygments import highlight
from pygments.formatters.terminal import TerminalFormatter
from pygments.lexer import RegexLexer
from pygments.lexers.asm import GasLexer, LlvmLexer
from pygments.token import Keyword, Literal, Name, Number, String, Text, Token

_NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d+)?j?|(?:inf|nan|True|False|None)\b"


class _JaxprLexer(RegexLexer):  # type: ignore[misc]
    tokens: ClassVar[Any] = {
        "root": [
            (r"(?:lambda|let|in)\b", Keyword),
            (r"(?<=:)(?:Ref\{)?[\w<>]+\[[\d,]*\]\}?", Keyword.Type),
            (r"(?<== )[A-Za-z_][\w-]*", Name.Function),
            (r"'[^'\n]*'", String),
            (_NUMBER, Number),
            (r"\w+|\s+|.", Text),
        ]
    }


class _SimpLexer(RegexLexer):  # type: ignore[misc]
    """Imp is printed in the same way."""

    tokens: ClassVar[Any] = {
        "root": [
            (r"(?:for|reduce|foldr?|while|case|of|update|accumulate|external)\b", Keyword),
            (r"(?:alloc|lanes|parallel|range|read|segment|write)\b", Keyword),
            (r"Fin \d+|(?:Bool|Float|Int|Word)\w*", Keyword.Type),
            (_NUMBER, Number),
            (r"\w+|\s+|.", Text),
        ]
    }


_LEXERS = {"jaxpr": _JaxprLexer, "llvm": LlvmLexer, "asm": GasLexer}
_COLOURS = {Token: "", Keyword: "magenta", Keyword.Type: "cyan", Name.Function: "green", Literal: "yellow"}
_SCHEME = {token: (colour, colour) for token, colour in _COLOURS.items()}  # The same suit light and dark backgrounds.


def coloured(text: str, stage: str) -> str:
    lexer = _LEXERS.get(stage, _SimpLexer)(stripnl=False, ensurenl=False)
    return str(highlight(text, lexer, TerminalFormatter(colorscheme=_SCHEME)))

"""Phrases that messages share."""

from jaxsimp.concrete import Source


def at(source: Source | None) -> str:
    """Some equations have no line, such as those that a library makes under a transformation."""
    return f" at {source}" if source else ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"

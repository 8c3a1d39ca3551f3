"""`jaxsimp show`."""

import os
import sys

import click

import jaxsimp
from jaxsimp.cli.failure import reporting
from jaxsimp.cli.program import require_consts_option, takes_program
from jaxsimp.concrete import Jaxpr


@click.command()
@takes_program
@click.option(
    "--stage",
    type=click.Choice(["jaxpr", "simp", "opt", "imp", "llvm", "asm"]),
    default="opt",
    show_default=True,
    help="How far to compile.",
)
@click.option("--color/--no-color", default=None, help="Whether to colour the text.  [default: on a terminal]")
@click.option("--explain", is_flag=True, help="Report the loops, the stored arrays, memory and compile time instead.")
def show(jaxpr: Jaxpr, stage: str, color: bool | None, explain: bool) -> None:
    """Print a program at one stage of the compiler."""
    if explain:
        return click.echo(_compiled(jaxpr).explain())
    text = _at_stage(jaxpr, stage)
    if color or (color is None and _wants_colour()):
        from jaxsimp.cli.colour import coloured

        text = coloured(text, stage)
    click.echo(text, color=color)


def _wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _at_stage(jaxpr: Jaxpr, stage: str) -> str:
    if stage == "jaxpr":
        return str(jaxpr)
    if stage in ("simp", "opt"):
        return str(jaxsimp.simplify(jaxpr, optimize=stage == "opt"))
    compiled = _compiled(jaxpr)
    return str(compiled.imp if stage == "imp" else compiled.llvm_ir if stage == "llvm" else compiled.asm)


def _compiled(jaxpr: Jaxpr) -> "jaxsimp.Compiled":
    require_consts_option(jaxpr)
    with reporting(ValueError):  # a bad JAXSIMP_NUM_THREADS
        return jaxsimp.compile(jaxpr)

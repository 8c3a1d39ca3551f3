"""`jaxsimp export`."""

import click

import jaxsimp
from jaxsimp.cli.failure import reporting
from jaxsimp.cli.program import require_consts_option, takes_program
from jaxsimp.concrete import Jaxpr


@click.command()
@takes_program
@click.option("-o", "--out", metavar="PATH", required=True, help="Write PATH.h and PATH.o.")
@click.option("--name", metavar="NAME", help="The C function's name.  [default: the stem of PATH]")
@click.option("--target", metavar="TRIPLE", help="Such as aarch64-linux-gnu.  [default: this machine's]")
@click.option("--cpu", metavar="CPU", help="native, or a name such as skylake.  [default: the target's baseline]")
def export(jaxpr: Jaxpr, out: str, name: str | None, target: str | None, cpu: str | None) -> None:
    """Write a program as a C header and an object file."""
    require_consts_option(jaxpr)
    with reporting(ValueError):
        jaxsimp.export(jaxpr, out, name=name, target=target, cpu=cpu)

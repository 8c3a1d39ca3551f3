import os
import sys
from pathlib import Path

import click

from fuzz import campaign, planted

os.environ["JAXSIMP_CACHE_DIR"] = ""  # The cache knows nothing of patches to the compiler.
log_argument = click.argument("log", type=click.Path(dir_okay=False, path_type=Path))


@click.group()
def main():
    """Compares random programs with JAX."""


@main.command()
@log_argument
@click.option("--count", default=20_000, show_default=True)
@click.option("--seed", default=0, help="The first batch's.")
def run(log, count, seed):
    """Tries programs until LOG has enough."""
    campaign.run(log, count, seed)
    sys.exit(not campaign.summarise(log))


@main.command()
@log_argument
def summary(log):
    """Prints the counts and the failures in LOG."""
    sys.exit(not campaign.summarise(log))


@main.command()
@click.argument("seed", type=int)
@click.argument("number", type=int)
@click.option("--may-crash", is_flag=True, help="Try each candidate in a process of its own.")
def shrink(seed, number, may_crash):
    """Prints the smallest form of a program that failed."""
    campaign.shrink(seed, number, may_crash)


@main.command()
@click.argument("pattern", default="")
@click.option("--count", default=3000, show_default=True, help="The most programs to try.")
@click.option("--seed", default=0, help="The first batch's.")
def plant(pattern, count, seed):
    """Shows that programs catch planted faults: those whose names hold PATTERN."""
    if missed := planted.hunt(count, seed, pattern):
        sys.exit("Not caught:\n" + "\n".join(missed))


main()

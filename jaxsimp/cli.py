"""The command line. It exits with 1 for a bad program or file, 2 for bad usage, and 3 if results differ from JAX's."""

import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from importlib import metadata
from pathlib import Path
from typing import Annotated, NoReturn

import numpy as np
import typer

import jaxsimp
from jaxsimp import frontend
from jaxsimp.concrete import Jaxpr
from jaxsimp.errors import Error
from jaxsimp.frontend.constants import with_consts

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


class Stage(StrEnum):
    JAXPR = "jaxpr"
    SIMP = "simp"
    OPT = "opt"
    IMP = "imp"
    LLVM = "llvm"
    ASM = "asm"


File = Annotated[
    Path,
    typer.Argument(
        help="A printed jaxpr, or - for standard input.", metavar="FILE", exists=True, dir_okay=False, allow_dash=True
    ),
]
Consts = Annotated[
    Path | None,
    typer.Option(
        help="The constvars' values, in order: a .npz file, or a .npy file for one.", exists=True, dir_okay=False
    ),
]
Partitionable = Annotated[
    bool | None,
    typer.Option(help="Which random stream old text means. It is on by default from jax 0.5.", show_default=False),
]


def main() -> None:
    app(prog_name="jaxsimp")


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        with _reporting(metadata.PackageNotFoundError):
            typer.echo(f"jaxsimp {metadata.version('jaxsimp')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Compiles JAX's jaxprs to native CPU code."""


@app.command()
def show(
    file: File,
    stage: Annotated[Stage, typer.Option(help="How far to compile.")] = Stage.OPT,
    consts: Consts = None,
    threefry_partitionable: Partitionable = None,
) -> None:
    """Print a jaxpr as it stands at one stage of the compiler."""
    with _reporting(Error):
        typer.echo(_at_stage(_load(file, consts, threefry_partitionable), stage))


@app.command()
def bench(
    file: File,
    consts: Consts = None,
    threefry_partitionable: Partitionable = None,
    seed: Annotated[int, typer.Option(help="The seed of the random arguments.", min=0)] = 0,
) -> None:
    """Check a jaxpr's results against jax.jit on random arguments, and race the two."""
    with _reporting(Error):
        jaxpr = _load(file, consts, threefry_partitionable)
        jaxsimp.simplify(jaxpr, optimize=False)  # Our errors for bad text are better than those that JAX would raise.

    import jax  # Only now, so that other commands and mistakes do not wait for it.

    from jaxsimp import racing
    from jaxsimp.interop.rebuild import needs_x64, rebuild_function

    rng = np.random.default_rng(seed)
    with (
        _reporting(Error, MemoryError, ValueError),
        _reporting(racing.MismatchError, status=3),
        jax.enable_x64(needs_x64(jaxpr)),
    ):
        with _reporting(ValueError):
            args = [racing.random_value(var.type, rng) for var in jaxpr.invars]
            if jaxpr.consts is None:
                typer.echo("The constants are random too; --consts gives their values.", err=True)
                jaxpr = with_consts(jaxpr, [racing.random_value(var.type, rng) for var in jaxpr.constvars])
        racing.warm_up()
        timings = racing.measure(rebuild_function(frontend.read(jaxpr)), args, jaxpr)
    typer.echo(f"The results agree with jax.jit {jax.__version__}.")
    typer.echo(f"{'':12}{'jax.jit':>12}{'jaxsimp':>12}{'speed-up':>10}")
    for label, scale, theirs, ours in (
        ("run, us", 1e6, timings.xla_run, timings.our_run),
        ("compile, ms", 1e3, timings.xla_compile, timings.our_compile),
    ):
        typer.echo(f"{label:12}{theirs * scale:12.2f}{ours * scale:12.2f}{theirs / ours:9.2f}x")


def _at_stage(jaxpr: Jaxpr, stage: Stage) -> str:
    if stage is Stage.JAXPR:
        return str(jaxpr)
    if stage in (Stage.SIMP, Stage.OPT):
        return str(jaxsimp.simplify(jaxpr, optimize=stage is Stage.OPT))
    if jaxpr.consts is None:
        lost = " ".join(f"{var.name}:{var.type}" for var in jaxpr.constvars)
        raise Error(f"printing lost the values of the constants {lost}; give them with --consts")
    with _reporting(ValueError):
        compiled = jaxsimp.compile(jaxpr)
    return str(compiled.imp if stage is Stage.IMP else compiled.llvm_ir if stage is Stage.LLVM else compiled.asm)


def _load(file: Path, consts: Path | None, threefry_partitionable: bool | None) -> Jaxpr:
    with _reporting(OSError, UnicodeDecodeError):
        if str(file) == "-":
            jaxpr = frontend.parse(sys.stdin.buffer.read().decode(), threefry_partitionable, name="<stdin>")
        else:
            jaxpr = frontend.load(file, threefry_partitionable)
    if consts is None:
        return jaxpr
    with _reporting(TypeError, ValueError):
        return with_consts(jaxpr, _load_arrays(consts))


def _load_arrays(path: Path) -> list[np.ndarray]:
    try:
        with path.open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            return [loaded] if isinstance(loaded, np.ndarray) else list(loaded.values())
    except (OSError, EOFError, ValueError, zipfile.BadZipFile):
        _fail(f"{path} is not a readable .npy or .npz file of numbers")


@contextmanager
def _reporting(*mistakes: type[Exception], status: int = 1) -> Iterator[None]:
    """Turns a user's mistake into a message. Any other exception is our fault, and keeps its traceback."""
    try:
        yield
    except mistakes as mistake:
        _fail(str(mistake), status)


def _fail(message: str, status: int = 1) -> NoReturn:
    typer.echo(f"error: {message}", err=True)
    raise typer.Exit(status)

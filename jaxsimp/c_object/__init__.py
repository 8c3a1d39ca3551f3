"""Writes a program as a C header and an object file, through the same back end as the JIT."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxsimp.c_object.cpus import target_for
from jaxsimp.c_object.entry import standalone_module
from jaxsimp.c_object.header import check_name, write_header
from jaxsimp.c_object.signature import signature_of
from jaxsimp.effects import Callback
from jaxsimp.errors import UnsupportedError
from jaxsimp.frontend import read
from jaxsimp.frontend.atomic import replacing
from jaxsimp.frontend.constants import require_consts
from jaxsimp.rules import has_rule
from jaxsimp.runtime import jit
from jaxsimp.stages import Stages
from jaxsimp.to_simp import purified


def export(
    source: Any,
    path: str | os.PathLike[str],
    consts: Iterable[Any] | None = None,
    name: str | None = None,
    target: str | None = None,
    cpu: str | None = None,
    threefry_partitionable: bool | None = None,
) -> None:
    """Writes `path.h` and `path.o`, which define a C function that needs neither Python nor JAX.

    `name` is the function's, and defaults to the path's stem. `target` is a triple such as "aarch64-linux-gnu", and
    defaults to this machine's. `cpu` is "native" or LLVM's name for a CPU, and defaults to the architecture's baseline.
    """
    base = Path(path).with_suffix("") if Path(path).suffix in (".h", ".o") else Path(path)
    check_name(name := base.stem if name is None else name)
    machine = target_for(target, cpu)
    jaxpr = read(source, consts, has_rule, threefry_partitionable)
    require_consts(jaxpr)
    program = Stages(purified(jaxpr, _refuse), machine).program()
    signature = signature_of(name, jaxpr, source)
    module = standalone_module(signature, program, machine)
    code = jit.to_object(module.text, machine)
    with replacing(f"{base}.h") as header_file, replacing(f"{base}.o") as object_file:
        header_file.write(write_header(signature, module, machine).encode())
        object_file.write(code)


def _refuse(callback: Callback) -> Any:
    raise UnsupportedError(f"{callback.primitive} at {callback.source} calls Python, which an exported program lacks")

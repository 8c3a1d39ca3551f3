"""What the tests of the core share: targets, memory with a wall behind it, and fresh interpreters."""

import ctypes
import mmap
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import jax
import numpy as np

from jaxsimp.compiled import Compiled
from jaxsimp.frontend import read
from jaxsimp.rules import has_rule
from jaxsimp.runtime.jit import host
from jaxsimp.target import Target

ROOT = Path(__file__).parents[2]
AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma")  # for code that is looked at but not run
TARGETS = {"host": host()}
if host().is_x86:
    TARGETS["sse4.2"] = Target(host().triple, "nehalem", "+sse4.2")


class WideTarget(Target):
    """Makes the choices that AVX-512 would. LLVM splits the vectors, so the code runs on any host."""

    vector_bytes, vector_registers = 64, 32


ALL_TARGETS = TARGETS | {"wide": WideTarget(host().triple, host().cpu, host().features)}


def concrete(fn, *args):
    return read(jax.make_jaxpr(fn)(*args), None, has_rule, None)


def compile_for(target, fn, *args):
    return Compiled(concrete(fn, *args), target)


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def walled(array, at_end=True):
    """A read-only copy that touches a page which may not be read, so that a stray access ends the process."""
    array, page = np.asarray(array), mmap.PAGESIZE
    span = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, span + 2 * page), np.uint8)
    start = page + (span - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    for offset, length, protection in ((0, span + 2 * page, 0), (page, span, mmap.PROT_READ)):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), length, protection) == 0
    return copy


def run_python(script, **environment):
    """What the script prints, in an interpreter of its own."""
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout

import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import jaxsimp
from jaxsimp import racing
from jaxsimp.cli import app

PRINTED = Path(__file__).parent / "printed" / "0.12.2"
SIN = PRINTED / "sin_rank2.jaxpr"
TABLE = PRINTED / "closed_over_table.jaxpr"


@pytest.fixture(autouse=True)
def short_races(monkeypatch):
    monkeypatch.setattr(racing, "BATCH_SECONDS", 0)


def run(*args, status=0, stdin=None):
    result = CliRunner().invoke(app, list(map(str, args)), input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_version_is_the_packages(monkeypatch):
    monkeypatch.setattr(metadata, "version", {"jaxsimp": "1.2.3"}.get)
    assert run("--version") == "jaxsimp 1.2.3\n"


def test_show_prints_each_stage():
    assert "b:f32[3,4] = sin a" in run("show", SIN, "--stage", "jaxpr")
    assert run("show", SIN, "--stage", "simp") == f"{jaxsimp.simplify(SIN, optimize=False)}\n"
    assert run("show", SIN) == f"{jaxsimp.simplify(SIN)}\n"
    assert run("show", SIN, "--stage", "imp") == f"{jaxsimp.compile(SIN).imp}\n"
    assert "define " in run("show", SIN, "--stage", "llvm")
    assert ".globl" in run("show", SIN, "--stage", "asm")


def test_a_dash_is_standard_input():
    assert run("show", "-", "--stage", "jaxpr", stdin=SIN.read_bytes()) == run("show", SIN, "--stage", "jaxpr")


def test_constants_come_from_either_kind_of_file(tmp_path):
    table = np.full((5, 3), 0.25, np.float32)
    np.save(tmp_path / "one.npy", table)
    np.savez(tmp_path / "all.npz", table)
    for name in ("one.npy", "all.npz"):
        assert "a:f32[5,3]=[0.25," in run("show", TABLE, "--stage", "jaxpr", "--consts", tmp_path / name)


def test_mistakes_get_a_message_and_a_status(tmp_path):
    np.save(tmp_path / "wrong.npy", np.zeros(2, np.float32))
    old_random = "{ lambda ; a:key<fry>[]. let b:key<fry>[2] = random_split[shape=(2,)] a in (b,) }"
    assert "<stdin>:1:1: expected a jaxpr" in run("show", "-", stdin="hello", status=1)
    assert "utf-8" in run("show", "-", stdin=b"\xff", status=1)
    assert "threefry_partitionable" in run("show", "-", stdin=old_random, status=1)
    assert "False" in run("show", "-", "--stage", "jaxpr", "--no-threefry-partitionable", stdin=old_random)
    assert "a:f32[5,3]; give them with --consts" in run("show", TABLE, "--stage", "llvm", status=1)
    assert "consts[0] is f32[2]" in run("show", TABLE, "--consts", tmp_path / "wrong.npy", status=1)
    assert "not a readable .npy" in run("show", TABLE, "--consts", SIN, status=1)
    assert "FILE" in run("show", tmp_path / "absent.jaxpr", status=2)


def test_bench_refuses_a_bad_program_before_jax_sees_it():
    assert "sine" in run("bench", "-", stdin=SIN.read_text().replace("sin", "sine"), status=1)


def test_bench_checks_and_races():
    output = run("bench", TABLE)
    assert all(words in output for words in ("constants are random", "results agree", "run, us", "compile, ms"))


def test_bench_reports_a_wrong_result(monkeypatch):
    compile_ = jaxsimp.compile
    monkeypatch.setattr(racing, "warm_up", lambda: None)
    monkeypatch.setattr(jaxsimp, "compile", lambda source: lambda *args: -compile_(source)(*args))
    assert "result 0 differs from that of jax.jit" in run("bench", SIN, status=3)


def test_the_module_runs_as_a_program():
    command = [sys.executable, "-m", "jaxsimp", "show", SIN, "--stage", "jaxpr"]
    assert "sin a" in subprocess.check_output(command, cwd=Path(__file__).parent.parent, text=True)

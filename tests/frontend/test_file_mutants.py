"""Whatever is done to a saved file or to Dex's JSON, it compiles or raises an `Error`.

The checker, which the tests run after every pass, proves that a program which compiles stays in bounds.
"""

import copy
import json
import random
from pathlib import Path

import jax
import pytest
from saved_files import unzipped, zipped
from spelling_cases import CASES

import jaxsimp

DEX = Path(__file__).parents[1] / "saved" / "dex_scan.json"
SEEDS = range(60)

NUMBERS = (0, 1, -1, 2, 65, 2**31, 2**40, 2**63, 10**30)
STRANGERS = (None, True, 1.5, "", "text", [], [[]], {}, {"jaxpr": 0}, {"array": 0}, {"opaque": "x"}, *NUMBERS)
WORDS = "bool uint8 float64 bfloat16 complex64 int4 float0 token key<fry> key<x> i8 f64 c64 external new_ref scan while"


def places(node):
    """Each list or dict in a document, with each of its keys."""
    if isinstance(node, list | dict):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


def edited(document, rng):
    """Most edits keep the kind of the value, so that they get past the schema and reach the compiler."""
    document = copy.deepcopy(document)
    everywhere = list(places(document))
    node, key = rng.choice(everywhere)
    value, chance = node[key], rng.random()
    if chance < 0.15:
        del node[key]
    elif chance < 0.3:
        node[key] = rng.choice(STRANGERS)
    elif chance < 0.45 and isinstance(node, list):
        node.insert(rng.randrange(len(node)), value)
    elif chance < 0.7 and type(value) is int:
        node[key] = rng.choice((value + 1, value - 1, rng.choice(NUMBERS)))
    elif chance < 0.7 and type(value) is str:
        node[key] = rng.choice(WORDS.split())
    else:
        node[key] = copy.deepcopy(rng.choice([each[at] for each, at in everywhere if type(each[at]) is type(value)]))
    return document


def damaged(data, rng):
    """Headers are at the ends, so half of the damage goes there."""
    at = rng.choice((rng.randrange(len(data)), rng.randrange(-128, 128) % len(data)))
    return data[:at] + rng.randbytes(rng.randrange(3)) + data[at + rng.choice((0, 1, 1, 2, len(data))) :]


def saved_mutant(original, path, rng):
    program, members = unzipped(original)
    chance = rng.random()
    if chance < 0.1:
        path.write_bytes(damaged(original.read_bytes(), rng))
    elif chance < 0.2 and members:
        name = rng.choice(sorted(members))
        zipped(path, program, members | {name: damaged(members[name], rng)})
    else:
        zipped(path, edited(program, rng), members)


def dex_mutant(original, path, rng):
    data = original.read_bytes()
    path.write_bytes(damaged(data, rng) if rng.random() < 0.2 else json.dumps(edited(json.loads(data), rng)).encode())


def outcomes(mutate, original, path, seeds):
    for seed in seeds:
        mutate(original, path, random.Random(seed))
        try:
            jaxsimp.compile(path)
            yield "compiled"
        except jaxsimp.ParseError:
            yield "unreadable"
        except jaxsimp.Error:
            yield "refused"
        except Exception as error:
            raise AssertionError(f"the mutant with seed {seed} crashed") from error


@pytest.mark.parametrize("name", CASES)
def test_saved_files(name, tmp_path):
    function, args = CASES[name]
    jaxsimp.save(jax.make_jaxpr(function)(*args), tmp_path / "original")
    seen = set(outcomes(saved_mutant, tmp_path / "original", tmp_path / "mutant", SEEDS))
    assert seen == {"compiled", "unreadable", "refused"}


def test_dex_json(tmp_path):
    seen = set(outcomes(dex_mutant, DEX, tmp_path / "mutant", range(5 * len(SEEDS))))
    assert seen == {"compiled", "unreadable", "refused"}

"""Edits to printed jaxprs, such as people make by hand or by accident."""

import re

_PIECE = re.compile(r"-?\d+(?:\.\d+)?|[\w-]+|\s+|.")
_NUMBERS = ["0", "1", "2", "-1", "7", "64", "1.5", "1000003", str(2**31), str(2**40), str(2**55), str(10**30), "nan"]
_VALUES = ["None", "True", "()", "(0,)", "((),)", "(None, 1)", "'x'", "float32", "bool", "{}", "1j", "", *_NUMBERS]
_DTYPES = ["f32", "f64", "f16", "bf16", "i32", "i8", "u32", "u4", "bool", "c64", "key<fry>", "float0", "token"]


def mutant(text, others, rng):
    """`others` are the texts from which to borrow."""
    for _ in range(rng.choice([1, 1, 1, 2])):
        text = rng.choice(_EDITS)(text, rng.choice(others), rng)
    return text


def _replace_one(text, pattern, choices, rng):
    matches = list(re.finditer(pattern, text))
    if not matches or not choices:
        return text
    match = rng.choice(matches)
    return text[: match.start()] + match.expand(rng.choice(choices)) + text[match.end() :]


def _replace_all(text, pattern, choices, rng):
    """Such an edit tends to leave the program well typed, and so reaches the later stages."""
    return re.sub(
        rf"(?<![\w.]){re.escape(rng.choice(re.findall(pattern, text) or ['0']))}(?![\w.])", rng.choice(choices), text
    )


def _splice(text, other, rng):
    pieces = _PIECE.findall(text)
    at = rng.randrange(len(pieces) + 1)
    pieces[at : at + rng.randrange(3)] = rng.sample(_PIECE.findall(other), rng.randrange(3))
    return "".join(pieces)


def _move_line(text, other, rng):
    lines = text.split("\n")
    lines[(at := rng.randrange(len(lines))) : at + rng.randrange(2)] = rng.sample(lines, rng.randrange(2))
    return "\n".join(lines)


_NAME, _PRIMITIVE, _DTYPE = r"(?<=[ (])[a-z]{1,2}(?=[\s,;)])", r"(?<= = )[\w-]+", r"(?<=[:{])\w+(?:<\w+>)?(?=\[)"
_EDITS = [
    _splice,
    _move_line,
    lambda text, other, rng: _replace_one(text, r"(?<![\w.])\d+\b", _NUMBERS, rng),
    lambda text, other, rng: _replace_all(text, r"(?<=[\[,=])\d+", _NUMBERS, rng),
    lambda text, other, rng: _replace_one(text, _DTYPE, _DTYPES, rng),
    lambda text, other, rng: _replace_all(text, _DTYPE, _DTYPES, rng),
    lambda text, other, rng: _replace_one(text, r":(\w+\[[\d,]*\])", [r":Ref{\1}", ":*", ":f32[]"], rng),
    lambda text, other, rng: _replace_one(text, r"(?<=\w=)(\([^()]*\)|[\w.]+)", _VALUES, rng),
    lambda text, other, rng: _replace_one(text, _NAME, [*re.findall(_NAME, text), "", r"\g<0> \g<0>", "1", "_"], rng),
    lambda text, other, rng: _replace_one(text, _PRIMITIVE, re.findall(_PRIMITIVE, other), rng),
]

"""Random programs as trees of steps, any of which can be deleted and still leave a well-typed program.

A step holds only an operation's name and a seed. It picks its operands among the values in scope while it is traced,
and forces them into the types that it needs. Floats hold small integers, so every result is exact in any order.
"""

import random
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

DTYPES = ("int32",) * 5 + ("float32",) * 5 + ("float64", "int64", "uint32", "int16", "int8", "uint8", "bool")
TINY, SHORT = (1, 2, 2, 3, 3, 4, 5, 6, 7, 7), (8, 8, 9, 12, 15, 16, 16, 17, 17)
MEDIUM, LONG = (31, 32, 33, 37, 63, 65, 130), (257, 1025, 4099)
ANY = TINY + SHORT + MEDIUM + LONG


class Theme(NamedTuple):
    """Most passes need a particular kind of program, which an even mixture would seldom be."""

    sizes: tuple[tuple[int, ...], ...]  # a program's axes have one length from each
    favourites: str = ""  # operations
    budget: int = 150_000  # the elements of one array


THEMES = (
    Theme((ANY, ANY, ANY)),
    Theme((TINY, TINY, SHORT), "scan switch update dot"),
    Theme((TINY, SHORT + MEDIUM + LONG), "vmap mapped"),
    Theme((TINY, SHORT, MEDIUM), "vmap mapped"),
    Theme((SHORT + MEDIUM, MEDIUM, ANY), "dot dot binary"),
    Theme((SHORT + MEDIUM, MEDIUM), "scan while_loop switch update"),
    Theme((TINY, MEDIUM, LONG, (1025, 20011, 70001)), "reduce histogram", 700_000),
)


class Step(NamedTuple):
    operation: str
    seed: int
    bodies: tuple[tuple["Step", ...], ...] = ()


def smaller(steps):
    """Every tree with one step deleted, or replaced by one of its bodies."""
    for position, step in reversed(list(enumerate(steps))):
        before, after = steps[:position], steps[position + 1 :]
        yield before + after
        for k, body in enumerate(step.bodies):
            yield before + body + after
            for shrunk in smaller(body):
                yield (*before, step._replace(bodies=(*step.bodies[:k], shrunk, *step.bodies[k + 1 :])), *after)


def _wrap(x):
    return jnp.floor(x) - 8 * jnp.floor(x / 8 + 0.5)


_wrap_both_ways = jax.custom_vjp(_wrap)
_wrap_both_ways.defvjp(lambda x: (_wrap_both_ways(x), None), lambda _, cotangent: (_wrap_both_ways(cotangent),))


def is_float(x):
    return jnp.issubdtype(x.dtype, jnp.floating)


def tamed(x):
    """Brings floats, and their cotangents, back to a few bits. Integers wrap by themselves."""
    return _wrap_both_ways(x) if is_float(x) else x


def cast(x, dtype):
    if x.dtype == dtype:
        return x
    if dtype == "bool":
        return x > 0 if is_float(x) else x & 1 == 1
    if jnp.issubdtype(dtype, jnp.floating) and x.dtype != bool and not is_float(x):
        return (x & 7).astype(dtype) - 3
    return x.astype(dtype)


def numeric(x):
    return x.astype("int32") if x.dtype == bool else x


def sample(rng, shape, dtype):
    return (
        np.random.default_rng(rng.getrandbits(32))
        .integers(-4 * (dtype != "bool"), 2 if dtype == "bool" else 9, shape)
        .astype(dtype)
    )


@dataclass
class Scope:
    """The values that a step may use, each under a name that does not change when other steps are deleted."""

    sizes: list[int]
    rng: random.Random
    values: dict[str, jax.Array]
    budget: int
    in_loop: bool = False
    num_outer: int = 0  # the values that a body closes over come first
    used: set[str] = field(default_factory=set)

    def inner(self, values, times=1, in_loop=False):
        """A body's scope. It makes the same choices however often JAX traces the body."""
        named = {f"{len(self.values)} {k}": value for k, value in enumerate(values)}
        return replace(
            self,
            rng=random.Random(str(self.rng.getstate()[1][-2:])),
            values=self.values | named,
            budget=max(self.budget // max(times, 1), 40),
            in_loop=self.in_loop or in_loop,
            num_outer=len(self.values),
        )

    def chance(self, probability):
        return self.rng.random() < probability

    def size(self, most):
        return self.rng.choice([size for size in self.sizes if size <= most] or [max(1, min(most, 2))])

    def shape(self, rank=None):
        shape = []
        for _ in range(self.rng.choice((0, 1, 1, 1, 2, 2, 2, 2, 3, 3)) if rank is None else rank):
            shape.append(self.size(self.budget // prod(shape)))
        return tuple(shape)

    def pick(self, where=lambda x: True):
        """Often the latest value that suits, so that steps form chains."""
        candidates = list(self.values.items())[self.num_outer if self.chance(0.75) else 0 :]
        names = [name for name, x in candidates if x.size <= self.budget and where(x)]
        salt, latest = self.rng.random(), self.chance(0.45)
        if not names:
            return None
        name = names[-1] if latest else max(names, key=lambda name: random.Random(f"{salt} {name}").random())
        self.used.add(name)
        return self.values[name]

    def array(self, rank=1):
        x = self.pick(lambda x: x.ndim >= rank)
        return self.like(self.shape(rank)) if x is None else x

    def like(self, shape, dtype=None):
        """Some value, forced into a type."""
        x = self.pick(lambda x: x.shape == tuple(shape)) if self.chance(0.6) else None
        x = self.pick() if x is None else x
        x = self.fit(sample(self.rng, shape, "int32") if x is None else x, shape)
        return cast(x, dtype or x.dtype)

    def fit(self, x, shape):
        x, shape = jnp.asarray(x), tuple(shape)
        while x.ndim > len(shape):
            axis = self.rng.randrange(x.ndim)
            x = tamed(numeric(x).sum(axis)) if self.chance(0.6) else jnp.take(x, x.shape[axis] // 2, axis, mode="clip")
        free, places = self.rng.sample(range(len(shape)), len(shape)), []
        for size in x.shape:
            places.append(free.pop(next((k for k, axis in enumerate(free) if shape[axis] == size), 0)))
        for axis, place in enumerate(places):
            x = self._resized(x, axis, min(x.shape[axis], shape[place]))
        for axis, place in enumerate(places):
            x = self._resized(x, axis, shape[place])
        return lax.broadcast_in_dim(x.transpose(np.argsort(places).tolist()), shape, sorted(places))

    def _resized(self, x, axis, size):
        have = x.shape[axis]
        if have == size:
            return x
        start = self.rng.randint(0, abs(have - size))
        if have > size:
            return lax.slice_in_dim(x, start, start + size, axis=axis)
        if self.chance(0.5):
            return lax.slice_in_dim(jnp.repeat(x, -(-size // have), axis), 0, size, axis=axis)
        widths = [(start, size - have - start, 0) if k == axis else (0, 0, 0) for k in range(x.ndim)]
        return lax.pad(x, np.ones((), x.dtype), widths)

    def index(self, size, shape=()):
        """Integers from data or from a loop's counter, sometimes out of range."""
        x = self.like(shape, "int32")
        return self.rng.choice((lambda: x, lambda: x + 1, lambda: size - 1 - x, lambda: x * 5 % (size + 1)))()

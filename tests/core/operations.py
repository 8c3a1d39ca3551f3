"""What the steps of a random program can do. Each takes a scope and its bodies, and gives the values that it makes."""

import random
from dataclasses import replace
from functools import partial
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from recipes import DTYPES, Step, cast, is_float, numeric, sample, tamed

OPERATIONS, WEIGHTS, BODIES = {}, {}, {}
MAX_DEPTH = 3


def operation(weight, bodies=0):
    def register(fn):
        OPERATIONS[fn.__name__], WEIGHTS[fn.__name__], BODIES[fn.__name__] = fn, weight, bodies
        return fn

    return register


def random_steps(rng, count, favourites, depth=0):
    names = [name for name in OPERATIONS if depth < MAX_DEPTH or not BODIES[name]]
    weights = [WEIGHTS[name] + favourites.count(name) * 25 / (1 + 3 * depth) for name in names]
    return tuple(
        Step(
            name,
            rng.getrandbits(32),
            tuple(random_steps(rng, rng.randint(0, 3 - depth), favourites, depth + 1) for _ in range(BODIES[name])),
        )
        for name in rng.choices(names, weights, k=count)
    )


def run_steps(scope, steps):
    for step in steps:
        made = OPERATIONS[step.operation](replace(scope, rng=random.Random(step.seed)), *step.bodies)
        scope.values.update((f"{step.seed}.{k}", x) for k, x in enumerate(jax.tree.leaves(made)) if x.size)
    return scope


# Elementwise


def _mixed(s, x, y):
    if x.dtype == bool:
        return s.rng.choice((jnp.logical_and, jnp.logical_or, jnp.logical_xor))(x, y)
    functions = [
        jnp.add,
        jnp.add,
        jnp.subtract,
        jnp.multiply,
        lambda x, y: x * y + x,
        lambda x, y: jnp.where(x < y, x, y),
    ]
    if not is_float(x):
        # XLA takes x / x for 1, even where x is 0.
        functions += [jnp.bitwise_xor, jnp.maximum, lambda x, y: lax.div(x, y + 1), lax.rem, lambda x, y: x >> (y & 3)]
    function = s.rng.choice(functions)
    return function(x, y) if function is jnp.subtract and not s.in_loop else tamed(function(x, y))


@operation(12)
def binary(s):
    x = s.like(s.shape()) if s.chance(0.25) else s.array(0)
    return _mixed(s, x, s.like(x.shape, x.dtype))


@operation(4)
def unary(s):
    x = numeric(s.array(0))
    functions = [jnp.negative, jnp.abs, lambda x: tamed(x * 3 + 1), lambda x: x > 1, lambda x: x // 3, lambda x: x % 5]
    return s.rng.choice([*functions, lambda x: cast(x, s.rng.choice(DTYPES))])(x)


@operation(2)
def costly(s):
    """At these few integers, none of the functions is near enough to an integer for its rounding to matter."""
    x = tamed(cast(s.array(0), s.rng.choice(("float32", "float64"))))
    return tamed(jnp.floor(3 * s.rng.choice((jnp.sin, jnp.exp, jnp.arctan))(lax.stop_gradient(x))))


@operation(4)
def select(s):
    x = s.array(0)
    return jnp.where(s.like(s.rng.choice(((), x.shape)), "bool"), x, s.like(x.shape, x.dtype))


@operation(3)
def constant(s):
    shape, dtype = s.shape() or (s.size(s.budget),), s.rng.choice(DTYPES)
    first, second = (lax.broadcasted_iota("int32", shape, s.rng.randrange(len(shape))) for _ in range(2))
    choices = [first, first * 2 - second, first <= second + 1, first // 3 + second % 4, jnp.zeros(shape, dtype)]
    return s.rng.choice([*choices, jnp.asarray(sample(s.rng, shape, dtype))])


# Layout


@operation(4)
def rearrange(s):
    x = s.array()
    axis = s.rng.randrange(x.ndim)
    return s.rng.choice(
        (
            lambda: x.transpose(s.rng.sample(range(x.ndim), x.ndim)),
            lambda: jnp.flip(x, axis),
            lambda: jnp.roll(x, s.rng.randint(-3, 9), axis),
            lambda: jnp.roll(x, s.index(5), axis),
            lambda: s.fit(x, s.shape()),
        )
    )()


@operation(3)
def reshape(s):
    x = s.array()
    factor = s.rng.choice([k for k in range(1, 40) if x.size % k == 0])
    return x.reshape(s.rng.choice(((-1,), (factor, -1), (-1, factor), x.shape[::-1], (x.shape[-1], 1, -1))))


@operation(3)
def slices(s):
    x = s.array()
    starts = [s.rng.randrange(min(size, 3)) for size in x.shape]
    stops = [s.rng.randint(max(start + 1, size - 2), size) for start, size in zip(starts, x.shape)]
    return lax.slice(x, starts, stops, [s.rng.choice((1, 1, 1, 2, 3, 5)) for _ in x.shape])


@operation(3)
def pad(s):
    x = s.array()
    widths = [(s.rng.randint(-(n > 2), 2), s.rng.randint(-(n > 2), 2), int(s.chance(0.15))) for n in x.shape]
    return lax.pad(x, s.like((), x.dtype), widths)


@operation(3)
def join(s):
    x = s.array(0)
    parts = [x, *(s.like(x.shape, x.dtype) for _ in range(s.rng.randint(1, 2)))]
    if x.ndim and s.chance(0.6):
        axis = s.rng.randrange(x.ndim)
        parts[1] = lax.slice_in_dim(parts[1], 0, s.rng.randint(0, x.shape[axis]), axis=axis)
        return jnp.concatenate(parts, axis)
    return jnp.stack(parts, s.rng.randint(0, x.ndim))


# Reductions and contractions


@operation(7)
def reduce(s):
    x = numeric(s.array())
    axes = s.rng.sample(range(x.ndim), s.rng.randint(1, x.ndim))
    total = s.rng.choice(
        (
            lambda: tamed(x.sum(axes, x.dtype, keepdims=True)),
            lambda: tamed((tamed(x) * tamed(s.like(x.shape, x.dtype))).sum(axes, x.dtype, keepdims=True)),
            lambda: lax.stop_gradient(x).max(axes, keepdims=True),
            lambda: jnp.argmin(x, axes[0], keepdims=True),
            lambda: (x > 3).any(axes, keepdims=True),
        )
    )()
    return _mixed(s, x, cast(total, x.dtype)) if s.chance(0.3) else total.squeeze(axes[0] if total.size > 1 else None)


@operation(1)
def cumulative(s):
    x = numeric(s.array())
    return tamed(lax.cumsum(x, s.rng.randrange(x.ndim), reverse=s.chance(0.5)))


@operation(6)
def dot(s):
    x = tamed(numeric(s.like(s.shape(2)) if s.chance(0.3) else s.array()))
    left = s.rng.sample("abcdefgh"[: x.ndim], x.ndim)
    summed, batch = left[: s.rng.choice((1, 1, 1, 2))], left[2:][: s.rng.randint(0, 1)]
    right = [*summed, *batch, *"z"[: s.chance(0.8)]]
    s.rng.shuffle(right)
    sizes = dict(zip(sorted(left), x.shape)) | {"z": s.size(min(40 * s.budget // x.size, s.budget // max(x.shape)))}
    out = [letter for letter in sorted({*left, *right}) if letter not in summed]
    s.rng.shuffle(out)
    y = tamed(s.like([sizes[letter] for letter in right], x.dtype))
    return tamed(jnp.einsum(f"{''.join(sorted(left))},{''.join(right)}->{''.join(out)}", x, y))


@operation(2)
def convolve(s):
    rank, dtype, groups = s.rng.randint(1, 2), s.rng.choice(("float32", "float64")), s.rng.choice((1, 1, 1, 2))
    channels, features = (groups * s.size(17) for _ in range(2))
    extent = [s.size(max(3, int((s.budget / channels / 4) ** (1 / rank)))) for _ in range(rank)]
    x = tamed(s.like((s.rng.randint(1, 2), channels, *extent), dtype))
    kernel = tamed(s.like((features, channels // groups, *(s.rng.randint(1, 3) for _ in extent)), dtype))
    strides, dilation = ([s.rng.choice((1, 1, 2)) for _ in extent] for _ in range(2))
    return tamed(lax.conv_general_dilated(x, kernel, strides, "SAME", None, dilation, feature_group_count=groups))


@operation(1)
def pool(s):
    x = lax.stop_gradient(cast(s.array(), "int32"))
    window, strides = ([s.rng.choice((1, 1, 2, 3)) for _ in x.shape] for _ in range(2))
    return lax.reduce_window(x, np.int32(0), s.rng.choice((lax.add, lax.max)), window, strides, "SAME")


# Indexing


def _window(s, x):
    sizes = [s.rng.choice((1, 1, size, s.rng.randint(1, size))) for size in x.shape]
    return [s.index(size) for size in x.shape], sizes


@operation(3)
def dynamic_slice(s):
    x = s.array()
    return lax.dynamic_slice(x, *_window(s, x))


@operation(3)
def gather(s):
    x = s.array()
    axis = s.rng.randrange(x.ndim)
    shape = s.rng.choice(((), (s.size(s.budget * x.shape[axis] // x.size),)))
    if s.chance(0.25):
        return jnp.take_along_axis(x, s.index(x.shape[axis], x.shape), axis, mode="clip")
    return jnp.take(x, s.index(x.shape[axis], shape), axis, mode=s.rng.choice(("clip", "fill")), fill_value=1)


def _updated(s, x):
    if not x.ndim:
        return _mixed(s, x, s.like((), x.dtype))
    if s.chance(0.4):
        starts, sizes = _window(s, x)
        return lax.dynamic_update_slice(x, s.like(sizes, x.dtype), starts)
    axis = s.rng.randrange(x.ndim)
    size, may_repeat = x.shape[axis], x.dtype != bool and s.chance(0.4)
    choices = (
        lambda: s.index(size),
        lambda: s.rng.randrange(size),
        lambda: slice(size // 2, None, s.rng.randint(1, 2)),
    )
    last = s.index(size, (s.size(s.budget * size // x.size),)) if may_repeat else s.rng.choice(choices)()
    where = (*[slice(None)] * axis, last)
    old = x.at[where].get(mode="clip")
    new = s.like(old.shape, x.dtype)
    if may_repeat:
        return tamed(x.at[where].add(new))
    return x.at[where].set(_mixed(s, old, new) if s.chance(0.5) else new)


@operation(7)
def update(s):
    return _updated(s, s.array())


@operation(1)
def histogram(s):
    size, values = s.size(300), numeric(s.array())
    bins = s.like((size, *values.shape[1:]), values.dtype).at[s.index(size, values.shape[:1])]
    return tamed(bins.add(values) if is_float(values) or s.chance(0.6) else bins.max(values))


# Control and transformations


def _successor(s, x):
    """The next value of a carry: itself, another carry, an update of it, or something new."""
    return s.rng.choice(
        (
            lambda: x,
            lambda: s.like(x.shape, x.dtype),
            lambda: s.like(x.shape, x.dtype),
            lambda: _mixed(s, x, s.like(x.shape, x.dtype)),
            lambda: _mixed(s, x, s.like(x.shape, x.dtype)),
            lambda: _mixed(s, jnp.flip(x), jnp.roll(x, 1)),
            lambda: x if x.dtype == bool or is_float(x) else x + 1,
            lambda: _updated(s, x),
            lambda: _updated(s, x),
            lambda: jnp.where(s.like((), "bool"), _updated(s, x), x),
        )
    )()


def _carries(s):
    first = s.array(0)
    return [
        first,
        *(s.like(first.shape, first.dtype) if s.chance(0.5) else s.array(0) for _ in range(s.rng.randint(0, 2))),
    ]


def _following(s, carries):
    following = [_successor(s, x) for x in carries]
    if s.chance(0.3) and jax.typeof(carries[0]).str_short() == jax.typeof(carries[-1]).str_short():
        following[0], following[-1] = following[-1], following[0]
    return following


@operation(8, bodies=1)
def scan(s, body):
    inits, reverse = _carries(s), s.chance(0.3)
    length = s.size(min(300, 20 * s.budget // max(x.size for x in inits)))
    xs = [s.like((length, *s.inner([], length).shape()[:2])) for _ in range(s.rng.randint(0, 1))]

    def step(carries, rows):
        inner = run_steps(s.inner([*rows, *carries], length // 20, in_loop=True), body)
        ys = [inner.pick(lambda y: y.size * length <= s.budget) for _ in range(inner.rng.randint(0, 2))]
        return _following(inner, carries), ys

    return lax.scan(step, inits, [jnp.arange(length, dtype="int32"), *xs], reverse=reverse)


@operation(3, bodies=1)
def counted_loop(s, body):
    inits, start = _carries(s), s.rng.randint(-1, 2)

    def step(counter, carries):
        return _following(run_steps(s.inner([*carries, counter], in_loop=True), body), carries)

    return lax.fori_loop(np.int32(start), np.int32(start + s.rng.choice((0, 1, 2, 7, 8, 17, 20))), step, inits)


@operation(5, bodies=1)
def while_loop(s, body):
    s = replace(s, values=lax.stop_gradient(s.values))
    inits, limit, looks_at_carry = _carries(s), s.like((), "int32") % 6, s.chance(0.4)

    def going_on(state):
        return state[0] < limit + (cast(numeric(state[1][0]).max(), "int32") % 2 if looks_at_carry else 0)

    def step(state):
        inner = run_steps(s.inner([state[0], *state[1]], in_loop=True), body)
        return state[0] + 1, _following(inner, state[1])

    return lax.while_loop(going_on, step, (np.int32(0), inits))


@operation(5, bodies=3)
def switch(s, *bodies):
    operands, count = _carries(s), s.rng.choice((2, 2, 3))

    def branch(number, *values):
        inner = run_steps(s.inner(values), bodies[number])
        return _following(replace(inner, rng=random.Random(inner.rng.random() + number)), values)

    return lax.switch(s.like((), "int32") % count, [partial(branch, k) for k in range(count)], *operands)


def _member(s, size, body):
    """A function for one member of a batch. It is often a loop or a choice, which lanes must then run under masks."""
    control = Step(s.rng.choice(("scan", "counted_loop", "while_loop", "while_loop", "switch")), s.rng.getrandbits(32))
    steps = body if s.chance(0.3) else (control._replace(bodies=(body, (), body)[: BODIES[control.operation]]),)

    def member(*values):
        inner = run_steps(s.inner(values, size), steps)
        return [x for x in list(inner.values.values())[-3:] if x.size <= inner.budget]

    return member


def _batch(s):
    size = max(s.size(s.budget // 40) for _ in range(2))
    rest = replace(s, sizes=[other for other in s.sizes if other != size], budget=s.budget // size)
    return size, [s.like((size, *rest.shape(s.rng.choice((0, 0, 1, 1, 2))))) for _ in range(2)]


@operation(7, bodies=1)
def vmap(s, body):
    size, (first, second) = _batch(s)
    axis, out_axis = s.rng.choice((0, 0, 0, -1)), s.rng.choice((0, 0, 0, -1))
    return jax.vmap(_member(s, size, body), (0, axis), out_axis)(first, jnp.moveaxis(second, 0, axis))


@operation(2, bodies=1)
def mapped(s, body):
    size, arrays = _batch(s)
    member = _member(s, size, body)
    return lax.map(lambda rows: member(*rows), arrays)


@operation(2, bodies=1)
def calls(s, body):
    values = _carries(s)
    shared = jax.jit(lambda values: _following(run_steps(s.inner(values, in_loop=True), body), values))
    for _ in range(s.rng.randint(2, 4)):
        values = shared(values)
    return values


@operation(4, bodies=1)
def grad(s, body):
    dtype = s.rng.choice(("float32", "float32", "float64"))

    def loss(*values):
        inner = run_steps(s.inner(map(tamed, values), in_loop=True), body)
        outs = [cast(x, dtype) for x in list(inner.values.values())[-2:]]
        return sum((tamed(x) * (np.arange(prod(x.shape)) % 3 + 1).reshape(x.shape).astype(dtype)).sum() for x in outs)

    return jax.grad(loss, (0, 1))(cast(s.array(0), dtype), cast(s.array(), dtype))

"""Steps of arithmetic and layout. Each step takes a scope, and gives the values that it makes."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from fuzz.scope import cast, is_float, numeric, scalar

OPERATIONS, WEIGHTS, BODIES = {}, {}, {}


def operation(weight, bodies=0):
    def register(fn):
        OPERATIONS[fn.__name__], WEIGHTS[fn.__name__], BODIES[fn.__name__] = fn, weight, bodies
        return fn

    return register


# Elementwise


def mixed(s, x, y):
    if x.dtype == bool:
        return s.one_of(lax.bitwise_xor, lax.bitwise_and, lax.bitwise_or, lax.eq, lax.ne)(x, y)

    def product(x, y):
        return s.tamed(lax.mul(x, y)) if s.is_repeated else lax.mul(x, y)

    functions = [lax.add, lax.add, lax.sub, product, lambda x, y: lax.sub(product(x, y), x)]
    functions.append(lambda x, y: lax.select(s.one_of(lax.lt, lax.ge, lax.eq, lax.ne)(x, y), x, lax.neg(y)))
    if not (is_float(x) and s.is_differentiated):  # Ties would halve the cotangent.
        functions += [lax.max, lax.min]
    if not is_float(x):
        shift = s.one_of(lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)
        functions += [lax.bitwise_xor, s.one_of(lax.bitwise_and, lax.bitwise_or), s.one_of(lax.div, lax.rem), shift]
    return s.one_of(*functions)(x, y)


@operation(10)
def binary(s):
    x = s.array(0)
    return mixed(s, x, s.like(x.shape, x.dtype))


@operation(6)
def with_literal(s):
    """What the folder has identities for."""
    x = s.array(0)
    for _ in range(s.between(1, 3)):
        x = mixed(s, *s.shuffled([x, lax.full(x.shape, scalar(s.one_of(0, 1, -1, 2, 3, -0.0, 7), x))]))
    return x


@operation(4)
def unary(s):
    x = numeric(s.array(0))
    return s.run_one(
        lambda: lax.neg(x),
        lambda: jnp.abs(x),
        lambda: lax.sign(x),
        lambda: s.one_of(lax.gt, lax.le, lax.eq, lax.ne)(x, scalar(s.between(0, 2), x)),
        lambda: lax.clamp(scalar(1, x), s.constant(x), scalar(5, x)),
        lambda: lax.integer_pow(s.tamed(x), s.between(2, 3)),
        lambda: s.one_of(jnp.floor_divide, jnp.remainder)(cast(x, "int32"), np.int32(s.between(2, 5))),
    )


@operation(3)
def convert(s):
    x = s.array(0)
    for _ in range(s.below(3)):
        x = cast(x, s.one_of("int8", "uint8", "int8", "uint8", "bool", "int16", "uint16", "uint32"))
    if s.chance(0.2):
        x = cast(s.tamed(x), s.one_of("float16", "bfloat16"))
    return cast(x, s.dtype())


@operation(2)
def costly(s, x=None):
    """At these few integers, none of the functions is near enough to an integer for its rounding to matter."""
    x = s.constant(s.tamed(cast(s.array(0) if x is None else x, "float32")))
    return lax.floor(lax.mul(s.one_of(lax.sin, lax.cos, lax.log1p, lax.atan)(lax.add(x, np.float32(1))), np.float32(5)))


@operation(1)
def in_complex(s):
    x = cast(s.array(0), "float32")
    z = lax.complex(s.tamed(x), s.tamed(s.like(x.shape, "float32")))
    z = s.one_of(lax.add, lax.sub)(z, lax.conj(lax.rev(z, range(z.ndim)[:1])))
    return lax.real(z), lax.imag(z)


@operation(4)
def select(s):
    x = s.array(0)
    flags = s.like(s.one_of(x.shape, ()), "bool")
    for _ in range(s.between(1, 2)):
        x = lax.select(~flags if s.chance(0.3) else flags, *s.shuffled([x, s.like(x.shape, x.dtype)]))
    return x


@operation(4)
def positions(s):
    """Arithmetic on counters, which the compiler does on indices."""
    x = s.array()
    first, second = (lax.broadcasted_iota("int32", x.shape, s.below(x.ndim)) for _ in range(2))
    for _ in range(s.between(1, 3)):
        first = s.one_of(lax.add, lax.add, lax.sub, lax.mul)(first, np.int32(s.between(1, 4)))
        first = s.one_of(lax.div, lax.div, lax.rem, lax.max, lax.min)(first, np.int32(s.one_of(2, 3, 4, 6, 8)))
        first = s.one_of(lax.add, lax.sub)(first, second) if s.chance(0.3) else first
    return s.run_one(
        lambda: first,
        lambda: lax.select(s.one_of(lax.lt, lax.le, lax.eq, lax.ne, lax.gt)(first, second), x, lax.full_like(x, 0)),
        lambda: jnp.take_along_axis(x, first, s.below(x.ndim), mode="clip"),
    )


# Layout


@operation(4)
def rearrange(s, x=None):
    x = s.array() if x is None else x
    axis = s.below(x.ndim)
    return s.run_one(
        lambda: lax.transpose(x, s.shuffled(range(x.ndim))[::-1]),
        lambda: lax.rev(x, [axis]),
        lambda: jnp.roll(x, s.between(-3, 9), axis),
        lambda: jnp.roll(x, s.index(5), axis),
        lambda: s.fit(x, s.shape()),
        lambda: jnp.repeat(x, s.between(2, 3), axis),
    )


@operation(4)
def reshape(s, x=None):
    x = s.array() if x is None else x
    factor = s.one_of(*[k for k in range(2, 40) if x.size % k == 0] or [1])
    x = x.reshape(s.one_of((-1,), (factor, -1), (-1, factor), x.shape[::-1], (x.shape[-1], 1, -1)))
    return x.T.reshape(x.shape) if s.chance(0.4) else x


@operation(3)
def slices(s, x=None):
    x = s.array() if x is None else x
    starts = [s.below(min(size, 3)) for size in x.shape]
    stops = [s.between(max(start + 1, size - 2), size) for start, size in zip(starts, x.shape)]
    return lax.slice(x, starts, stops, [s.one_of(1, 1, 1, 2, 3, 4, 5) for _ in x.shape])


@operation(3)
def pad(s):
    x = s.array()
    widths = [(s.between(-(n > 2), 2), s.between(-(n > 2), 2), int(s.chance(0.15))) for n in x.shape]
    return lax.pad(x, s.like((), x.dtype), widths)


@operation(3)
def views(s):
    """A chain that fuses into one index."""

    def shifted(s, x):
        """Rows that straddle the old ones."""
        start, length = s.one_of(1, 1, 2, 3) % x.size, x.shape[-1]
        widths = [k for k in range(2, min(x.size - start, 17)) if length % k == 0 or k % length == 0]
        width = s.one_of(*widths or [1])
        return x.reshape(-1)[start : start + (x.size - start) // width * width].reshape(-1, width)

    x = s.array(2)
    for _ in range(s.between(2, 4)):
        x = s.one_of(reshape, reshape, slices, shifted, shifted, rearrange)(s, x) if x.ndim else x
    return x


@operation(2)
def stencil(s):
    x = s.array()
    axis, reach = s.below(x.ndim), s.between(1, 2)
    wide = lax.pad(x, scalar(1, x), [(reach, reach, 0) if k == axis else (0, 0, 0) for k in range(x.ndim)])
    return mixed(s, *(lax.slice_in_dim(wide, start, start + x.shape[axis], axis=axis) for start in (0, 2 * reach)))


@operation(3)
def join(s):
    x = s.array(0)
    parts = [x, *(s.like(x.shape, x.dtype) for _ in range(s.one_of(1, 1, 2, 3)))]
    if x.ndim and s.chance(0.6):
        axis = s.below(x.ndim)
        parts[1] = lax.slice_in_dim(parts[1], 0, s.between(0, x.shape[axis]), axis=axis)
        return lax.concatenate(parts, axis)
    return jnp.stack(parts, s.between(0, x.ndim))


# Reductions and contractions


@operation(7)
def reduce(s):
    x = numeric(s.array())
    axes = sorted(s.shuffled(range(x.ndim))[: s.one_of(1, 1, 2, 3)])
    total = s.run_one(
        lambda: s.often_tamed(lax.reduce_sum(x, axes)),
        lambda: s.often_tamed(lax.reduce_sum(lax.mul(x, s.like(x.shape, x.dtype)), axes)),
        lambda: s.one_of(lax.reduce_max, lax.reduce_min)(s.constant(x), axes),
        lambda: s.one_of(lax.reduce_xor, lax.reduce_prod)(cast(x, "int32") | 1, axes),
        lambda: s.one_of(lax.argmin, lax.argmax)(x, axes[0], "int32"),
        lambda: s.one_of(lax.reduce_or, lax.reduce_and)(cast(x, "bool"), axes),
    )
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    if total.ndim == len(kept) and s.chance(0.35):
        return mixed(s, x, lax.broadcast_in_dim(cast(total, x.dtype), x.shape, kept))
    return total


@operation(1)
def column_sums(s):
    rows, columns = max(s.sizes), s.size(s.budget // max(s.sizes))
    if rows * columns > s.budget:
        return reduce(s)
    x = numeric(s.like((rows, columns)))
    x = mixed(s, x, lax.broadcast_in_dim(lax.reduce_max(s.constant(x), [1]), x.shape, [0])) if s.chance(0.6) else x
    reductions = [s.one_of(lax.reduce_sum, lax.reduce_sum, lax.reduce_max), lax.reduce_min][: s.between(1, 2)]
    return [x, *(reduction(s.constant(x), [0]) for reduction in reductions)][s.below(2) :]


@operation(1)
def cumulative(s):
    x = numeric(s.array())
    if x.size < 600 and not is_float(x) and s.chance(0.3):
        return lax.associative_scan(lax.bitwise_xor, x, s.chance(0.5), s.below(x.ndim))
    function = lax.cumsum if s.is_differentiated else s.one_of(lax.cumsum, lax.cummax)
    return s.often_tamed(function(x, s.below(x.ndim), reverse=s.chance(0.5)))


@operation(6)
def dot(s):
    x = numeric(s.array(s.one_of(2, 2, 1)))
    left = s.shuffled("abcdefgh"[: x.ndim])
    summed, batch = left[: 1 + (x.ndim > 2 and s.chance(0.3))], left[2:][: s.below(2)]
    right = s.shuffled([*summed, *batch, *"z"[: not s.chance(0.2)]])
    sizes = dict(zip(sorted(left), x.shape)) | {"z": s.size(min(40 * s.budget // x.size, s.budget // max(x.shape)))}
    out = s.shuffled(letter for letter in sorted({*left, *right}) if letter not in summed)
    y = s.like([sizes[letter] for letter in right], x.dtype)
    product = jnp.einsum(f"{''.join(sorted(left))},{''.join(right)}->{''.join(out)}", x, y, optimize=False)
    return mixed(s, product, s.like(product.shape, product.dtype)) if s.chance(0.3) else s.often_tamed(product)


@operation(1)
def deep_product(s):
    """As in the gradient of a weight over a large batch."""
    depth = max(size for size in (2, *s.sizes) if 17 * size <= s.budget or size == 2)
    x = numeric(s.like((depth, s.size(33))))
    return lax.dot_general(x, s.like((depth, s.one_of(9, 16, 17)), x.dtype), (([0], [0]), ([], [])))


@operation(1)
def convolve(s):
    rank, groups = s.between(1, 2), s.one_of(1, 1, 1, 2)
    channels, features = (groups * s.size(17) for _ in range(2))
    extent = [s.size(max(3, int((s.budget / channels / 4) ** (1 / rank)))) for _ in range(rank)]
    x = s.like((s.between(1, 2), channels, *extent), "float32")
    kernel = s.like((features, channels // groups, *(s.between(1, 3) for _ in extent)), "float32")
    strides, dilation = ([s.one_of(1, 1, 2) for _ in extent] for _ in range(2))
    return lax.conv_general_dilated(x, kernel, strides, "SAME", None, dilation, feature_group_count=groups)


@operation(1)
def pool(s):
    x = cast(s.array(), "int32")
    window, strides = ([s.one_of(1, 1, 2, 3) for _ in x.shape] for _ in range(2))
    neutral, function = s.one_of((0, lax.add), (-(2**31), lax.max))
    return lax.reduce_window(x, np.int32(neutral), function, window, strides, "SAME")


@operation(1)
def float_pool(s):
    x = cast(s.array(), "float32")
    window, strides = ([s.one_of(1, 2, 3) if axis < 2 else 1 for axis in range(x.ndim)] for _ in range(2))
    return lax.reduce_window(x, np.float32(0), lax.add, window, strides, "SAME")


@operation(1)
def sort(s):
    x = cast(s.array(), "int32")
    if x.size > 5000:
        return ()
    if s.chance(0.25):
        return lax.top_k(x, s.between(1, min(x.shape[-1], 20)))
    if s.chance(0.25):
        return jnp.searchsorted(lax.sort(s.like((s.size(300),), "int32")), x)
    return lax.sort((x, s.like(x.shape, "int32"))[: s.between(1, 2)], s.below(x.ndim), is_stable=True)

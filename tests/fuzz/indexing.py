"""The steps that read and write at places given by data."""

from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fuzz.operations import mixed, operation
from fuzz.scope import numeric


def _window(s, x):
    sizes = [s.one_of(1, size, size, s.between(1, size)) for size in x.shape]
    return [np.int32(0) if size == whole else s.index(whole) for size, whole in zip(sizes, x.shape)], sizes


@operation(3)
def dynamic_slice(s):
    x = s.array()
    return lax.dynamic_slice(x, *_window(s, x), allow_negative_indices=s.chance(0.3))


@operation(3)
def gather(s):
    x = s.array()
    axis = s.below(x.ndim)
    if s.chance(0.3):
        shape = [s.one_of(1, size) if k == axis else size for k, size in enumerate(x.shape)]
        return jnp.take_along_axis(x, s.index(x.shape[axis], shape), axis, mode="clip")
    if x.ndim > 1 and s.chance(0.3):
        count = (s.size(s.budget * x.shape[0] * x.shape[1] // x.size),)
        return x.at[s.index(x.shape[0], count), s.index(x.shape[1], count)].get(mode="clip")
    shape = s.one_of((), *[(s.size(s.budget * x.shape[axis] // x.size),)] * 2)
    return jnp.take(x, s.index(x.shape[axis], shape), axis, mode=s.one_of("clip", "fill"), fill_value=1)


def updated(s, x):
    """Only the new elements are tamed, so that the array can stay where it is."""
    tamed = s.tamed if s.is_repeated else lambda x: x
    if not x.ndim:
        return tamed(mixed(s, x, s.like((), x.dtype)))
    if s.chance(0.5):
        starts, sizes = _window(s, x)
        new = s.like(sizes, x.dtype)
        if s.chance(0.5):
            source = s.one_of(starts, [np.int32(0)] * x.ndim)
            new = mixed(s, lax.dynamic_slice(x, source, sizes, allow_negative_indices=False), new)
        return lax.dynamic_update_slice(x, tamed(new), starts, allow_negative_indices=False)
    axis = s.below(x.ndim)
    size, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    if x.dtype != bool and s.chance(0.4):
        count = s.size(s.budget * size // x.size)
        places = x.at[*[slice(None)] * axis, s.index(size, (count,))]
        return places.add(tamed(s.like((*before, count, *after), x.dtype)))
    last = s.run_one(lambda: s.below(size), lambda: s.index(size), lambda: slice(size // 2, None, s.between(1, 2)))
    shape = (*before, *([len(range(size)[last])] if isinstance(last, slice) else []), *after)
    return x.at[*[slice(None)] * axis, last].set(tamed(s.like(shape, x.dtype)))


@operation(6)
def update(s):
    return updated(s, s.array())


@operation(1)
def update_each_row(s):
    x = numeric(s.array(2))
    rows = jax.vmap(lambda row, at, value: row.at[at].add(value))
    return rows(x, s.index(x.shape[1], x.shape[:1]), s.like(x.shape[:1] + x.shape[2:], x.dtype))


@operation(1)
def histogram(s):
    count = max(size for size in (2, *s.sizes) if size <= s.budget)
    values = numeric(s.like((count, *s.shape(s.below(2), min(s.budget // count, 9)))))
    size = s.size(min(300, s.budget // prod(values.shape[1:])))
    bins = s.like((size, *values.shape[1:]), values.dtype).at[s.index(size, (count,))]
    return (bins.add if s.is_differentiated else s.one_of(bins.add, bins.add, bins.max, bins.min))(values)

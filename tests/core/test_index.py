"""The index simplifier against brute force."""

import itertools
import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsimp.dtypes import I64
from jaxsimp.index import Clamp, Div, Index, Mod, ravel, unravel
from jaxsimp.simp_ir import Var

thorough = settings(max_examples=200, deadline=None, derandomize=True, database=None)
small, divisors = st.integers(-12, 12), st.sampled_from([1, 2, 3, 4, 5, 6, 8, 12, 24])
bounds = st.tuples(st.sampled_from([0, 0, 0, -3, 2]), st.integers(0, 7)).map(lambda pair: (pair[0], sum(pair)))
ranges = st.tuples(bounds, bounds, bounds)


def clamp(x, lo, width):
    return x.clamp(lo, lo + width) if isinstance(x, Index) else np.clip(x, lo, lo + width)


def digits(x, divisor, high, low):
    """What reshapes leave: a quotient and a remainder of the same index."""
    return x // divisor * (divisor * high) + x % divisor * low


def affine(x, y, scale, shift):
    return x * scale + y + shift


# A tree is a variable's number, or a function with its subtrees and its other arguments.
trees = st.recursive(
    st.integers(0, 2),
    lambda tree: st.one_of(
        st.tuples(st.just(affine), st.tuples(tree, tree), small | divisors, small),
        st.tuples(st.sampled_from([operator.floordiv, operator.mod]), st.tuples(tree), divisors),
        st.tuples(st.just(clamp), st.tuples(tree), small, st.integers(0, 20)),
        st.tuples(st.just(digits), st.tuples(tree), divisors, st.integers(-1, 2), st.integers(-1, 2)),
    ),
    max_leaves=8,
)


def computed(tree, leaves):
    if isinstance(tree, int):
        return leaves[tree]
    function, subtrees, *rest = tree
    return function(*(computed(subtree, leaves) for subtree in subtrees), *rest)


def variables(ranges):
    """A variable for each range, with its value at every point of the grid."""
    grids, found = np.meshgrid(*(np.arange(lo, hi + 1) for lo, hi in ranges), indexing="ij"), {}
    for (lo, hi), grid in zip(ranges, grids):
        found[var := Var(I64)], var.lo, var.hi = grid, lo, hi
    return found


def values(index, grids):
    """The index at every point, where each of its parts must lie within its bounds."""
    total = np.full_like(next(iter(grids.values())), index.const)
    for term, scale in index.terms:
        match term:
            case Div():
                value = values(term.inner, grids) // term.divisor
            case Mod():
                value = values(term.inner, grids) % term.divisor
            case Clamp():
                value = np.clip(values(term.inner, grids), term.lo, term.hi)
            case _:
                value = grids[term]
        assert term.lo <= value.min() and value.max() <= term.hi
        total += scale * value
    assert index.lo <= total.min() and total.max() <= index.hi
    return total


@thorough
@given(trees, ranges)
def test_values_bounds_and_strides(tree, ranges):
    grids = variables(ranges)
    index, want = computed(tree, [*map(Index.of, grids)]), computed(tree, [*grids.values()])
    np.testing.assert_array_equal(values(index, grids), want)
    for axis, var in enumerate(grids):
        stride = index.stride(var)
        assert stride is None or (np.diff(want, axis=axis) == stride).all()


@thorough
@given(trees, st.tuples(trees, trees, trees), ranges)
def test_substitution_keeps_values_and_never_widens_bounds(tree, replacements, ranges):
    grids = variables(ranges)
    inner = [computed(each, [*map(Index.of, grids)]) for each in replacements]
    stand_ins = {Var(I64): index for index in inner}
    for var, index in stand_ins.items():
        var.lo, var.hi = index.lo, index.hi
    before = computed(tree, [*map(Index.of, stand_ins)])
    after = before.substitute(stand_ins.get)
    np.testing.assert_array_equal(values(after, grids), computed(tree, [values(index, grids) for index in inner]))
    assert before.lo <= after.lo and after.hi <= before.hi


def test_reshapes_cancel():
    for shape in itertools.product((1, 2, 3, 4, 6), repeat=3):
        indices = tuple(map(Index.of, variables([(0, size - 1) for size in shape])))
        (position,) = map(Index.of, variables([(0, int(np.prod(shape)) - 1)]))
        assert unravel(ravel(indices, shape), shape) == indices
        assert ravel(unravel(position, shape), shape) == position

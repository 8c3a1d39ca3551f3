"""Matrix products and convolutions: a `for` over the result round a sum of products of two plain loads."""

from collections.abc import Callable, Sequence

from jaxsimp.builder import build_for, build_reduce, const, convert, monoid
from jaxsimp.dtypes import DType
from jaxsimp.index import Index
from jaxsimp.rules.axes import other_axes, pick, place, replaced
from jaxsimp.rules.checks import (
    Ints,
    checked_rule,
    require_at_least,
    require_axes,
    require_length,
    require_one_dtype,
    require_permutation,
)
from jaxsimp.rules.layout import pad, reshape
from jaxsimp.rules.reductions import arithmetic
from jaxsimp.rules.table import dtype_named, require
from jaxsimp.rules.windows import Edges, count_windows
from jaxsimp.simp_ir import Atom

DotDimensions = tuple[tuple[Ints, Ints], tuple[Ints, Ints]]


def _result_dtype(lhs: Atom, rhs: Atom, preferred: str | None) -> DType:
    if preferred is not None:
        return dtype_named(preferred)
    return max(lhs.dtype, rhs.dtype, key=lambda dtype: (dtype.is_float, dtype.bits, dtype.is_signed))


def _sum_of_products(sizes: Ints, dtype: DType, factors: Callable[..., Sequence[Atom]]) -> Atom:
    multiply = arithmetic("mul", dtype)
    return build_reduce(sizes, monoid("add", dtype), lambda *k: multiply(*(convert(x, dtype) for x in factors(*k))))


@checked_rule("dot_general")
def dot_general(
    lhs: Atom, rhs: Atom, *, dimension_numbers: DotDimensions, preferred_element_type: str | None = None
) -> Atom:
    (lhs_summed, rhs_summed), (lhs_batch, rhs_batch) = dimension_numbers
    require_axes("the left batch and contracting dimensions", lhs_batch + lhs_summed, lhs.ndim)
    require_axes("the right batch and contracting dimensions", rhs_batch + rhs_summed, rhs.ndim)
    require(pick(lhs.shape, lhs_batch) == pick(rhs.shape, rhs_batch), "the batch dimensions must match")
    require(pick(lhs.shape, lhs_summed) == pick(rhs.shape, rhs_summed), "the contracting dimensions must match")
    lhs_summed, rhs_summed = tuple(sorted(lhs_summed)), tuple(axis for _, axis in sorted(zip(lhs_summed, rhs_summed)))
    lhs_kept = lhs_batch + other_axes(lhs.ndim, lhs_batch + lhs_summed)
    rhs_free = other_axes(rhs.ndim, rhs_batch + rhs_summed)
    dtype = _result_dtype(lhs, rhs, preferred_element_type)

    def element(*i: Index) -> Atom:
        left, right = i[: len(lhs_kept)], i[: len(rhs_batch)] + i[len(lhs_kept) :]

        def factors(*k: Index) -> Sequence[Atom]:
            return lhs[place(left + k, lhs_kept + lhs_summed)], rhs[place(right + k, rhs_batch + rhs_free + rhs_summed)]

        return _sum_of_products(pick(lhs.shape, lhs_summed), dtype, factors)

    return build_for(pick(lhs.shape, lhs_kept) + pick(rhs.shape, rhs_free), element)


@checked_rule("conv_general_dilated")
def conv_general_dilated(
    image: Atom,
    kernel: Atom,
    *,
    dimension_numbers: tuple[Ints, Ints, Ints],
    window_strides: Ints,
    padding: Edges,
    lhs_dilation: Ints,
    rhs_dilation: Ints,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    preferred_element_type: str | None = None,
) -> Atom:
    image_spec, kernel_spec, result_spec = dimension_numbers
    require_one_dtype(image, kernel)
    require(image.ndim == kernel.ndim >= 2, "the operands must have the same rank, of at least 2")
    for spec in dimension_numbers:
        require_permutation("each part of dimension_numbers", spec, image.ndim)
    steps = {"window_strides": window_strides, "lhs_dilation": lhs_dilation, "rhs_dilation": rhs_dilation}
    require_length(image.ndim - 2, padding=padding, **steps)
    require_at_least(1, group_counts=(feature_group_count, batch_group_count), **steps)
    require(1 in (feature_group_count, batch_group_count), "only one of the group counts may be over 1")

    spatial_padding = [(before, after, step - 1) for (before, after), step in zip(padding, lhs_dilation)]
    padding_config = place([(0, 0, 0), (0, 0, 0), *spatial_padding], image_spec)
    padded = pad(image, const(0, image.dtype), padding_config=padding_config)
    images, channels, *extent = pick(padded.shape, image_spec)
    features, group_channels, *taps = pick(kernel.shape, kernel_spec)
    groups = feature_group_count * batch_group_count
    require(channels == group_channels * feature_group_count, "the operands' input features do not match")
    require(features % groups == images % batch_group_count == 0, "the groups must be of equal size")
    batch, group_features = images // batch_group_count, features // groups
    shape = place((batch, features, *count_windows(extent, taps, window_strides, rhs_dilation)), result_spec)
    dtype = _result_dtype(image, kernel, preferred_element_type)
    # The sum runs over the channel and the taps, in the order in which they lie in the image.
    order = sorted(range(image.ndim - 1), key=lambda axis: image_spec[axis + 1])

    def element(group: Index, i: Sequence[Index]) -> Atom:
        member, feature, *window = pick(i, result_spec)

        def factors(*k: Index) -> Sequence[Atom]:
            channel, *tap = place(k, order)
            pixel = [w * stride + t * step for w, stride, t, step in zip(window, window_strides, tap, rhs_dilation)]
            if batch_group_count > 1:
                source = (group * batch + member, channel, *pixel)
            else:
                source = (member, group * group_channels + channel, *pixel)
            weight = (group * group_features + feature, channel, *tap)
            return padded[place(source, image_spec)], kernel[place(weight, kernel_spec)]

        return _sum_of_products(pick((group_channels, *taps), order), dtype, factors)

    axis = result_spec[1]
    if groups == 1:
        return build_for(shape, lambda *i: element(Index(0), i))
    if group_features == 1:
        return build_for(shape, lambda *i: element(i[axis], replaced(i, axis, Index(0))))
    # A loop of their own for the groups keeps division out of the loads.
    grouped = build_for(replaced(shape, axis, groups, group_features), lambda *i: element(i[axis], replaced(i, axis)))
    return reshape(grouped, new_sizes=shape)

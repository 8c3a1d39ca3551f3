"""Solving with a triangular matrix."""

from collections.abc import Sequence

from jaxsimp.elements.generic import Number, build_fold, build_for, number_like
from jaxsimp.index import Index
from jaxsimp.rules.linalg import lapack
from jaxsimp.rules.linalg.matrices import (
    conjugated,
    each_matrix,
    require_like,
    split_shape,
    split_square_shape,
    transposed,
)
from jaxsimp.rules.lines import real_and_complex_rule

# BLAS is faster from about here.
_LARGEST_GENERATED, _LARGEST_GENERATED_FOR_A_VECTOR = 12, 24


@real_and_complex_rule("triangular_solve")
def triangular_solve(
    a: Number, b: Number, *, left_side: bool, lower: bool, transpose_a: bool, conjugate_a: bool, unit_diagonal: bool
) -> Number:
    batch, n = split_square_shape(a)
    _, rows, columns = split_shape(b)
    require_like(a, b, (*batch, n, columns) if left_side else (*batch, rows, n), "the right-hand side")
    if b.size == 0:
        return b

    def generated(a: Number, b: Number) -> Number:
        # x @ a == b is a.T @ x.T == b.T.
        is_transposed = transpose_a == left_side
        a, is_lower = (transposed(a), not lower) if is_transposed else (a, lower)
        x = _substitute(a, b if left_side else transposed(b), is_lower, unit_diagonal)
        return x if left_side else transposed(x)

    def trsm(a: Number, b: Number) -> Number:
        # BLAS sees both matrices transposed, which swaps the sides and the triangles.
        options = "LR"[left_side], "LU"[lower], "NT"[transpose_a], "NU"[unit_diagonal]
        return lapack.call("trsm", a, *options, columns, rows, number_like(a, 1), a, n, lapack.Overwritten(b), columns)[
            0
        ]

    solve = generated if n <= (_LARGEST_GENERATED_FOR_A_VECTOR if rows * columns == n else _LARGEST_GENERATED) else trsm
    return each_matrix(batch, solve, conjugated(a) if conjugate_a else a, b)


def _substitute(a: Number, b: Number, lower: bool, unit_diagonal: bool) -> Number:
    """Takes each unknown's share off all rows, which needs no masks: the rows already solved are never read again."""

    def step(j: Index, rest: Number) -> Sequence[Number]:
        x = build_for(b.shape[1:], lambda k: rest[j, k] if unit_diagonal else rest[j, k] / a[j, j])
        return build_for(b.shape, lambda i, k: rest[i, k] - a[i, j] * x[k]), x

    return build_fold(a.shape[0], [b], step, reverse=not lower)[1]

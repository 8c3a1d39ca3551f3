"""The error function, its complement and its inverse."""

import math

from jaxsimp.builder import eq, fma, prim, rare_routine, routine, select, sqrt
from jaxsimp.mathlib.coefficients import ERF, ERF_INV, ERF_INV_TAIL, ERFC
from jaxsimp.mathlib.exponential import exp_of_sum, tanh
from jaxsimp.mathlib.floats import at_most, patched, rounded_product
from jaxsimp.mathlib.logarithm import log_of_normal
from jaxsimp.simp_ir import Atom


@routine
def erf(x: Atom) -> Atom:
    """As the tanh of a smooth function, whose errors count for less and less as the result nears 1."""
    square = at_most(x * x, 36)
    return tanh(fma(x, ERF(square), x))


@routine
def erfc(x: Atom) -> Atom:
    size = at_most(abs(x), 28)
    # exp(-x^2) / erfc(x) is nearly a straight line, so the fit supplies only a small part of it.
    tail = exp_of_sum(*rounded_product(-size, size)) / fma(size, 1.75, fma(size, ERFC(size), 1))
    return select(x < 0, 2 - tail, tail)


@routine
def erf_inv(x: Atom) -> Atom:
    """In the variables of Giles, "Approximating the erfinv function".

    XLA rounds x^2, which costs digits near 1. So does this, in order that a key gives the same normal samples.
    """
    gap = 1 - prim("product", x, x)
    w = -log_of_normal(gap)
    return x * patched(~(gap > math.exp(-5)), ERF_INV(w - 2.5), lambda: _erf_inv_tail(gap, w))


@rare_routine
def _erf_inv_tail(gap: Atom, w: Atom) -> Atom:
    t = sqrt(w) - 2
    return select(eq(gap, 0), math.inf, select(gap > 0, t + ERF_INV_TAIL(t), math.nan))

"""Prints the worst error of each maths function in ulp against mpmath, beside XLA's, as a Markdown table."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import mpmath as mp
import numpy as np
from jax import lax

import jaxsimp

Sampler = Callable[[np.random.Generator, np.finfo, int], Sequence[np.ndarray]]
DTYPES = (np.float32, np.float64)


class Case(NamedTuple):
    name: str
    exact: Callable[..., Any]
    samplers: Sequence[Sampler]
    function: Callable[..., Any] | None = None  # by default, the one in `jax.lax` with that name

    @property
    def traced(self) -> Any:
        return self.function or getattr(lax, self.name, None)


def uniform(low: float, high: float) -> Sampler:
    return lambda rng, info, n: [rng.uniform(low, high, n)]


def binades(low: float = 0, high: float = np.inf, signed: bool = True, around: float = 0) -> Sampler:
    """Distances from `around` whose logarithms are uniform, within the normal numbers."""

    def sample(rng: np.random.Generator, info: np.finfo, n: int) -> Sequence[np.ndarray]:
        ends = max(low, float(info.eps if around else info.tiny)), min(high, float(info.max))
        return [
            around
            + np.exp2(rng.uniform(np.log2(ends[0]), np.log2(ends[1]), n)) * (rng.choice([-1, 1], n) if signed else 1)
        ]

    return sample


def exponents(of: Callable[[np.ndarray], np.ndarray]) -> Sampler:
    """`of(t)`, where exp(t) spans the floats. Many fall in the binades at either end."""

    def sample(rng: np.random.Generator, info: np.finfo, n: int) -> Sequence[np.ndarray]:
        reach = np.log(float(info.max)) + 1
        return [
            of(rng.choice([-1, 1], n) * np.where(rng.random(n) < 0.3, reach - 4 * rng.random(n), reach * rng.random(n)))
        ]

    return sample


def quarter_turns(rng: np.random.Generator, info: np.finfo, n: int) -> Sequence[np.ndarray]:
    """The floats nearest to multiples of pi / 2, where a short reduction would lose everything."""
    return [np.array([float(int(k) * mp.pi / 2) for k in np.exp2(rng.uniform(0, info.nmant, n))])]


def powers(bases: Sampler) -> Sampler:
    """Pairs whose results span the floats."""

    def sample(rng: np.random.Generator, info: np.finfo, n: int) -> Sequence[np.ndarray]:
        (base,) = bases(rng, info, n)
        return [base, exponents(np.positive)(rng, info, n)[0] / np.log(base)]

    return sample


def together(*samplers: Sampler) -> Sampler:
    return lambda rng, info, n: [sampler(rng, info, n)[0] for sampler in samplers]


def constant_power(exponent: float) -> Case:
    samplers = [POSITIVE, uniform(0, 4), exponents(lambda t: np.exp(t / exponent))]
    return Case(f"pow(x, {exponent})", lambda x: x**exponent, samplers, lambda x: lax.pow(x, x.dtype.type(exponent)))


def igamma(a: Any, x: Any) -> Any:
    return mp.gammainc(a, 0, x, regularized=True)


ANY, POSITIVE, SMALL, MODERATE = binades(), binades(signed=False), binades(high=1), uniform(-10, 10)
GROWTH = [SMALL, uniform(-2, 2), uniform(-20, 20), exponents(np.positive)]
BINARY_GROWTH = [SMALL, uniform(-2, 2), exponents(lambda t: t / np.log(2))]
LOGARITHMS = [POSITIVE, uniform(0, 4), binades(high=0.5, around=1)]
SHIFTED_LOGARITHMS = [POSITIVE, SMALL, uniform(-1, 4), binades(high=1, signed=False, around=-1)]
ANGLES = [ANY, MODERATE, uniform(-1e5, 1e5), binades(1e4, 1e14), quarter_turns]
HALF_TURNS = [binades(high=1e6), uniform(-2, 2)]
UNIT = [SMALL, uniform(-1, 1), binades(high=1, signed=False, around=-1)]
PLANE = [together(ANY, ANY), together(MODERATE, MODERATE)]
GAMMA_PAIRS = [together(uniform(0, 5), uniform(0, 10)), together(uniform(5, 100), uniform(5, 100))]

ELEMENTARY = [
    Case("exp", mp.exp, GROWTH),
    Case("exp2", lambda x: 2**x, BINARY_GROWTH),
    Case("expm1", mp.expm1, GROWTH),
    Case("exp2m1", lambda x: mp.expm1(x * mp.ln2), BINARY_GROWTH),
    Case("logistic", mp.sigmoid, GROWTH),
    Case("sinh", mp.sinh, GROWTH),
    Case("cosh", mp.cosh, GROWTH),
    Case("tanh", mp.tanh, GROWTH),
    Case("log", mp.log, LOGARITHMS),
    Case("log2", lambda x: mp.log(x, 2), LOGARITHMS),
    Case("log1p", mp.log1p, SHIFTED_LOGARITHMS),
    Case("log2p1", lambda x: mp.log1p(x) / mp.ln2, SHIFTED_LOGARITHMS),
    Case("asinh", mp.asinh, [ANY, uniform(-2, 2)]),
    Case("acosh", mp.acosh, [binades(signed=False, around=1), uniform(1, 3)]),
    Case("atanh", mp.atanh, UNIT),
    Case("rsqrt", lambda x: 1 / mp.sqrt(x), [POSITIVE]),
    Case("cbrt", lambda x: mp.sign(x) * mp.cbrt(abs(x)), [ANY, MODERATE]),
    Case("pow", mp.power, [powers(POSITIVE), powers(uniform(0.5, 2)), together(uniform(0, 10), MODERATE)]),
    *map(constant_power, (-4.0, -2.5, -1.5, -0.5, 0.75, 1.5, 2.5, 5.0)),
    Case("sin", mp.sin, ANGLES),
    Case("cos", mp.cos, ANGLES),
    Case("tan", mp.tan, ANGLES),
    Case("sinpi", mp.sinpi, HALF_TURNS),
    Case("cospi", mp.cospi, HALF_TURNS),
    Case("tanpi", lambda x: mp.sinpi(x) / (mp.cospi(x) or mp.nan), HALF_TURNS),
    Case("asin", mp.asin, UNIT),
    Case("acos", mp.acos, UNIT),
    Case("atan", mp.atan, [ANY, uniform(-3, 3)]),
    Case("atan2", mp.atan2, PLANE),
    Case("asinpi", lambda x: mp.asin(x) / mp.pi, UNIT),
    Case("acospi", lambda x: mp.acos(x) / mp.pi, UNIT),
    Case("atanpi", lambda x: mp.atan(x) / mp.pi, [ANY, uniform(-3, 3)]),
    Case("atan2pi", lambda y, x: mp.atan2(y, x) / mp.pi, PLANE),
    Case("erf", mp.erf, [ANY, uniform(-1, 1), uniform(-6, 6)]),
    Case("erfc", mp.erfc, [SMALL, uniform(-2, 2), uniform(0, 10), uniform(0, 27)]),
]
SPECIAL = [
    Case("erf_inv", mp.erfinv, UNIT),
    Case("lgamma", mp.loggamma, [POSITIVE, uniform(0, 3), uniform(0, 20)]),
    Case("digamma", mp.digamma, [POSITIVE, uniform(0, 3), uniform(0, 20)]),
    Case("polygamma(1, x)", lambda x: mp.psi(1, x), [uniform(0, 30)], lambda x: lax.polygamma(x.dtype.type(1), x)),
    Case("zeta", mp.zeta, [together(uniform(1, 12), uniform(0, 20))]),
    Case("bessel_i0e", lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [ANY, uniform(-20, 20)]),
    Case("bessel_i1e", lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [ANY, uniform(-20, 20)]),
    Case("igamma", igamma, GAMMA_PAIRS),
    Case("igammac", lambda a, x: mp.gammainc(a, x, regularized=True), GAMMA_PAIRS),
    Case(
        "igamma_grad_a",
        lambda a, x: mp.diff(lambda a: igamma(a, x) if x < a else -mp.gammainc(a, x, regularized=True), a),
        GAMMA_PAIRS,
    ),
    Case(
        "betainc",
        lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True),
        [together(shape, shape, uniform(0, 1)) for shape in (uniform(0, 3), uniform(0, 50))],
    ),
]


def arguments(case: Case, dtype: Any, count: int) -> list[np.ndarray]:
    """About `count` points, all of them normal numbers."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    with np.errstate(all="ignore"):
        parts = [sampler(rng, info, count // len(case.samplers)) for sampler in case.samplers]
        columns = np.concatenate(parts, axis=1).astype(dtype)
    return list(np.ascontiguousarray(columns[:, (np.isfinite(columns) & (abs(columns) >= info.tiny)).all(0)]))


def exact_values(case: Case, args: Sequence[np.ndarray]) -> list[Any]:
    with mp.workprec(100):
        return [case.exact(*map(mp.mpf, point)) for point in zip(*(arg.tolist() for arg in args))]


def ulp_errors(results: np.ndarray, exact: Sequence[Any]) -> np.ndarray:
    """A zero counts as any number below the normal range, and an infinity as any number above it."""
    info = np.finfo(results.dtype)
    tiny, overflow = mp.mpf(float(info.tiny)), mp.ldexp(1, info.maxexp)

    def error(result: float, value: Any) -> float:
        if mp.isnan(value):  # a pole with no sign
            return 0
        value = max(-overflow, min(value, overflow))
        nearest = max(-tiny, min(value, tiny)) if result == 0 else max(-overflow, min(mp.mpf(result), overflow))
        ulp = mp.ldexp(1, mp.frexp(max(abs(value), tiny))[1] - info.nmant - 1)
        return np.inf if np.isnan(result) else float(abs(nearest - value) / ulp)

    with mp.workprec(100):
        return np.array([error(result, value) for result, value in zip(results.tolist(), exact)])


def worst_errors(case: Case, dtype: Any, count: int) -> list[float]:
    """Ours and XLA's."""
    args = arguments(case, dtype, count)
    exact = exact_values(case, args)
    compiled = jaxsimp.compile(jax.make_jaxpr(case.traced)(*args))
    results = [compiled(*args), jax.jit(case.traced)(*args)]
    return [ulp_errors(np.asarray(each), exact).max() for each in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the functions to measure; by default, all")
    parser.add_argument("--points", type=int, default=20_000, help="special functions get a tenth as many")
    options = parser.parse_args()
    print("| Function | float32 | XLA | float64 | XLA |\n| --- | ---: | ---: | ---: | ---: |")
    for cases, count in ((ELEMENTARY, options.points), (SPECIAL, options.points // 10)):
        for case in cases:
            if case.traced and (not options.names or case.name in options.names):
                with jax.enable_x64():
                    errors = [error for dtype in DTYPES for error in worst_errors(case, dtype, count)]
                cells = [f"{error:.1f}" if error < 1000 else f"{error:.0e}" for error in errors]
                print(f"| `{case.name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

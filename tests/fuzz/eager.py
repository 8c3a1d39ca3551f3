"""Eager JAX, one primitive at a time, with a proof that no liberty the compiler may take could change a result."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

# Sums may be reordered, and products fused with them.
SUMS = {"conv_general_dilated", "cumsum", "dot_general", "reduce_sum", "reduce_window_sum", "scatter-add"}
SUMS_AND_PRODUCTS = SUMS | {"integer_pow", "mul"}
ELEMENTWISE = {
    *("abs", "add", "add_any", "clamp", "convert_element_type", "div", "floor", "max", "min", "mul", "neg", "rem"),
    *("select_n", "sign", "stop_gradient", "sub", "eq", "ge", "gt", "le", "lt", "ne", "and", "not", "or", "xor"),
    *("shift_left", "shift_right_arithmetic", "shift_right_logical"),
}
LENGTHS = [4**power for power in range(5, 16)]
PREFERRED_ZEROS = {"reduce_max": 0.0, "reduce_min": -0.0}


class Inexact(Exception):
    """The program has no single right answer, as when a float is rounded where the order of operations matters."""


def evaluate(closed, args):
    return [np.asarray(x) for x in _evaluate(closed, args)]


def _evaluate(closed, args):
    jaxpr = getattr(closed, "jaxpr", closed)
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*getattr(closed, "consts", ()), *args), strict=True))

    def read(atoms):
        return [x.val if isinstance(x, Literal) else values[x] for x in atoms]

    for eqn in jaxpr.eqns:
        values.update(zip(eqn.outvars, _apply(eqn, read(eqn.invars)), strict=True))
    return read(jaxpr.outvars)


def _apply(eqn, args):
    name, params = eqn.primitive.name, eqn.params
    if name == "cond":
        return _evaluate(params["branches"][int(args[0])], args[1:])
    if name == "while":
        return _while(args, **params)
    if name == "scan":
        return _scan(eqn, args)
    if called := params.get("jaxpr") or params.get("call_jaxpr"):
        return _evaluate(called, args)
    if name in SUMS_AND_PRODUCTS and jnp.issubdtype(eqn.outvars[0].aval.dtype, jnp.floating):
        _require_exact(eqn, args)
    results = _bind(eqn, args)
    if name in PREFERRED_ZEROS and jnp.issubdtype(results.dtype, jnp.floating):
        results = _with_ordered_zeros(np.asarray(results), np.asarray(args[0]), params["axes"], PREFERRED_ZEROS[name])
    return results if eqn.primitive.multiple_results else [results]


def _bind(eqn, args):
    """XLA compiles a primitive for each shape, so an elementwise one gets its operands as vectors of a few lengths."""
    result = eqn.outvars[0].aval
    if eqn.primitive.name not in ELEMENTWISE or not result.shape:
        return eqn.primitive.bind(*args, **eqn.params)
    length = next(length for length in LENGTHS if length >= result.size)
    operands = [np.broadcast_to(np.asarray(x, atom.aval.dtype), result.shape) for x, atom in zip(args, eqn.invars)]
    vector = eqn.primitive.bind(*(np.pad(x.ravel(), (0, length - x.size)) for x in operands), **eqn.params)
    return np.asarray(vector)[: result.size].reshape(result.shape)


def _with_ordered_zeros(extreme, operand, axes, zero):
    """JAX's `max` puts -0 below +0, as do its short reductions. Its long ones give whichever zero they meet."""
    is_present = ((operand == 0) & (np.signbit(operand) == np.signbit(zero))).any(tuple(axes))
    return np.where((extreme == 0) & is_present, zero, extreme)


def _require_exact(eqn, args):
    """Integers add and multiply exactly in any order, if even their magnitudes do."""
    is_float = [jnp.issubdtype(x.aval.dtype, jnp.floating) for x in eqn.invars]
    if eqn.primitive.name == "conv_general_dilated" and not np.isfinite(args[1]).all():
        raise Inexact("XLA sometimes skips padding, where the zeros that it stands for would give NaN")
    magnitudes = [np.abs(np.nan_to_num(np.asarray(x), posinf=0, neginf=0)) if f else x for x, f in zip(args, is_float)]
    bound = np.asarray(_bind(eqn, magnitudes))
    is_whole = eqn.primitive.name == "mul" or all((x % 1 == 0).all() for x, f in zip(magnitudes, is_float) if f)
    if not (is_whole and (bound < 2.0 ** (jnp.finfo(bound.dtype).nmant + 1)).all()):
        raise Inexact(eqn.primitive.name)


def _while(args, cond_jaxpr, cond_nconsts, body_jaxpr, body_nconsts):
    count = cond_nconsts + body_nconsts
    carries = args[count:]
    while _evaluate(cond_jaxpr, [*args[:cond_nconsts], *carries])[0].any():
        goes_on = np.asarray(_evaluate(cond_jaxpr, [*args[:cond_nconsts], *carries])[0])
        following = _evaluate(body_jaxpr, [*args[cond_nconsts:count], *carries])
        # Under `vmap`, each member of the batch has a condition of its own.
        carries = [np.where(goes_on.T, np.transpose(new), np.transpose(old)).T for new, old in zip(following, carries)]
    return carries


def _scan(eqn, args):
    body, length = eqn.params["jaxpr"], eqn.params["length"]
    num_xs = sum(outer.aval.ndim > inner.ndim for outer, inner in zip(eqn.invars, body.in_avals))
    num_carries = sum(outer.aval.ndim == inner.ndim for outer, inner in zip(eqn.outvars, body.out_avals))
    first_x = len(args) - num_xs
    consts, carries = args[: first_x - num_carries], args[first_x - num_carries : first_x]
    xs, ys = jax.device_get(args[first_x:]), [np.empty(y.aval.shape, y.aval.dtype) for y in eqn.outvars[num_carries:]]
    for step in range(length)[:: -1 if eqn.params["reverse"] else 1]:
        results = _evaluate(body, [*consts, *carries, *(x[step] for x in xs)])
        carries = results[:num_carries]
        for y, row in zip(ys, results[num_carries:]):
            y[step] = row
    return [*carries, *ys]

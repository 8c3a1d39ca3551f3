"""Text from the releases of JAX before those that we run with: its spellings, and its literals without types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jaxsimp.concrete import Jaxpr, Var

Params = dict[str, Any]

_PRIMITIVES = {
    "call": "jit",
    "core_call": "jit",
    "custom_jvp_call_jaxpr": "custom_jvp_call",
    "custom_vjp_call_jaxpr": "custom_vjp_call",
    "named_call": "jit",
    "pjit": "jit",
    "remat_call": "remat2",
    "xla_call": "jit",
}
_PARAMETERS = {
    "custom_jvp_call": {"fun_jaxpr": "call_jaxpr", "jvp_jaxpr_fun": "jvp", "jvp_jaxpr_thunk": "jvp"},
    "custom_vjp_call": {"fun_jaxpr": "call_jaxpr", "fwd_jaxpr_thunk": "fwd"},
    "jit": {"call_jaxpr": "jaxpr"},
    "remat2": {"call_jaxpr": "jaxpr"},
}
_RETIRED = {
    "cond": "linear",
    "conv_general_dilated": "lhs_shape rhs_shape",
    "device_put": "device src",
    "dot_general": "algorithm out_type transpose_algorithm",
    "jit": "backend device in_positional_semantics out_positional_semantics resource_env",
    "remat2": "concrete name",
    "scan": "_split_transpose linear",
}
_ADDED_SINCE: dict[str, Params] = {
    "custom_jvp_call": {"symbolic_zeros": False},
    "custom_vjp_call": {"symbolic_zeros": False},
    "eig": {"enable_eigvec_derivs": False, "implementation": None},
    "eigh": {"algorithm": None, "sort_eigenvalues": True, "subset_by_index": None},
    "qr": {"pivoting": False, "use_magma": None},
    "svd": {"subset_by_index": None},
}


def modernise(primitive: str, params: Params, operands: list[Any]) -> tuple[str, Params, list[Any]]:
    if primitive == "select" and len(operands) == 3:
        predicate, on_true, on_false = operands
        return "select_n", params, [predicate, on_false, on_true]
    primitive = _PRIMITIVES.get(primitive, primitive)
    if params:
        renamed, retired = _PARAMETERS.get(primitive, {}), _RETIRED.get(primitive, "").split()
        kept = {renamed.get(key, key): value for key, value in params.items() if key not in retired}
        params = _ADDED_SINCE.get(primitive, {}) | kept
    if primitive == "random_split" and "count" in params:
        params["shape"] = (params.pop("count"),)
    return primitive, params, operands


_COMPARISONS = frozenset({"eq", "eq_to", "ge", "gt", "le", "le_to", "lt", "lt_to", "ne"})
_CHANGE_TYPE = frozenset({"argmax", "argmin", "convert_element_type", "is_finite", "random_seed"})
_FIRST_INDEX = {"dynamic_slice": 1, "dynamic_update_slice": 2}
_PARTS = {"complex64": "float32", "complex128": "float64"}


def literal_dtype(
    primitive: str, params: Params, dtypes: Sequence[str | None], outvars: Sequence[Var], position: int
) -> str | None:
    """The dtype that an equation implies for an operand, given those of the others where known; or else None."""
    if (binders := _callee_binders(primitive, params)) is not None:
        binder = binders[position] if position < len(binders) else None
        return binder.type.dtype if binder else None
    if primitive in _COMPARISONS:
        return next(filter(None, dtypes), None)
    if position >= _FIRST_INDEX.get(primitive, len(dtypes)):
        return next(filter(None, dtypes[_FIRST_INDEX[primitive] :]), None)
    if primitive == "random_fold_in":
        return "uint32"
    if primitive in _CHANGE_TYPE or (primitive, position) == ("select_n", 0) or not outvars:
        return None
    result = outvars[position % len(outvars)].type.dtype
    if primitive == "bitcast_convert_type":
        return None
    if primitive in ("real", "imag"):
        return next((whole for whole, part in _PARTS.items() if part == result), None)
    return _PARTS.get(result) if primitive == "complex" else result


def _callee_binders(primitive: str, params: Params) -> Sequence[Var | None] | None:
    """The binder that receives each operand of a call or of control flow."""
    match primitive, params:
        case "cond", {"branches": (Jaxpr() as branch, *_)}:
            return (None, *branch.invars)
        case "while", {"cond_jaxpr": Jaxpr() as test, "body_jaxpr": Jaxpr() as body, "cond_nconsts": int(count)}:
            return test.invars[:count] + body.invars
        case (("jit" | "scan" | "remat2"), {"jaxpr": Jaxpr() as body}) | (_, {"call_jaxpr": Jaxpr() as body}):
            return body.invars
    return None


def default_dtype(value: complex, is_x64: bool) -> str:
    """The dtype that JAX gives a Python scalar."""
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, int):
        return "int64" if is_x64 else "uint32" if value >= 2**31 else "int32"
    narrow, wide = ("float32", "float64") if isinstance(value, float) else ("complex64", "complex128")
    return wide if is_x64 else narrow

"""Loops, branches and calls."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from jaxsimp.builder import build_case, build_fold, build_for, build_reduce, build_while, monoid, select
from jaxsimp.dtypes import BOOL
from jaxsimp.folding import operands_of
from jaxsimp.index import Index
from jaxsimp.rules.table import require, rule
from jaxsimp.simp_ir import Atom

Inliner = Callable[..., Sequence[Atom]]


def _types(atoms: Sequence[Atom]) -> list[tuple[Any, ...]]:
    return [(atom.dtype, atom.shape) for atom in atoms]


def _row(array: Atom, index: Index) -> Atom:
    return build_for(array.shape[1:], lambda *rest: array[index, *rest])


@rule("scan")
def scan(
    *args: Atom, jaxpr: Inliner, length: int, reverse: bool, num_consts: int, num_carry: int, unroll: Any = 1
) -> Sequence[Atom]:
    require(min(length, num_consts, num_carry) >= 0 and num_consts + num_carry <= len(args), "too few operands")
    consts, inits, xs = args[:num_consts], args[num_consts : num_consts + num_carry], args[num_consts + num_carry :]
    require(all(x.shape[:1] == (length,) for x in xs), f"each scanned operand must have {length} rows")

    def step(index: Index, *carries: Atom) -> Sequence[Atom]:
        results = jaxpr(*consts, *carries, *(_row(x, index) for x in xs))
        require(_types(results[:num_carry]) == _types(inits), "the body must keep the types of the carries")
        return results

    return build_fold(length, inits, step, reverse)


@rule("while")
def while_(
    *args: Atom, cond_jaxpr: Inliner, body_jaxpr: Inliner, cond_nconsts: int, body_nconsts: int
) -> Sequence[Atom]:
    num_consts = cond_nconsts + body_nconsts
    require(min(cond_nconsts, body_nconsts) >= 0 and num_consts <= len(args), "too few operands")
    inits = args[num_consts:]

    def test(*carries: Atom) -> Atom:
        results = cond_jaxpr(*args[:cond_nconsts], *carries)
        require([result.dtype for result in results] == [BOOL], "the condition must give one bool")
        return results[0]

    def step(*carries: Atom) -> Sequence[Atom]:
        results = body_jaxpr(*args[cond_nconsts:num_consts], *carries)
        require(_types(results) == _types(inits), "the body must keep the types of the carries")
        return results

    active = test(*inits)
    if not active.shape:
        return build_while(inits, test, step)

    # `vmap` has batched the condition: each member of the batch advances until its own condition fails.
    batch, rank = active.shape, active.ndim
    require(all(init.shape[:rank] == batch for init in inits), "the carries must have the condition's batch axes")

    def any_active(active: Atom, *_: Atom) -> Atom:
        return build_reduce(batch, monoid("or", BOOL), lambda *i: active[i])

    def masked_step(active: Atom, *carries: Atom) -> Sequence[Atom]:
        def merge(new: Atom, old: Atom) -> Atom:
            return build_for(old.shape, lambda *i: select(active[i[:rank]], new[i], old[i]))

        merged = list(map(merge, step(*carries), carries))
        wanted = test(*merged)
        return [build_for(batch, lambda *i: active[i] & wanted[i]), *merged]

    return build_while([active, *inits], any_active, masked_step)[1:]


@rule("cond")
def cond(selector: Atom, *args: Atom, branches: Sequence[Inliner], branches_platforms: Any = None) -> Sequence[Atom]:
    require(not selector.shape and not selector.dtype.is_float, "the index must be an integer scalar")
    require(branches, "there must be a branch")
    result_types = []

    def run(branch: Inliner) -> Sequence[Atom]:
        results = branch(*args)
        result_types.append(_types(results))
        require(result_types[-1] == result_types[0], "the branches must give the same types")
        return results

    source = operands_of(selector, "convert")
    if len(branches) == 2 and source and source[0].dtype is BOOL:
        selector = source[0]
    return build_case(selector, [partial(run, branch) for branch in branches])


@rule("jit", "remat2", "remat", "checkpoint", "eval_jaxpr", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call")
def call(*args: Atom, jaxpr: Inliner | None = None, call_jaxpr: Inliner | None = None, **_: Any) -> Sequence[Atom]:
    """The other parameters are for differentiation, or name the call."""
    body = jaxpr or call_jaxpr
    require(callable(body), "a jaxpr to call is missing")
    assert body is not None
    return body(*args)


@rule("custom_vmap_call")
def custom_vmap_call(*args: Atom, call: Inliner, **_: Any) -> Sequence[Atom]:
    return call(*args)


@rule("custom_linear_solve")
def custom_linear_solve(*args: Atom, const_lengths: Sequence[int], jaxprs: Sequence[Inliner]) -> Sequence[Atom]:
    require(len(const_lengths) == len(jaxprs) == 4, "expected matvec, vecmat, solve and transpose_solve")
    start = sum(const_lengths[:2])
    return jaxprs[2](*args[start : start + const_lengths[2]], *args[sum(const_lengths) :])

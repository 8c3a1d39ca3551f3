"""Forms fused multiply-adds, in place, from products that are used once.

    a * b + c        becomes        fma a b c

Every other product is marked as one that must be rounded, unless a sum is its only use. Later passes may then copy
code freely: a value that is computed twice rounds the same way both times, so that `x - max(x)` is never positive.
"""

from collections import Counter

from jaxsimp.passes.conditional import only_if
from jaxsimp.passes.prune import prune
from jaxsimp.simp_ir import Atom, Block, For, Function, Prim, Stmt, Var


@only_if(lambda target: target.has_fma)
def contract(function: Function) -> Function:
    uses: Counter[Atom] = Counter(function.body.results)
    for stmt in function.body.walk():
        uses.update(stmt.args)
        for block in stmt.blocks:
            uses.update(block.results)
    _contract(function.body, uses, set())
    return prune(function)


def _contract(block: Block, uses: Counter[Atom], summed: set[Atom]) -> None:
    products: dict[Atom, Prim] = {}
    stmts: list[Stmt] = []
    for stmt in block.stmts:
        for inner in stmt.blocks:
            stmt.forget_reads()
            _contract(inner, uses, set(inner.results[: stmt.num_reduced]) if isinstance(stmt, For) else set())
        if type(stmt) is Prim and stmt.outs[0].dtype.is_float:
            (out,) = stmt.outs
            if stmt.op == "mul":
                if uses[out] == 1:
                    products[out] = stmt
                if uses[out] > 1 or out not in summed:
                    stmt.op = "product"
            elif stmt.op in ("add", "sub") and (candidates := [arg for arg in stmt.args if arg in products]):
                # The later product is likelier to be the one that the sum waits for.
                stmts += _fuse(stmt, products[max(candidates, key=lambda arg: arg.key)])
        stmts.append(stmt)
    block.stmts = stmts


def _fuse(stmt: Prim, product: Prim) -> list[Prim]:
    """Turns `stmt` into an `fma`, and gives the negation that it needs first, if any."""
    is_left = stmt.args[0] is product.outs[0]
    args, before = [*product.args, stmt.args[is_left]], []
    if stmt.op == "sub":
        position = 2 if is_left else 0
        before.append(negation := Prim("neg", (args[position],)))
        args[position] = negated = Var(stmt.outs[0].dtype, level=stmt.outs[0].level)
        negation.outs, negation.source, negated.stmt = (negated,), stmt.source, negation
    stmt.op, stmt.args = "fma", tuple(args)
    stmt.forget_reads()
    return before

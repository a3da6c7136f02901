"""The pass that keeps index expressions short, in source that people read."""

from functools import partial

from search_space.ir.expr import Expr, Reduce, walk
from search_space.ir.index import Atom, Index, Op, Var
from search_space.lowering.ir import (
    Block,
    For,
    If,
    Let,
    Stmt,
    Unrolled,
    map_blocks,
    map_indices,
    map_operands,
)


def name_indices(block: Block) -> Block:
    """Gives each compound part of an index a `Let`, which later statements in its scope share."""
    return _named(block, {}, None)


def _named(block: Block, known: dict[Op, Var], lane: Var | None) -> Block:
    result: list[Stmt] = []

    def atom(old: Atom, name: str) -> Atom:
        if isinstance(old, Var):
            return old
        op = Op(old.op, index(old.left, name), index(old.right, name))
        value = Index.of(op)
        is_short = op.op not in ("min", "max") and op.left.bare and op.right.value is not None
        # A variable is never negative, and has one value for all lanes.
        if is_short or value.bounds[0] < 0 or lane in value.variables:
            return op
        if op not in known:
            known[op] = Var(name, value.bounds[1] + 1)
            result.append(Let(known[op], value))
        return known[op]

    def index(old: Index, name: str) -> Index:
        return Index.weighted_sum(
            ((Index.of(atom(a, name)), w) for a, w in old.terms.items()), old.constant
        )

    def value(expr: Expr) -> Expr:
        has_own_lanes = any(isinstance(node, Reduce) for node in walk(expr))
        return expr if has_own_lanes else map_indices(expr, partial(index, name="index"))

    for statement in block:
        # Nothing may stand between parallel loops, or they could not be collapsed.
        if not (isinstance(statement, For) and statement.kind == "parallel"):
            rename = partial(index, name="bound" if isinstance(statement, For | If) else "index")
            statement = map_operands(statement, value, rename)
        vector = (
            statement.var if isinstance(statement, For) and statement.kind == "vectorized" else None
        )
        # Unrolled and vectorised loops open no scope of their own.
        if vector or isinstance(statement, Unrolled):
            result.append(map_blocks(statement, partial(_named, known=known, lane=vector or lane)))
        else:
            result.append(map_blocks(statement, lambda body: _named(body, dict(known), lane)))
    return tuple(result)

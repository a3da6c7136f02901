"""The pass that keeps the DMA's long index expressions readable."""

from search_space.ir.expr import Expr, Load
from search_space.ir.index import Atom, Index, Op, Var
from search_space.lowering.ir import Block, For, If, Invoke, Let, Stmt, map_blocks, map_operands


def name_indices(block: Block, outer: dict[Op, Var] | None = None) -> Block:
    """Gives each compound part of an index a `Let`, which later statements in its scope share.

    A name's bounds are not those of its value, which may be negative. So this pass comes last, and
    leaves alone what is printed according to its bounds: vectors, and dividends below zero.
    """
    known, result = dict(outer or {}), list[Stmt]()

    def atom(old: Atom) -> Atom:
        if isinstance(old, Var):
            return old
        is_division = old.op in ("//", "%")
        keeps_left = is_division and old.left.bounds[0] < 0
        op = Op(old.op, old.left if keeps_left else index(old.left), index(old.right))
        if op not in known:
            known[op] = Var("index" if is_division else "bound", 1)
            result.append(Let(known[op], Index.of(op)))
        return known[op]

    def index(old: Index) -> Index:
        return Index({atom(each): weight for each, weight in old.terms.items()}, old.constant)

    def value(old: Expr) -> Expr:
        return Load(old.tensor, tuple(map(index, old.indices))) if isinstance(old, Load) else old

    for statement in block:
        if isinstance(statement, For) and statement.kind != "serial":
            result.append(statement)
            continue
        if isinstance(statement, For | If | Invoke):
            statement = map_operands(statement, value, index)
        result.append(map_blocks(statement, lambda body: name_indices(body, known)))
    return tuple(result)

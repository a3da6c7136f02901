"""The pass that turns subscripts into offsets."""

from search_space.ir.expr import Expr, Load, transform
from search_space.ir.index import flatten
from search_space.lowering.ir import Block, map_blocks, map_operands


def flatten_subscripts(block: Block) -> Block:
    """Leaves each load with one subscript: the element's row-major offset in its tensor."""
    flat = (map_operands(s, lambda x: transform(x, _flat), lambda index: index) for s in block)
    return tuple(map_blocks(statement, flatten_subscripts) for statement in flat)


def _flat(node: Expr) -> Expr | None:
    if isinstance(node, Load):
        return Load(node.tensor, (flatten(node.indices, node.tensor.shape),))
    return None

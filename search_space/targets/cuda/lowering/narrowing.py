"""The pass that lets a kernel compute its indices in 32 bits, which a GPU does faster."""

from dataclasses import replace

from search_space.ir.index import Index, Op
from search_space.lowering.ir import Block, For, map_blocks, map_indices, map_operands, statements

_LIMIT = 1 << 30
"""Indices under this leave room for their partial sums."""


def narrow_indices(block: Block) -> Block:
    """Sets `index_bits` on the outermost loop of each kernel."""
    return tuple(
        _narrowed(s) if isinstance(s, For) else map_blocks(s, narrow_indices) for s in block
    )


def _narrowed(grid: For) -> For:
    bounds: list[int] = []

    def note(index: Index) -> Index:
        bounds.extend(index.bounds)
        for atom in index.terms:
            if isinstance(atom, Op):
                note(atom.left)
                note(atom.right)
        return index

    for statement in statements(grid.body):
        map_operands(statement, lambda value: map_indices(value, note), note)
    return replace(grid, index_bits=32) if all(abs(n) < _LIMIT for n in bounds) else grid

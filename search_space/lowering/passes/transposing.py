"""The pass that speeds up stores of vectors whose lanes lie apart in memory."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from search_space.ir.expr import REGISTER, Call, Load, Tensor, loads
from search_space.ir.index import ZERO, Index, Var
from search_space.lowering.ir import (
    Block,
    For,
    Let,
    Stmt,
    Store,
    StoreLanes,
    Unrolled,
    is_straight_line,
    local,
    map_blocks,
    statements,
)
from search_space.plans.spec import SEGMENT_BYTES


@dataclass(frozen=True)
class _Group:
    """Strided stores whose first lanes are at `base` plus a constant, with `count` lanes in use."""

    tensor: Tensor
    base: Index
    stride: int
    count: int
    width: int


def transpose_stores(block: Block) -> Block:
    """Transposes an unrolled loop's strided vectors in registers, to store them contiguously."""
    return tuple(map(_transposed, block))


def _transposed(statement: Stmt) -> Stmt:
    if isinstance(statement, For) and statement.kind == "vectorized":
        return statement
    if not (isinstance(statement, Unrolled) and _can_delay_stores(statement)):
        return map_blocks(statement, transpose_stores)
    groups: dict[_Group, dict[int, Load]] = defaultdict(dict)
    steps = [_held_back(step, None, groups) for step in statement.steps]
    for group, rows in groups.items():
        vector = For(Var("lane", group.width), Index.of(group.width), (), "vectorized", group.width)
        steps.append((vector.with_body(tuple(_stores(group, rows, vector))),))
    return Unrolled(tuple(steps), statement.reduces)


def _can_delay_stores(loop: Unrolled) -> bool:
    """Whether a loop is straight-line stores to memory that none of its own reads needs."""
    stores = []
    for statement in statements((loop,)):
        if isinstance(statement, Store) and statement.element.tensor.scope != REGISTER:
            stores.append(statement)
        elif not is_straight_line(statement):
            return False
    written = {store.element.tensor for store in stores}
    return not any(read.tensor in written for store in stores for read in loads(store.value))


def _held_back(block: Block, vector: For | None, groups: dict[_Group, dict[int, Load]]) -> Block:
    """The block with a `Let` for each strided store, whose variable is added to `groups`."""
    result: list[Stmt] = []
    for statement in block:
        if isinstance(statement, For):
            statement = statement.with_body(_held_back(statement.body, statement, groups))
        elif not isinstance(statement, Store):
            statement = map_blocks(statement, lambda step: _held_back(step, None, groups))
        elif vector and vector.count.value is not None:
            tensor, [offset] = statement.element.tensor, statement.element.indices
            if offset.terms.get(vector.var, 0) > 1 and (stride := offset.stride(vector.var)):
                first, count = offset.substitute({vector.var: ZERO}), vector.count.value
                group = _Group(
                    tensor, Index(first.terms), stride, min(count, vector.lanes), vector.lanes
                )
                row = groups[group][first.constant] = local("row", tensor.dtype, vector)
                statement = Let(row.tensor, statement.value)
        result.append(statement)
    return tuple(result)


def _stores(group: _Group, rows: dict[int, Load], vector: For) -> Iterator[Stmt]:
    """Takes the rows that start at neighbouring elements together, a power of two at a time."""
    segment = min(group.width, SEGMENT_BYTES // group.tensor.dtype.size)
    while rows:
        start, height = min(rows), 1
        while height < segment and all(start + n in rows for n in range(2 * height)):
            height *= 2
        block, dtype = [rows.pop(start + n) for n in range(height)], group.tensor.dtype
        for _ in range(height.bit_length() - 1):
            pairs = zip(block[: height // 2], block[height // 2 :], strict=True)
            zips = [Call(op, pair, dtype) for pair in pairs for op in ("zip_low", "zip_high")]
            block = [local("zipped", dtype, vector) for _ in zips]
            yield from (Let(row.tensor, value) for row, value in zip(block, zips, strict=True))

        # Now each segment's lanes are spread over the rows in order, `height` elements for each.
        per_row = segment // height
        joined = per_row if group.stride == height and group.count % per_row == 0 else 1
        for lane in range(0, group.count, joined):
            first = Load(group.tensor, (group.base + (start + lane * group.stride),))
            row = block[lane % segment // per_row].tensor
            position = lane // segment * per_row + lane % per_row
            yield StoreLanes(first, row, position * height, joined * height)

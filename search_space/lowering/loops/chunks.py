"""Whether a few neighbouring elements of a tensor can be moved as one aligned vector."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce

from search_space.ir.expr import MEMORY, Cast, Const, Expr, Load, Select, substitute
from search_space.ir.index import ZERO, Index, Var, flatten, minimum
from search_space.lowering.loops.cursor import Cursor, Span


@dataclass(frozen=True)
class Chunk:
    """A vector of elements from `first` on: real if the `conditions` hold, and else all zeros."""

    first: Load
    conditions: tuple[Index, ...]

    @property
    def margin(self) -> Index:
        """At least zero if it is real."""
        return reduce(minimum, self.conditions) if self.conditions else ZERO


def moved(cursor: Cursor, offsets: Mapping[Var, Index]) -> Cursor:
    """A cursor at the one element that lies these `offsets` from the start of its tile."""
    spans = dict(cursor.spans)
    for axis, offset in offsets.items():
        span = spans[axis]
        spans[axis] = replace(
            Span.fixed(1, span.origin + offset), limit=span.limit and span.limit - offset
        )
    return replace(cursor, spans=spans)


def whole_chunk(element: Callable[[Index], Expr], length: int) -> Chunk | None:
    """`element(0)` to `element(length - 1)` as one aligned vector, if they form one."""
    number = Var("element", length)
    value, conditions = element(Index.of(number) if length > 1 else ZERO), list[Index]()
    while isinstance(value, Select) and is_zero(value.otherwise):
        conditions += value.conditions
        value = value.value
    if not (isinstance(value, Load) and value.tensor.scope == MEMORY):
        return None
    start = {number: ZERO}
    offset = flatten(value.indices, value.tensor.shape)
    if length > 1 and not (
        offset.stride(number) == 1 and offset.substitute(start).multiple_of(length)
    ):
        return None
    for condition in conditions:
        slope, first = condition.stride(number), condition.substitute(start)
        if slope != 0 and not (slope in (1, -1) and (first + (slope == -1)).multiple_of(length)):
            return None
    first_element = substitute(value, start)
    assert isinstance(first_element, Load)
    return Chunk(first_element, tuple(condition.substitute(start) for condition in conditions))


def is_zero(value: Expr) -> bool:
    value = value.value if isinstance(value, Cast) else value
    return isinstance(value, Const) and value.value == 0

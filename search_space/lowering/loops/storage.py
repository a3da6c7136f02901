"""Where a statement's operands and results are, at some point in its nest."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from search_space.errors import ScheduleError
from search_space.ir.expr import Const, Expr, Load, Tensor, cast, select, substitute, transform
from search_space.ir.index import Index, Var
from search_space.ir.workload import Statement
from search_space.lowering.ir import Block, Store, branch
from search_space.lowering.loops.cursor import Cursor


@dataclass(frozen=True)
class Window:
    """The part of a temporary that is kept: `buffer` starts at its element `origin`."""

    buffer: Tensor
    origin: tuple[Index, ...]


@dataclass(frozen=True)
class Tensors:
    """Resolves a workload's reads. `placed` maps a temporary to its window, once it has one."""

    inlined: Mapping[Tensor, Statement]
    placed: Mapping[Tensor, Window | None]

    def read(self, load: Load, point: Mapping[Var, Index]) -> Expr:
        """`load` at `point`, with its padding made explicit."""
        indices = tuple(index.substitute(point) for index in load.indices)
        value = self._element(load.tensor, indices)
        if not load.fill:
            return value
        conditions = []
        for general, index, extent in zip(load.indices, indices, load.tensor.shape, strict=True):
            low, high = general.bounds
            if low < 0:
                conditions.append(index)
            if high >= extent:
                conditions.append(extent - 1 - index)
        return select(conditions, value, cast(load.fill, load.dtype))

    def evaluate(self, value: Expr, point: Mapping[Var, Index]) -> Expr:
        def rule(node: Expr) -> Expr | None:
            return self.read(node, point) if isinstance(node, Load) else None

        return transform(value, rule, point)

    def _element(self, tensor: Tensor, indices: tuple[Index, ...]) -> Expr:
        if producer := self.inlined.get(tensor):
            return self.evaluate(producer.value, dict(zip(producer.spatial, indices, strict=True)))
        if tensor not in self.placed:
            return Load(tensor, indices)
        if not (window := self.placed[tensor]):
            message = f"'{tensor.name}' is needed outside the loop at which it is placed."
            raise ScheduleError("place", message)
        return Load(
            window.buffer, tuple(i - o for i, o in zip(indices, window.origin, strict=True))
        )


@dataclass(frozen=True)
class Storage:
    """An operand or result as the loops see it: the tensor itself, or one of its stages.

    `axes` are those that move through it. Along those that are not `padded`, it has no room for
    padded iterations, which read zero and write nothing. A tensor, or the region staged at
    `region_depth`, can also be read `by_coordinates`.
    """

    element: Callable[[Cursor], Expr]
    axes: tuple[Var, ...]
    scope: str
    padded: frozenset[Var] = frozenset()
    by_coordinates: Callable[[tuple[Index, ...]], Expr] | None = None
    region_depth: int | None = None

    def load(self, cursor: Cursor) -> Expr:
        element = self.element(cursor)
        return select(self._guard(cursor), element, Const(0, element.dtype))

    def store(self, cursor: Cursor, value: Expr) -> Block:
        element = self.element(cursor)
        assert isinstance(element, Load)
        return branch(self._guard(cursor), (Store(element, value),))

    def _guard(self, cursor: Cursor) -> list[Index]:
        return cursor.real(axis for axis in self.axes if axis not in self.padded)


def fused(load: Load, values: Mapping[Var, Index]) -> Load:
    """`load` in terms of the variables of fused loops, given each axis's value in those."""
    result = substitute(load, values)
    assert isinstance(result, Load)
    return result

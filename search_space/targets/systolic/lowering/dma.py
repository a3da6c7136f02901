"""A tile's way to or from a `DmaScope`, as rectangles whose rows are contiguous in memory.

A block of an intrinsic's rows, by a few blocks of its columns, is cut wherever fused axes jump
and padding starts. So a convolution's windows are gathered by the DMA, with no copy by the host.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from search_space.intrinsics.scope import DmaScope
from search_space.ir.expr import MEMORY, Expr, Load, Select, variables
from search_space.ir.index import ZERO, Index, Var, flatten, maximum, minimum
from search_space.ir.printing import show
from search_space.lowering.ir import Address, Block, For, Value, branch, invoke
from search_space.lowering.loops.chunks import is_zero
from search_space.lowering.loops.cursor import Cursor, Span, nest
from search_space.lowering.staging.calls import IntrinsicCalls
from search_space.lowering.staging.stages import Tile
from search_space.lowering.staging.transfers import Evaluate
from search_space.plans.plan import SizedLoop
from search_space.targets.systolic.lowering.requantising import Requantising

Lengths = Sequence[int | None]
"""The lengths of run to try, in order. None is the whole block."""


@dataclass(frozen=True)
class _Run:
    """Along an axis, the positions `base + var` for `var` from `low` up to `high`."""

    var: Var
    base: Index
    low: Index
    high: Index

    @property
    def position(self) -> Index:
        return self.base + (Index.of(self.var) if self.var.extent > 1 else 0)

    @property
    def size(self) -> Index:
        return self.high - self.low

    def where(self, conditions: Sequence[Index], inside: Part, outside: Part) -> Block:
        """`inside` where the conditions, affine in `var`, hold; `outside` for the rest."""
        low, high, uniform = self.low, self.high, []
        for condition in conditions:
            slope, rest = condition.stride(self.var) or 0, condition.substitute({self.var: ZERO})
            if slope > 0:
                low = maximum(low, (slope - 1 - rest) // slope)
            elif slope < 0:
                high = minimum(high, rest // -slope + 1)
            else:
                uniform.append(condition)
        low = minimum(low, self.high) if low != self.low else low
        high = maximum(high, low) if high != self.high else high
        parts = [(outside, self.low, low), (inside, low, high), (outside, high, self.high)]
        cut = tuple(
            statement
            for make, start, end in parts
            if start != end
            for statement in branch([end - start - 1], make(replace(self, low=start, high=end)))
        )
        return branch(uniform, cut, outside(self) if uniform else ())


Part = Callable[[_Run], Block]


def _runs(
    start: Index, size: Index, most: int, length: int | None
) -> tuple[_Run, Callable[[Block], Block]]:
    """A run of the range, cut at multiples of `length`; and what repeats a block for each."""
    if length is None:
        return _Run(Var("at", most), start, ZERO, size), lambda body: body
    count = (start % length + size - 1) // length + 1
    number = Var("part", min(count.bounds[1], (length + most - 2) // length + 1))
    base = (start // length + (Index.of(number) if number.extent > 1 else 0)) * length
    low, high = maximum(start - base, 0), minimum(start + size - base, length)
    run = _Run(Var("at", length), base, *((low, high) if length > 1 else (ZERO, Index.of(1))))
    return run, lambda body: (For(number, count, body),) if number.extent > 1 else body


class DmaMove:
    """The commands that move one tile: out if there is a `finish` to apply, or else in."""

    def __init__(
        self,
        calls: IntrinsicCalls,
        operand: int,
        tile: Tile,
        finish: tuple[Requantising, Evaluate] | None = None,
    ):
        scope = calls.plan.target.scopes[tile.buffer.scope]
        assert isinstance(scope, DmaScope)
        self._calls, self._operand, self._tile, self._scope = calls, operand, tile, scope
        self._finish = finish
        formal, self._actual = calls.pair(operand)
        self._rows, self._columns = (calls.loops.get(i.bare or Var("", 1)) for i in formal.indices)
        self._width = formal.tensor.shape[1]
        self._check_tile()
        along = [p for p in tile.loops if self._columns and p.axis is self._columns.axis]
        self._blocks = along[-2] if along[1:] and along[-2].step == self._width else None
        size = self._actual.dtype.size if finish and finish[0].narrow else tile.buffer.dtype.size
        self._together = max(1, scope.request_bytes // (self._width * size))

    def block(self) -> Block:
        blocks, inner = self._blocks, (self._rows, self._columns)
        self._chunk = blocks and replace(blocks, step=blocks.step * self._together, tail="mask")
        loops = [self._chunk if p is blocks else p for p in self._tile.loops if p not in inner]
        return nest([p for p in loops if p], self._tile.cursor, self._rectangles)

    def _check_tile(self) -> None:
        tile, mismatch = self._tile, partial(self._calls.mismatch, self._operand)
        if not all(loop in (None, *tile.loops) for loop in (self._rows, self._columns)):
            raise mismatch("a packed tile", "a region", "stage it with no form and no layout")
        if any(loop.tail == "pad" and loop.ragged for loop in self._calls.plan.loops):
            raise mismatch("short tiles at the edges", "a padded loop", "split with no tail='pad'")
        probe, self._counters = tile.cursor.probe(tile.loops)
        self._near = _offset(tile.inner.element(probe))
        for loop, wanted in ((self._rows, self._width), (self._columns, 1)):
            if loop and self._counters[loop].extent > 1 and self._near_stride(loop) != wanted:
                raise mismatch("whole rows, one after another", "another layout", "leave it out")

    def _near_stride(self, loop: SizedLoop | None) -> int:
        return (self._near.stride(self._counters[loop]) or 0) if loop else 0

    def _lengths(self, loop: SizedLoop | None, preferred: int = 0) -> Lengths:
        """Those of the innermost of its fused axes: a multiple of `preferred`, or the longest."""
        plan = self._calls.plan
        group = next((g for g, v in plan.fusion.variables.items() if loop and v is loop.axis), ())
        extents = [plan.statement.axes[n].extent for n in group]
        lengths = [math.prod(extents[n:]) for n in range(1, len(extents))]
        whole = [n for n in lengths if preferred and n % preferred == 0]
        return [None, *dict.fromkeys([*(n for n in lengths if not whole or n <= min(whole)), 1])]

    def _rectangles(self, at: Cursor) -> Block:
        rows, columns = (
            at.spans[p.axis] if p else Span.fixed(1) for p in (self._rows, self._columns)
        )
        anywhere = _runs(columns.origin, columns.size, columns.most, None)[0]
        for length in self._lengths(self._rows):
            row, repeat = _runs(rows.origin, rows.size, rows.most, length)
            conditions, load, scale = self._far(at, row, anywhere)
            even = (index.stride(row.var) is not None for index in (_offset(load), *conditions))
            if all(even) and row.var not in variables(scale):
                break
        lengths = self._lengths(self._columns, self._width)
        return repeat(self._across(at, columns.origin, columns.size, columns.most, lengths, row))

    def _across(
        self, at: Cursor, start: Index, size: Index, most: int, lengths: Lengths, row: _Run
    ) -> Block:
        for tried, length in enumerate(lengths):  # noqa: B007
            column, repeat = _runs(start, size, most, length)
            conditions, load, scale = self._far(at, row, column)
            contiguous = column.var.extent == 1 or _offset(load).stride(column.var) == 1
            if contiguous and column.var not in variables(scale):
                break
        var = column.var
        by_row = [c for c in conditions if var not in c.variables]
        by_column = [c for c in conditions if c.stride(var) and row.var not in c.variables]
        # The others hold for some rows throughout. The remaining rows are cut more finely.
        at_worst = [_least(c, var) for c in conditions if c not in by_row and c not in by_column]

        def move(rows: _Run) -> Block:
            zeros = partial(self._command, at, None, scale, rows)
            return column.where(by_column, partial(self._command, at, load, scale, rows), zeros)

        first, finer = column.base + column.low, lengths[tried + 1 :]
        refine = partial(self._across, at, first, column.size, min(most, var.extent), finer)
        return repeat(
            row.where(
                by_row,
                lambda rows: rows.where(at_worst, move, refine),
                lambda rows: self._command(at, None, scale, rows, column),
            )
        )

    def _located(self, at: Cursor, row: Index, column: Index) -> Cursor:
        spans, counters = dict(at.spans), dict(at.counters)
        for loop, position in ((self._rows, row), (self._columns, column)):
            if loop:
                offset = position - at.spans[loop.axis].origin
                if loop is self._columns and self._blocks and self._chunk:
                    first = counters.pop(self._chunk)[0] * self._together
                    counters[self._blocks] = first + offset // self._width, ZERO
                    offset %= self._width
                spans[loop.axis], counters[loop] = Span.fixed(1, position), (offset, ZERO)
        return replace(at, spans=spans, counters=counters)

    def _far(self, at: Cursor, row: _Run, column: _Run) -> tuple[tuple[Index, ...], Load, Expr]:
        """The conditions under which an element is not padding, the element, and its scale."""
        point = self._located(at, row.position, column.position)
        value, conditions = self._tile.outer.element(point), tuple[Index, ...]()
        scale = (
            self._finish[1](self._finish[0].scale, point) if self._finish else Requantising().scale
        )
        if is_zero(value):
            anything = Load(self._actual.tensor, (ZERO,) * len(self._actual.indices))
            return (Index.of(-1),), anything, scale
        if isinstance(value, Select) and is_zero(value.otherwise):
            conditions, value = value.conditions, value.value
        if not (isinstance(value, Load) and value.tensor.scope == MEMORY):
            found = f"{show(self._actual)}, which is computed, or padded with another value"
            fix = "give it as an input, or declare it const"
            raise self._calls.mismatch(
                self._operand, "a tensor in memory", found, fix, restage=True
            )
        return conditions, value, scale

    def _command(
        self, at: Cursor, load: Load | None, scale: Expr, row: _Run, column: _Run
    ) -> Block:
        """A move of one rectangle; without a `load`, of zeros."""
        origin = at.spans[self._columns.axis].origin if self._columns else ZERO
        offset = column.base + column.low - origin
        skip = offset % self._width
        near = self._tile.inner.element(
            self._located(at, row.base + row.low, origin + offset - skip)
        )
        assert isinstance(near, Load)
        step = self._near_stride(self._blocks) * near.dtype.size
        arguments: dict[str, Address | Value | Index] = {
            "tile": Address(near),
            "rows": row.size,
            "columns": column.size,
            "skip": skip,
            "width": Index.of(self._width),
            "step": Index.of(step),
            "scale": Value(scale, False),
        }
        phase = "move_out" if self._finish else "move_in" if load else "move_zeros"
        if load:
            corner = {row.var: row.low, column.var: column.low}
            first = Load(load.tensor, tuple(index.substitute(corner) for index in load.indices))
            stride = Index.of(_offset(load).stride(row.var) or 0)
            arguments |= {"memory": Address(first), "stride": stride}
        if self._finish:
            finish = self._finish[0]
            arguments |= {
                "narrow": Index.of(int(finish.narrow)),
                "relu": Index.of(int(finish.relu)),
            }
        return (invoke(f"{self._scope.name}.{phase}", getattr(self._scope, phase), arguments),)


def _offset(element: Expr) -> Index:
    assert isinstance(element, Load)
    return flatten(element.indices, element.tensor.shape)


def _least(condition: Index, var: Var) -> Index:
    """With the terms that hold `var` at their lowest."""
    moving = {a: w for a, w in condition.terms.items() if var in Index.of(a).variables}
    return condition - Index(moving) + Index(moving).bounds[0]

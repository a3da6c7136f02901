"""The reference: a workload evaluated by NumPy, block by block so that memory stays bounded."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from runners.checking.bounds import Bounds, apply, convert, held_as
from runners.checking.sums import Sum
from runners.host.arrays import Array
from search_space.ir.expr import Call, Cast, Const, Expr, Load, Reduce, Tensor, variables
from search_space.ir.index import Var
from search_space.ir.workload import Statement, Workload

_BLOCK_ELEMENTS = 1 << 20

Block = Mapping[Var, range]


@dataclass(frozen=True)
class Expected:
    """The values that the part `window` of an output may hold."""

    window: tuple[slice, ...]
    bounds: Bounds


@dataclass(frozen=True)
class Dropped:
    """A mistake to imitate: a statement's sum lacks its first term, or its last."""

    statement: int
    last: bool


def evaluate(
    workload: Workload,
    arrays: Mapping[Tensor, Array],
    *,
    most_outputs: int | None = None,
    dropped: Dropped | None = None,
) -> dict[Tensor, Expected]:
    """Every output, or a window of `most_outputs` elements from the middle of each.

    `arrays` holds the inputs, and the old contents of outputs that are read.
    """
    known = {tensor: Bounds.exactly(array) for tensor, array in arrays.items()}
    results = {}
    for number, statement in enumerate(workload.statements):
        is_output = statement.output in workload.outputs
        sizes = {axis: axis.extent for axis in statement.spatial}
        if is_output and most_outputs:
            sizes = _shrunk(sizes, [statement.spatial], most_outputs)
        window = {a: range((a.extent - n) // 2, (a.extent + n) // 2) for a, n in sizes.items()}
        skip = dropped if dropped and dropped.statement == number else None
        with np.errstate(all="ignore"):
            bounds = _Evaluator(statement, known, skip).over(window)
        if is_output:
            slices = tuple(slice(part.start, part.stop) for part in window.values())
            results[statement.output] = Expected(slices, bounds)
        else:
            known[statement.output] = bounds
    return {tensor: results[tensor] for tensor in workload.outputs}


def grid(block: Block) -> dict[Var, Array]:
    """Each axis's positions, along an array axis of its own."""
    positions = np.ix_(*(np.arange(part.start, part.stop) for part in block.values()))
    return dict(zip(block, positions, strict=True))


def _shrunk(sizes: dict[Var, int], arrays: Sequence[Sequence[Var]], most: int) -> dict[Var, int]:
    """Halves the longest axes until no array over these axes has more than `most` elements."""
    sizes = dict(sizes)
    for axes in arrays:
        while math.prod(sizes[axis] for axis in axes) > most:
            longest = max(axes, key=sizes.__getitem__)
            sizes[longest] = -(-sizes[longest] // 2)
    return sizes


def _blocks(ranges: Block, sizes: Mapping[Var, int]) -> Iterator[Block]:
    cuts = ([r[n : n + sizes[a]] for n in range(0, len(r), sizes[a])] for a, r in ranges.items())
    return (dict(zip(ranges, parts, strict=True)) for parts in itertools.product(*cuts))


class _Evaluator:
    """Evaluates a statement. A value has each axis of the block, of length 1 if it ignores it."""

    def __init__(self, statement: Statement, known: Mapping[Tensor, Bounds], skip: Dropped | None):
        self.statement, self.known, self.skip = statement, known, skip
        term, reduction = statement.term, statement.reduction
        self.factors: tuple[Expr, ...] = ()
        if reduction and reduction.op == "sum" and isinstance(term, Call) and term.op == "*":
            self.factors = term.args
        self.reduced = {axis: range(axis.extent) for axis in (reduction.axes if reduction else ())}
        self.sizes: dict[Var, int] = {}

    def over(self, window: Block) -> Bounds:
        spatial, axes = self.statement.spatial, self.statement.axes
        arrays = [[a for a in axes if a in self.reduced or a in variables(f)] for f in self.factors]
        sizes = {axis: len(part) for axis, part in {**window, **self.reduced}.items()}
        self.sizes = _shrunk(sizes, [*arrays, spatial] if arrays else [axes], _BLOCK_ELEMENTS)

        shape = [len(part) for part in window.values()]
        low = high = np.empty(shape, held_as(self.statement.output.dtype))
        unknown: Array | np.bool = np.False_
        for block in _blocks(window, self.sizes):
            part = self.value(self.statement.value, block)
            offsets = (block[axis].start - window[axis].start for axis in block)
            at = tuple(slice(n, n + len(r)) for n, r in zip(offsets, block.values(), strict=True))
            if high is low and not part.exact:
                high = low.copy()
            low[at] = part.low
            if high is not low:
                high[at] = part.high
            if part.unknown.any():
                if not isinstance(unknown, np.ndarray):
                    unknown = np.zeros(shape, bool)
                unknown[at] = part.unknown
        return Bounds(low, high, unknown)

    def value(self, expr: Expr, block: Block) -> Bounds:
        match expr:
            case Const():
                literal = np.full([1] * len(block), float(expr.value))
                return Bounds.exactly(convert(convert(literal, expr.dtype.compute), expr.dtype))
            case Load():
                return self._load(expr, block)
            case Cast():
                value = self.value(expr.value, block)
                if expr.dtype is expr.value.dtype.compute:
                    return value
                return value.map(lambda end: convert(end, expr.dtype))
            case Call():
                return apply(expr.op, [self.value(arg, block) for arg in expr.args])
            case Reduce(op="sum"):
                return self._sum(expr, block)
            case Reduce():
                return self._extreme(expr, block)
        raise AssertionError(f"the notation has no {expr}")

    def _load(self, load: Load, block: Block) -> Bounds:
        held = held_as(load.dtype)
        slopes = [[index.stride(axis) for index in load.indices] for axis in block]
        if not (load.fill and load.indices) and all(None not in row for row in slopes):
            corner = {axis: part.start for axis, part in block.items()}
            start = tuple(slice(index.evaluate(corner), None) for index in load.indices)
            shape = [len(part) if axis in load.variables else 1 for axis, part in block.items()]

            def view(array: Array) -> Array:
                strides = [int(np.array(row, int) @ array.strides) for row in slopes]
                raw = np.asarray(array[start]).view(f"u{array.itemsize}")
                return as_strided(raw, shape, strides).view(array.dtype)

            return self.known[load.tensor].take(view).map(lambda end: end.astype(held, copy=False))

        points = grid(block)
        ones = np.zeros([1] * len(block), np.int64)
        wanted = [index.evaluate(points) + ones for index in load.indices]
        inside = [np.clip(w, 0, n - 1) for w, n in zip(wanted, load.tensor.shape, strict=True)]
        found = self.known[load.tensor].take(lambda array: np.asarray(array[tuple(inside)]))
        found = found.map(lambda end: end.astype(held, copy=False))
        if not load.fill:
            return found
        real = np.True_
        for want, have in zip(wanted, inside, strict=True):
            real = real & (want == have)
        fill = self.value(load.fill, block).low
        padded = found.map(lambda end: np.where(real, end, fill))
        unknown = padded.unknown & real if found.unknown.any() else np.False_
        return Bounds(padded.low, padded.high, unknown)

    def _sum(self, reduction: Reduce, block: Block) -> Bounds:
        total = Sum(held_as(reduction.dtype), math.prod(axis.extent for axis in reduction.axes))
        for part in _blocks(self.reduced, self.sizes):
            whole, extents = {**block, **part}, tuple(map(len, part.values()))
            values = [self.value(expr, whole) for expr in self.factors or (reduction.term,)]
            values[0] = self._without_dropped(values[0], whole)
            if len(values) == 1:
                total.add_terms(values[0], extents)
            elif all(value.exact and not value.unknown.any() for value in values):
                total.add_products(values[0], values[1], extents)
            else:
                total.add_uncertain_products(values[0], values[1], extents)
        addend = self.statement.addend
        return total.bounds(addend and self.value(addend[1], block))

    def _without_dropped(self, terms: Bounds, block: Block) -> Bounds:
        if not self.skip:
            return terms
        dropped = {axis: axis.extent - 1 if self.skip.last else 0 for axis in self.reduced}
        if any(position not in block[axis] for axis, position in dropped.items()):
            return terms
        kept, points = np.False_, grid(block)
        for axis, position in dropped.items():
            kept = kept | (points[axis] != position)
        return terms.map(lambda end: np.where(kept, end, 0))

    def _extreme(self, reduction: Reduce, block: Block) -> Bounds:
        combine = np.maximum if reduction.op == "max" else np.minimum
        axes = tuple(range(len(block), len(block) + len(self.reduced)))
        result = None
        for part in _blocks(self.reduced, self.sizes):
            terms = self.value(reduction.term, {**block, **part})
            ends = terms.map(lambda end: np.asarray(combine.reduce(end, axes)))
            unknown = np.broadcast_to(terms.unknown, terms.low.shape).any(axes)
            found = Bounds(ends.low, ends.high, unknown)
            result = apply(combine.__name__, [result, found]) if result else found
        assert result
        return result

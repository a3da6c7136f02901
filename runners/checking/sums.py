"""Sums, with the error that adding their terms in any order can make."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from runners.checking.bounds import Bounds
from runners.host.arrays import Array

_QUANTUM_BITS = 30
_GLANCE = 64


def quantum(values: Array) -> float:
    """The largest power of two that divides every finite value; or 0, if that is very small."""
    if values.size > _GLANCE and quantum(values.flat[:_GLANCE]) < 2**-20:
        return 0.0
    largest = _largest(values)
    if not math.isfinite(largest):
        return quantum(np.where(np.isfinite(values), values, 0))
    if largest == 0:
        return 1.0
    if not 2.0**-60 < largest < 2.0**60:
        return 0.0
    scale = 2.0 ** (_QUANTUM_BITS - math.frexp(largest)[1])
    scaled = values * scale
    whole = scaled.astype(np.int32)
    if not (whole == scaled).all():
        return 0.0
    bits = int(np.bitwise_or.reduce(whole, axis=None))
    return (bits & -bits) / scale


def _largest(values: Array) -> float:
    return float(np.maximum(abs(float(values.max())), abs(float(values.min()))))


def contract(left: Array, right: Array, reduced: tuple[int, ...]) -> Array:
    """`(left * right)` summed over its last axes, of extents `reduced`, as matrix products."""
    kept = left.ndim - len(reduced)
    shape = np.broadcast_shapes(left.shape[:kept], right.shape[:kept])
    rows = [d for d in range(kept) if right.shape[d] == 1]
    columns = [d for d in range(kept) if left.shape[d] == 1 and d not in rows]
    batch = [d for d in range(kept) if d not in rows + columns]

    def as_matrices(factor: Array, own: list[int], other: list[int]) -> Array:
        whole = np.broadcast_to(factor, factor.shape[:kept] + reduced)
        ordered = whole.transpose([*batch, *own, *other, *range(kept, factor.ndim)])
        return ordered.reshape(math.prod(shape[d] for d in batch), -1, math.prod(reduced))

    product = as_matrices(left, rows, columns) @ as_matrices(right, columns, rows).swapaxes(1, 2)
    order = batch + rows + columns
    return np.asarray(product.reshape([shape[d] for d in order]).transpose(np.argsort(order)))


@dataclass
class Sum:
    """A running sum in `dtype` (i32, f32 or f64) of blocks of terms, over their last axes.

    `magnitude` is at least the sum of the terms' sizes, and every term is a multiple of `unit`.
    """

    dtype: np.dtype[Any]
    terms: int
    low: Array = field(default_factory=lambda: np.zeros((), np.int64))
    high: Array = field(default_factory=lambda: np.zeros((), np.int64))
    magnitude: Array = field(default_factory=lambda: np.zeros(()))
    unknown: Array | np.bool = np.False_
    unit: float = math.inf

    @property
    def _wide(self) -> type[np.generic]:
        return np.int64 if self.dtype.kind == "i" else np.float64

    @property
    def _exact_steps(self) -> float:
        """Multiples of a unit are added without rounding up to this many units."""
        return 2 / float(np.finfo(self.dtype).eps)

    def add_terms(self, terms: Bounds, reduced: tuple[int, ...]) -> None:
        def total(values: Array | np.bool) -> Array:
            kept = terms.low.ndim - len(reduced)
            whole = np.broadcast_to(values, terms.low.shape[:kept] + reduced)
            return np.asarray(whole.sum(tuple(range(kept, whole.ndim)), dtype=self._wide))

        sums = Bounds(terms.low, terms.high).map(total)
        self.low, self.high = self.low + sums.low, self.high + sums.high
        if terms.unknown.any():
            self.unknown = self.unknown | (total(terms.unknown) > 0)
        if self.dtype.kind == "f":
            self.magnitude = self.magnitude + total(np.maximum(abs(terms.low), abs(terms.high)))
            self.unit = min(self.unit, quantum(terms.low) if terms.exact else 0)

    def add_products(self, left: Bounds, right: Bounds, reduced: tuple[int, ...]) -> None:
        """Adds the products of exact factors, without making each term."""
        a, b = left.low, right.low
        most = _largest(a) * _largest(b)
        if self.dtype.kind == "i":
            by_blas = np.float64 if most * math.prod(reduced) < 2**53 else np.int64
            total = contract(a.astype(by_blas), b.astype(by_blas), reduced).astype(np.int64)
        else:
            unit = quantum(a) * quantum(b)
            self.unit = min(self.unit, unit)
            if 2 * most * self.terms < self._exact_steps * unit:
                total, size = contract(a, b, reduced).astype(np.float64), most * math.prod(reduced)
                self.magnitude = self.magnitude + size
            else:
                a, b = a.astype(np.float64), b.astype(np.float64)
                total = contract(a, b, reduced)
                self.magnitude = self.magnitude + contract(abs(a), abs(b), reduced)
        self.low, self.high = self.low + total, self.high + total

    def add_uncertain_products(self, left: Bounds, right: Bounds, reduced: tuple[int, ...]) -> None:
        """Adds the products of ranges, each taken as a centre and a radius."""
        ends = [factor.map(lambda end: end.astype(np.float64)) for factor in (left, right)]
        centres = [(factor.low + factor.high) / 2 for factor in ends]
        sizes = [np.maximum(abs(factor.low), abs(factor.high)) for factor in ends]
        centre = contract(centres[0], centres[1], reduced)
        size = contract(sizes[0], sizes[1], reduced)
        radius = size - contract(abs(centres[0]), abs(centres[1]), reduced)
        self.low = self.low + (centre - radius).astype(self._wide)
        self.high = self.high + (centre + radius).astype(self._wide)
        self.magnitude, self.unit = self.magnitude + size, 0
        doubts = [np.broadcast_to(f.unknown, f.low.shape).astype(np.float32) for f in (left, right)]
        doubtful = contract(doubts[0] + 1, doubts[1] + 1, reduced) > math.prod(reduced)
        largest = 2**50 if self.dtype.kind == "i" else np.inf
        self.unknown = self.unknown | doubtful | ~(size < largest)

    def bounds(self, addend: Bounds | None) -> Bounds:
        """The sum's range. A kernel may start from the `addend`, so its size counts too."""
        same = bool(((self.low == self.high) | (np.isnan(self.low) & np.isnan(self.high))).all())
        if self.dtype.kind == "i":
            low, high = self.low.astype(np.int32), self.high.astype(np.int32)
            wraps = (self.low != self.high) & ((low != self.low) | (high != self.high))
            return Bounds(low, low if same else high, self.unknown | wraps)

        magnitude, unit = self.magnitude, self.unit
        if addend:
            size = np.maximum(abs(addend.low), abs(addend.high))
            magnitude = magnitude + np.where(np.isfinite(size), size, 0)
            unit = min(unit, quantum(addend.low) if addend.exact else 0)
        info = np.finfo(self.dtype)
        finite = np.isfinite(magnitude)
        rounds = finite & (magnitude > self._exact_steps * unit)
        overflows = finite & (magnitude > float(info.max) / 2)
        undecided = ~finite & (self.low != self.high) & ~(np.isnan(self.low) & np.isnan(self.high))
        unknown = self.unknown | overflows | undecided
        if same and not rounds.any():
            return Bounds(self.low, self.low, unknown).map(lambda end: end.astype(self.dtype))
        error = (self.terms + 2) * (float(info.eps) * magnitude + float(info.smallest_subnormal))
        error = np.where(rounds, error, 0)
        ends = (np.asarray(self.low - error), np.asarray(self.high + error))
        return Bounds(*ends, unknown).map(lambda end: end.astype(self.dtype))

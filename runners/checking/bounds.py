"""Interval arithmetic on the ranges of values that a right kernel may produce.

Rounding never reorders two values, so an operation on a range's ends, done in the kernel's own
type, gives the ends of the result. Only sums and library functions make ranges wider.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from runners.host.arrays import Array, numpy_type
from search_space.ir.dtypes import DType

FUNCTION_ERROR = 4
"""The relative error allowed to exp, log, tanh, sigmoid and gelu, in epsilons of the type."""
_GELU_LOWEST_AT = -0.7517915246935645
_GELU_FLAT_FROM = 6


@dataclass(frozen=True)
class Bounds:
    """An interval `[low, high]` for each element; NaN if they are, and anything if `unknown`."""

    low: Array
    high: Array
    unknown: Array | np.bool = np.False_

    @staticmethod
    def exactly(values: Array) -> "Bounds":
        return Bounds(values, values)

    @property
    def exact(self) -> bool:
        return self.low is self.high

    def map(self, rising: Callable[[Array], Array]) -> "Bounds":
        """The bounds after a function that never decreases."""
        low = rising(self.low)
        return Bounds(low, low if self.exact else rising(self.high), self.unknown)

    def take(self, selection: Callable[[Array], Array]) -> "Bounds":
        """The bounds after a function that only picks or rearranges elements."""
        if not self.unknown.any():
            return Bounds(self.low, self.high).map(selection)
        picked = self.map(selection)
        unknown = selection(np.broadcast_to(self.unknown, self.low.shape))
        return Bounds(picked.low, picked.high, unknown)

    def rejects(self, values: Array) -> Array:
        inside = values == self.low if self.exact else (values >= self.low) & (values <= self.high)
        if inside.all():
            return np.asarray(~inside)
        return np.asarray(~(inside | self.unknown | (np.isnan(values) & np.isnan(self.low))))

    def excludes(self, other: "Bounds") -> Array:
        """Where every value that `other` allows would be rejected."""
        around = (other.low < self.low) & (other.high > self.high)
        return np.asarray(self.rejects(other.low) & self.rejects(other.high) & ~around)


def held_as(dtype: DType) -> np.dtype[Any]:
    """The NumPy type in which the reference holds values: narrow ones are widened."""
    return numpy_type(dtype.compute)


def convert(values: Array, dtype: DType) -> Array:
    """The notation's narrowing: to nearest even, saturating to an integer, with NaN as 0."""
    if not dtype.is_float:
        if values.dtype.kind == "f":
            values = np.nan_to_num(np.rint(values.astype(np.float64)))
        return np.asarray(np.clip(values, *dtype.limits)).astype(np.int32)
    if dtype is DType.BF16:
        wide = values.astype(np.float64)
        unit = np.ldexp(1.0, np.maximum(np.frexp(wide)[1], -125) - 8)
        values = np.rint(wide / unit) * unit
    elif dtype is DType.F16:
        values = values.astype(np.float64).astype(np.float16)
    return np.asarray(values).astype(held_as(dtype), copy=False)


def _gelu(x: Array) -> Array:
    from scipy.special import ndtr

    return np.where(x == -np.inf, 0.0, x * ndtr(x))


_LIBRARY: dict[str, Callable[[Array], Array]] = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "gelu": _gelu,
}
_BASIC: dict[str, Callable[..., Array]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "maximum": np.maximum,
    "minimum": np.minimum,
}


def apply(op: str, args: list[Bounds]) -> Bounds:
    """The bounds of an operation of the notation, from those of its arguments."""
    first, dtype = args[0], args[0].low.dtype
    unknown = reduce(np.logical_or, (arg.unknown for arg in args))
    if op in _LIBRARY:
        return _library_function(op, first)
    function = _BASIC[op]
    if all(arg.exact for arg in args):
        result = np.asarray(function(*(arg.low for arg in args)))
        if op == "/" and (args[1].low == 0).any():
            # The sign of a zero is not promised, so neither is that of the infinity it makes.
            unknown = unknown | ((args[1].low == 0) & np.isinf(result))
        return Bounds(result, result, unknown)

    ends = [
        [end.astype(np.int64) if dtype.kind == "i" else end for end in (a.low, a.high)]
        for a in args
    ]
    if op == "abs":
        ends[0].append(np.clip(np.zeros_like(ends[0][0]), *ends[0]))
    if op == "/":
        unknown = unknown | ((args[1].low <= 0) & (args[1].high >= 0))
    if op == "*" and dtype.kind == "f":
        for a, b in (args, args[::-1]):  # No corner shows that 0 times infinity is possible.
            unknown = unknown | ((a.low < 0) & (a.high > 0) & (np.isinf(b.low) | np.isinf(b.high)))
    corners = [function(*corner) for corner in itertools.product(*ends)]
    result_bounds = _span(corners, unknown)
    if dtype.kind == "i":
        wrapped = result_bounds.map(lambda end: end.astype(np.int32))
        overflows = (wrapped.low != result_bounds.low) | (wrapped.high != result_bounds.high)
        return Bounds(wrapped.low, wrapped.high, unknown | overflows)
    return result_bounds


def _span(corners: list[Array], unknown: Array | np.bool) -> Bounds:
    low, high = np.asarray(reduce(np.minimum, corners)), np.asarray(reduce(np.maximum, corners))
    if low.dtype.kind == "f" and (nan := np.isnan(low)).any():
        unknown = unknown | (nan & ~reduce(np.logical_and, map(np.isnan, corners)))
    return Bounds(low, high, unknown)


def _library_function(op: str, argument: Bounds) -> Bounds:
    dtype = argument.low.dtype
    wide = argument.map(lambda end: end.astype(np.float64))
    points = [wide.low] if wide.exact else [wide.low, wide.high]
    if op == "gelu" and not wide.exact:
        points.append(np.clip(_GELU_LOWEST_AT, wide.low, wide.high))
    result = _span([_LIBRARY[op](point) for point in points], argument.unknown)
    floor: Array | float = 0.0
    if op == "gelu":
        floor = np.minimum(np.maximum(abs(wide.low), abs(wide.high)), _GELU_FLAT_FROM)

    def widened(end: Array, sign: int) -> Array:
        info = np.finfo(dtype)
        error = FUNCTION_ERROR * float(info.eps) * np.maximum(abs(end), floor) + float(info.tiny)
        return np.where(np.isfinite(end), end + sign * error, end).astype(dtype)

    return Bounds(widened(result.low, -1), widened(result.high, 1), result.unknown)

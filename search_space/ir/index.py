"""Integer expressions for subscripts, loop bounds and layouts, kept simplified.

An `Index` is a constant plus a weighted sum of atoms. An atom is a variable, or an operation that
is not affine. Every variable knows its extent, so an expression knows its bounds.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import gcd
from typing import Any


@dataclass(frozen=True, eq=False, slots=True)
class Var:
    """An integer in `range(extent)`. Two variables are equal only if they are one object."""

    name: str
    extent: int


@dataclass(frozen=True)
class Op:
    """One of `OPERATIONS` on two indices. `//` and `%` floor, by something positive."""

    op: str
    left: Index
    right: Index


Atom = Var | Op

_MAX_SHIFT = 48

OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "//": operator.floordiv,
    "%": operator.mod,
    "*": operator.mul,
    "^": operator.xor,
    "&": operator.and_,
    "|": operator.or_,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "min": min,
    "max": max,
}


def _operator(op: str) -> Callable[[Index, Index | int], Index]:
    return lambda index, other: apply(op, index, other)


def _reflected(op: str) -> Callable[[Index, int], Index]:
    return lambda index, other: apply(op, other, index)


class Index:
    """An immutable integer expression, `constant + sum(weight * atom)`, with Python's operators."""

    def __init__(self, terms: Mapping[Atom, int], constant: int = 0):
        self.terms = terms
        self.constant = constant
        self._hash: int | None = None

    @staticmethod
    def of(value: Index | Atom | int) -> Index:
        if isinstance(value, Index):
            return value
        return Index({}, value) if isinstance(value, int) else Index({value: 1})

    @staticmethod
    def weighted_sum(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
        terms: dict[Atom, int] = {}
        for part, scale in parts:
            constant += part.constant * scale
            for atom, weight in part.terms.items():
                terms[atom] = terms.get(atom, 0) + weight * scale
        if 0 in terms.values():
            terms = {atom: weight for atom, weight in terms.items() if weight}
        return Index(terms, constant)

    @property
    def value(self) -> int | None:
        """The value, if it is a constant."""
        return None if self.terms else self.constant

    @property
    def bare(self) -> Var | None:
        """The variable, if the expression is just that."""
        if len(self.terms) == 1 and not self.constant:
            [(atom, weight)] = self.terms.items()
            if weight == 1 and isinstance(atom, Var):
                return atom
        return None

    @cached_property
    def variables(self) -> frozenset[Var]:
        found: set[Var] = set()
        for atom in self.terms:
            found |= {atom} if isinstance(atom, Var) else atom.left.variables | atom.right.variables
        return frozenset(found)

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """Inclusive limits of the value. Exact if the expression is affine."""
        low = high = self.constant
        for atom, weight in self.terms.items():
            least, most = _atom_bounds(atom)
            low += weight * (least if weight > 0 else most)
            high += weight * (most if weight > 0 else least)
        return low, high

    def stride(self, var: Var) -> int | None:
        """How much one step of `var` adds, or None if that is not constant."""
        if var not in self.variables:
            return 0
        for atom in self.terms:
            if isinstance(atom, Op) and var in atom.left.variables | atom.right.variables:
                return None
        return self.terms[var]

    def multiple_of(self, factor: int) -> bool:
        return gcd(self.constant, *self.terms.values()) % factor == 0

    def substitute(self, values: Mapping[Var, Index]) -> Index:
        if self.variables.isdisjoint(values):
            return self
        parts = []
        for atom, weight in self.terms.items():
            if isinstance(atom, Var):
                part = values.get(atom) or Index({atom: 1})
            else:
                part = apply(atom.op, atom.left.substitute(values), atom.right.substitute(values))
            parts.append((part, weight))
        return Index.weighted_sum(parts, self.constant)

    def evaluate(self, values: Mapping[Var, Any]) -> Any:
        """The value at a point, or at arrays of points."""
        total: Any = self.constant
        for atom, weight in self.terms.items():
            if isinstance(atom, Var):
                part = values[atom]
            else:
                part = OPERATIONS[atom.op](atom.left.evaluate(values), atom.right.evaluate(values))
            total = total + weight * part
        return total

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.constant + other)
        return Index.weighted_sum([(self, 1), (other, 1)])

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.constant - other)
        return Index.weighted_sum([(self, 1), (other, -1)])

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __mul__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return self if other == 1 else Index.weighted_sum([(self, other)])
        return apply("*", self, other)

    def __floordiv__(self, other: Index | int) -> Index:
        return self if other == 1 else apply("//", self, other)

    def __invert__(self) -> Index:
        return -1 - self

    __radd__, __rmul__ = __add__, __mul__
    __rfloordiv__ = _reflected("//")
    __mod__, __rmod__ = _operator("%"), _reflected("%")
    __lshift__, __rlshift__ = _operator("<<"), _reflected("<<")
    __rshift__, __rrshift__ = _operator(">>"), _reflected(">>")
    __xor__ = __rxor__ = _operator("^")
    __and__ = __rand__ = _operator("&")
    __or__ = __ror__ = _operator("|")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Index):
            return False
        return self.constant == other.constant and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((len(self.terms), sum(self.terms.values()), self.constant))
        return self._hash

    def __repr__(self) -> str:
        return f"Index({self.terms!r}, {self.constant})"


ZERO = Index.of(0)


def apply(op: str, first: Index | int, second: Index | int) -> Index:
    """`first op second`, simplified as far as the operands' bounds allow."""
    left, right = Index.of(first), Index.of(second)
    if op in ("//", "%") and right.bounds[0] <= 0:
        raise ValueError(f"'{op}' needs something on its right that is always positive")
    if op in ("<<", ">>") and not 0 <= right.bounds[0] <= right.bounds[1] < _MAX_SHIFT:
        raise ValueError(f"'{op}' shifts by 0 to {_MAX_SHIFT - 1} bits")
    if op == "*" and left.value is not None:
        left, right = right, left
    if right.value is not None:
        if left.value is not None:
            return Index.of(OPERATIONS[op](left.value, right.value))
        if op in ("*", "<<"):
            return Index.weighted_sum([(left, OPERATIONS[op](1, right.value))])
        if op in ("//", "%", ">>"):
            quotient, remainder = _divide(left, 1 << right.value if op == ">>" else right.value)
            return remainder if op == "%" else quotient
    if op in ("min", "max"):
        low, high = (left - right).bounds
        if high <= 0 or low >= 0:
            return left if (high <= 0) == (op == "min") else right
    return Index.of(Op(op, left, right))


def minimum(left: Index | int, right: Index | int) -> Index:
    return apply("min", left, right)


def maximum(left: Index | int, right: Index | int) -> Index:
    return apply("max", left, right)


def flatten(indices: Iterable[Index], shape: Iterable[int]) -> Index:
    """The row-major offset of an element. Parts of one fused index join up again."""
    parts, stride = [], 1
    for index, extent in reversed(list(zip(indices, shape, strict=True))):
        parts.append((index, stride))
        stride *= extent
    return _rejoin(Index.weighted_sum(reversed(parts)))


def _rejoin(index: Index) -> Index:
    """Replaces `n * (x // n) + x % n` by `x`."""
    for atom, weight in index.terms.items():
        if isinstance(atom, Op) and atom.op == "%" and not atom.right.terms:
            quotient = atom.left // atom.right
            scale = weight * atom.right.constant
            if all(index.terms.get(part) == scale * w for part, w in quotient.terms.items()):
                parts = [(index, 1), (Index.of(atom), -weight), (quotient, -scale)]
                return _rejoin(Index.weighted_sum([*parts, (atom.left, weight)]))
    return index


def _divide(index: Index, divisor: int) -> tuple[Index, Index]:
    """The floored quotient and the remainder."""
    multiples = {atom: w // divisor for atom, w in index.terms.items() if w % divisor == 0}
    others = {atom: w for atom, w in index.terms.items() if w % divisor}
    whole = Index(multiples, index.constant // divisor)
    rest = Index(others, index.constant % divisor)
    low, high = rest.bounds
    if low // divisor == high // divisor:
        return whole + low // divisor, rest - low // divisor * divisor
    # With b < 8, (8*a + b) // 16 is a // 2, which keeps b affine.
    for factor in sorted({gcd(divisor, w) for w in rest.terms.values()} - {1}):
        fine = Index({a: w for a, w in rest.terms.items() if w % factor}, rest.constant % factor)
        if fine.bounds[0] >= 0 and fine.bounds[1] < factor:
            quotient, remainder = _divide((rest - fine) // factor, divisor // factor)
            return whole + quotient, remainder * factor + fine
    by = Index.of(divisor)
    return whole + Index.of(Op("//", rest, by)), Index.of(Op("%", rest, by))


def _atom_bounds(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Var):
        return 0, atom.extent - 1
    left, right = atom.left.bounds, atom.right.bounds
    if atom.op == "%":
        return 0, right[1] - 1
    if atom.op == "&" and (masks := [high for low, high in (left, right) if low >= 0]):
        return 0, min(masks)
    if atom.op in ("&", "^", "|"):
        limit = 1 << max(end.bit_length() for end in (*left, *right))
        return -limit if min(left[0], right[0]) < 0 else 0, limit - 1
    corners = [OPERATIONS[atom.op](a, b) for a in left for b in right]
    return min(corners), max(corners)

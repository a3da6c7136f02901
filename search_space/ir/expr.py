"""Typed value expressions, shared by workloads, intrinsic patterns and the loop IR.

The operands of an operation all have its type; every conversion is an explicit `Cast`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from search_space.ir.dtypes import DType
from search_space.ir.index import Index, Var

MEMORY = "memory"
REGISTER = "register"

TRANSCENDENTAL = ("exp", "log", "tanh", "sigmoid", "gelu")
COMBINERS = {"sum": "+", "max": "maximum", "min": "minimum"}


@dataclass(frozen=True, eq=False)
class Tensor:
    """A row-major array: one that a workload declares, or a buffer that lowering adds."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    const: bool = False
    scope: str = MEMORY

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.size


@dataclass(frozen=True)
class Const:
    """A literal as it was written; it is rounded to `dtype` where it is used."""

    value: int | float
    dtype: DType


@dataclass(frozen=True)
class Load:
    """A read of one element. With a `fill`, that value stands for elements outside the tensor."""

    tensor: Tensor
    indices: tuple[Index, ...]
    fill: Const | None = None

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def variables(self) -> frozenset[Var]:
        return frozenset().union(*(index.variables for index in self.indices))


@dataclass(frozen=True)
class Cast:
    """A conversion. It rounds to nearest even; to an integer it saturates, and NaN gives 0."""

    value: Expr
    dtype: DType


@dataclass(frozen=True)
class Call:
    """An operation: `+ - * /`, `neg`, `abs`, `maximum`, `minimum`, `sqrt` or a `TRANSCENDENTAL`."""

    op: str
    args: tuple[Expr, ...]
    dtype: DType


@dataclass(frozen=True)
class Reduce:
    """A reduction: the `sum`, `max` or `min` of `term` over `axes`."""

    op: str
    axes: tuple[Var, ...]
    term: Expr
    dtype: DType

    @property
    def identity(self) -> Const:
        if self.op == "sum":
            return Const(0, self.dtype)
        least, most = (-math.inf, math.inf) if self.dtype.is_float else self.dtype.limits
        return Const(least if self.op == "max" else most, self.dtype)

    def combine(self, left: Expr, right: Expr) -> Call:
        return Call(COMBINERS[self.op], (left, right), self.dtype)


@dataclass(frozen=True)
class Select:
    """A choice that evaluates `value` if every condition is at least zero, else `otherwise`."""

    conditions: tuple[Index, ...]
    value: Expr
    otherwise: Expr
    dtype: DType


Expr = Const | Load | Cast | Call | Reduce | Select


def cast(value: Expr, dtype: DType) -> Expr:
    """`value` as `dtype`, without conversions that change nothing."""
    while isinstance(value, Cast) and value.dtype.holds(value.value.dtype):
        value = value.value
    return value if value.dtype is dtype else Cast(value, dtype)


def undecided(conditions: Iterable[Index]) -> tuple[Index, ...] | None:
    """The conditions that can fail, or None if one always does."""
    kept = tuple(dict.fromkeys(c for c in conditions if c.bounds[0] < 0))
    return None if any(c.bounds[1] < 0 for c in kept) else kept


def select(conditions: Iterable[Index], value: Expr, otherwise: Expr) -> Expr:
    kept = undecided(conditions)
    if kept is None:
        return otherwise
    return Select(kept, value, otherwise, value.dtype) if kept else value


def children(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Call():
            return expr.args
        case Cast():
            return (expr.value,)
        case Reduce():
            return (expr.term,)
        case Select():
            return (expr.value, expr.otherwise)
    return ()


def walk(expr: Expr) -> Iterator[Expr]:
    """Every node, parents first and left to right."""
    yield expr
    for child in children(expr):
        yield from walk(child)


def loads(expr: Expr) -> tuple[Load, ...]:
    """The distinct reads, in order of appearance."""
    return tuple(dict.fromkeys(node for node in walk(expr) if isinstance(node, Load)))


def variables(expr: Expr) -> frozenset[Var]:
    found: set[Var] = set()
    for node in walk(expr):
        if isinstance(node, Load):
            found |= node.variables
        elif isinstance(node, Select):
            found.update(*(condition.variables for condition in node.conditions))
    return frozenset(found)


def transform(
    expr: Expr, rule: Callable[[Expr], Expr | None], values: Mapping[Var, Index] | None = None
) -> Expr:
    """Replaces the outermost nodes that `rule` answers for; elsewhere, variables by `values`."""
    if (replaced := rule(expr)) is not None:
        return replaced
    parts = tuple(transform(child, rule, values) for child in children(expr))
    match expr:
        case Load() if values:
            return Load(expr.tensor, tuple(i.substitute(values) for i in expr.indices), expr.fill)
        case Call():
            return Call(expr.op, parts, expr.dtype)
        case Cast():
            return cast(parts[0], expr.dtype)
        case Reduce():
            return Reduce(expr.op, expr.axes, parts[0], expr.dtype)
        case Select():
            return select((c.substitute(values or {}) for c in expr.conditions), *parts)
    return expr


def replace_node(expr: Expr, old: Expr, new: Expr) -> Expr:
    return transform(expr, lambda node: new if node == old else None)


def substitute(expr: Expr, values: Mapping[Var, Index]) -> Expr:
    return transform(expr, lambda _: None, values)

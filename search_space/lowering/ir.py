"""The loop IR: the statements that lowering builds, passes rewrite and emitters print.

Its values are those of `search_space.ir.expr`, and its integers are `Index`es. `Unrolled`, `Let`
and `StoreLanes` appear only once the passes have run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from string import Template

from search_space.intrinsics.intrinsic import Intrinsic
from search_space.ir.dtypes import DType
from search_space.ir.expr import Call, Cast, Expr, Load, Reduce, Select, Tensor, select, undecided
from search_space.ir.index import Index, Var
from search_space.schedule.schedule import Kind

LOCAL = "local"
"""The scope of a variable that a `Let` defines."""


@dataclass(frozen=True)
class For:
    """A loop of `var` over `range(count)`. In a vectorised loop, `var` is one of `lanes` lanes.

    A loop that goes `by_element` is the innermost of its axis. A parallel one may be bound to a
    `level` of the target. Indices in its body fit in `index_bits`.
    """

    var: Var
    count: Index
    body: Block
    kind: Kind = "serial"
    lanes: int = 1
    by_element: bool = False
    level: str | None = None
    reduces: bool = False
    index_bits: int = 64

    def with_body(self, body: Block) -> For:
        # Passes copy thousands of loops, and `dataclasses.replace` takes several times as long.
        copy = object.__new__(For)
        vars(copy).update(vars(self), body=body)
        return copy


@dataclass(frozen=True)
class Unrolled:
    """A loop that has been written out, with a block for each iteration."""

    steps: tuple[Block, ...]
    reduces: bool


@dataclass(frozen=True)
class If:
    """A branch, which runs `then` if every condition is at least zero."""

    conditions: tuple[Index, ...]
    then: Block
    otherwise: Block = ()


@dataclass(frozen=True)
class Store:
    """An assignment to one element, or in a vectorised loop, to one for each lane."""

    element: Load
    value: Expr


@dataclass(frozen=True)
class StoreLanes:
    """A store of `count` lanes of a local vector, from lane `first`, to consecutive elements."""

    element: Load
    vector: Tensor
    first: int
    count: int


@dataclass(frozen=True)
class Let:
    """The definition of a `local` value or an index, for the statements after it.

    Unrolled and vectorised loops do not end its scope.
    """

    variable: Tensor | Var
    value: Expr | Index


@dataclass(frozen=True)
class Barrier:
    """A point that no load or store moves across. On a GPU, a block's threads all wait there."""


@dataclass(frozen=True)
class Allocate:
    """A buffer that lives for `body`. In registers, its last dimension lies along `lanes`.

    In a device's scope, `address` is the C expression that places it.
    """

    buffer: Tensor
    body: Block
    lanes: int = 1
    address: str = ""


@dataclass(frozen=True)
class Address:
    """An operand that is passed by the address of its first element."""

    element: Load


@dataclass(frozen=True)
class Value:
    """An operand in registers: a vector if `per_lane`, else a scalar."""

    value: Expr
    per_lane: bool


@dataclass(frozen=True)
class Invoke:
    """A call of an intrinsic's `code`, with an argument for each `$name` in it."""

    label: str
    code: str
    arguments: tuple[tuple[str, Address | Value | Index], ...]


Stmt = For | Unrolled | If | Store | StoreLanes | Let | Barrier | Allocate | Invoke
Block = tuple[Stmt, ...]
Pass = Callable[[Block], Block]


@dataclass(frozen=True)
class Program:
    """A kernel: `prepare` fills the buffers `prepared` from constants, once; `run` does the rest.

    `alignments` are what parameters must have, in bytes. With `exact`, floats feed an integer.
    """

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    prepared: tuple[Tensor, ...]
    prepare: Block
    run: Block
    exact: bool
    alignments: dict[Tensor, int]
    intrinsics: tuple[Intrinsic, ...]


def invoke(label: str, code: str, arguments: Mapping[str, Address | Value | Index]) -> Invoke:
    """A call of `code`, with those of `arguments` that it uses, in its own order."""
    return Invoke(label, code, tuple((name, arguments[name]) for name in _holes(code)))


@lru_cache(maxsize=256)
def _holes(code: str) -> list[str]:
    return Template(code).get_identifiers()


def branch(conditions: Iterable[Index], then: Block, otherwise: Block = ()) -> Block:
    """An `If`, unless the outcome is known or makes no difference."""
    kept = undecided(conditions)
    if kept is None:
        return otherwise
    return (If(kept, then, otherwise),) if kept and then != otherwise else then


def local(name: str, dtype: DType, vector: For | None) -> Load:
    """A new variable for a `Let`: a scalar, or a vector with the lanes of that loop."""
    return Load(Tensor(name, dtype, (vector.lanes,) if vector else (), scope=LOCAL), ())


def is_straight_line(statement: Stmt) -> bool:
    """Whether a statement is a loop that needs no jump: one that is unrolled or vectorised."""
    if isinstance(statement, For):
        return statement.kind == "vectorized"
    return isinstance(statement, Unrolled)


def statements(block: Block) -> Iterator[Stmt]:
    """Every statement, outermost first."""
    pending = list(reversed(block))
    while pending:
        yield (statement := pending.pop())
        if isinstance(statement, (For, Allocate)):
            pending += reversed(statement.body)
        elif isinstance(statement, Unrolled):
            for step in reversed(statement.steps):
                pending += reversed(step)
        elif isinstance(statement, If):
            pending += reversed(statement.then + statement.otherwise)


def map_blocks(statement: Stmt, change: Pass) -> Stmt:
    """The statement with `change` applied to each block directly inside it."""
    if isinstance(statement, For):
        return statement.with_body(change(statement.body))
    if isinstance(statement, Unrolled):
        return Unrolled(tuple(map(change, statement.steps)), statement.reduces)
    if isinstance(statement, If):
        return If(statement.conditions, change(statement.then), change(statement.otherwise))
    if isinstance(statement, Allocate):
        return replace(statement, body=change(statement.body))
    return statement


def map_operands(
    statement: Stmt, value: Callable[[Expr], Expr], index: Callable[[Index], Index]
) -> Stmt:
    """The statement with its own values and indices changed, but not those of its blocks."""
    if isinstance(statement, For):
        return (
            replace(statement, count=index(statement.count)) if statement.count.terms else statement
        )
    if isinstance(statement, Invoke):
        arguments: list[tuple[str, Address | Value | Index]] = []
        for name, argument in statement.arguments:
            if isinstance(argument, Value):
                arguments.append((name, Value(value(argument.value), argument.per_lane)))
            elif isinstance(argument, Address):
                arguments.append((name, Address(_element(value(argument.element)))))
            else:
                arguments.append((name, index(argument)))
        return Invoke(statement.label, statement.code, tuple(arguments))
    if isinstance(statement, Store):
        return Store(_element(value(statement.element)), value(statement.value))
    if isinstance(statement, StoreLanes):
        return replace(statement, element=_element(value(statement.element)))
    if isinstance(statement, Let):
        old = statement.value
        return Let(statement.variable, index(old) if isinstance(old, Index) else value(old))
    if isinstance(statement, If):
        return replace(statement, conditions=tuple(map(index, statement.conditions)))
    return statement


def _element(value: Expr) -> Load:
    assert isinstance(value, Load)
    return value


def map_indices(expr: Expr, change: Callable[[Index], Index]) -> Expr:
    """The value with `change` applied to each subscript and condition."""
    if isinstance(expr, Load):
        return Load(expr.tensor, tuple(map(change, expr.indices)))
    if isinstance(expr, Call):
        return Call(expr.op, tuple([map_indices(arg, change) for arg in expr.args]), expr.dtype)
    if isinstance(expr, Cast):
        return Cast(map_indices(expr.value, change), expr.dtype)
    if isinstance(expr, Select):
        value, otherwise = map_indices(expr.value, change), map_indices(expr.otherwise, change)
        return select(map(change, expr.conditions), value, otherwise)
    if isinstance(expr, Reduce):
        return replace(expr, term=map_indices(expr.term, change))
    return expr

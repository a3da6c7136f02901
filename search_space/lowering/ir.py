"""The loop IR. Its values are those of `search_space.ir.expr`, and its integers are `Index`es."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from string import Template

from search_space.intrinsics.intrinsic import Intrinsic
from search_space.ir.expr import Expr, Load, Tensor, undecided
from search_space.ir.index import Index, Var
from search_space.schedule.schedule import Kind


@dataclass(frozen=True)
class For:
    """`var` runs through `range(count)`. In a vectorised loop, it is the lane, one of `lanes`.

    A loop that goes `by_element` is the innermost piece of its axis. A parallel one may be bound
    to a `level` of the target.
    """

    var: Var
    count: Index
    body: Block
    kind: Kind = "serial"
    lanes: int = 1
    by_element: bool = False
    level: str | None = None
    reduces: bool = False


@dataclass(frozen=True)
class If:
    """Runs `then` if every condition is at least zero."""

    conditions: tuple[Index, ...]
    then: Block
    otherwise: Block = ()


@dataclass(frozen=True)
class Store:
    element: Load
    value: Expr


@dataclass(frozen=True)
class Allocate:
    """`buffer` lives for `body`. In registers, its last dimension lies along `lanes`.

    In a device's scope, `address` is the C expression that places it.
    """

    buffer: Tensor
    body: Block
    lanes: int = 1
    address: str = ""


@dataclass(frozen=True)
class Address:
    element: Load


@dataclass(frozen=True)
class Value:
    """An operand in registers: a vector if `per_lane`, else a scalar."""

    value: Expr
    per_lane: bool


@dataclass(frozen=True)
class Invoke:
    """An intrinsic's `code`, with an argument for each `$name` in it."""

    label: str
    code: str
    arguments: tuple[tuple[str, Address | Value | Index], ...]


Stmt = For | If | Store | Allocate | Invoke
Block = tuple[Stmt, ...]


@dataclass(frozen=True)
class Program:
    """`prepare` fills the buffers `prepared` from constant inputs, once; `run` does the rest.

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
    """`code` with those of `arguments` that it uses, in its own order."""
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


def statements(block: Block) -> Iterator[Stmt]:
    """Every statement, outermost first."""
    for statement in block:
        yield statement
        if isinstance(statement, If):
            yield from statements(statement.then + statement.otherwise)
        elif isinstance(statement, For | Allocate):
            yield from statements(statement.body)

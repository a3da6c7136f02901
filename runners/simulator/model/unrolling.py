"""Runs the loop IR on whole grids of iterations at once, to list commands or make copies."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from runners.checking.bounds import convert
from runners.host.arrays import Array, numpy_type
from runners.simulator.model.commands import PARAMETERS, TENSOR_BITS, Stream, Table
from search_space.errors import ScheduleError
from search_space.ir.expr import MEMORY, Cast, Const, Expr, Load, Select, Tensor, walk
from search_space.ir.index import OPERATIONS, Atom, Index, Var, flatten
from search_space.ir.printing import show
from search_space.lowering.ir import (
    Address,
    Allocate,
    Block,
    For,
    If,
    Invoke,
    Program,
    Stmt,
    Store,
    Value,
    statements,
)
from search_space.targets.systolic.description import Design

MAX_COMMANDS = 1 << 24
_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = OPERATIONS | {
    "min": np.minimum,
    "max": np.maximum,
}


@dataclass(frozen=True)
class _Grid:
    """All iterations of the open loops. Those that are `live` run, in the order of `time`."""

    values: Mapping[Var, Array] = field(default_factory=dict)
    live: Any = np.True_
    time: Any = 0
    _known: dict[Atom, Any] = field(default_factory=dict)

    def __call__(self, index: Index) -> Any:
        terms = sorted(
            (weight * self._atom(atom) for atom, weight in index.terms.items()), key=np.ndim
        )
        return sum(terms, index.constant)

    def _atom(self, atom: Atom) -> Any:
        if isinstance(atom, Var):
            return self.values[atom]
        if atom not in self._known:
            self._known[atom] = _OPERATIONS[atom.op](self(atom.left), self(atom.right))
        return self._known[atom]

    def holds(self, conditions: tuple[Index, ...]) -> Any:
        result = np.True_
        for condition in conditions:
            result = result & (self(condition) >= 0)
        return result

    def picked(self, values: Any) -> Array:
        """At the live points."""
        shape = np.shape(self.time)
        spread = np.broadcast_to(values, shape)
        return spread.ravel() if np.all(self.live) else spread[np.broadcast_to(self.live, shape)]


def length(block: Block) -> int:
    """The most statements that a block can run."""
    return sum(map(_length, block))


def _length(statement: object) -> int:
    match statement:
        case For(var, _, body):
            return var.extent * length(body)
        case If(_, then, otherwise):
            return max(length(then), length(otherwise))
        case Allocate(_, body):
            return length(body)
    return 1


def _leaves(block: Block, grid: _Grid) -> Iterator[tuple[Stmt, _Grid]]:
    for statement in block if np.any(grid.live) else ():
        match statement:
            case For(var, count, body):
                counter = np.arange(var.extent).reshape(-1, *[1] * len(grid.values))
                live = (
                    grid.live if count.value == var.extent else grid.live & (counter < grid(count))
                )
                time = grid.time + counter * length(body)
                yield from _leaves(
                    body, _Grid({**grid.values, var: counter}, live, time, {**grid._known})
                )
            case If(conditions, then, otherwise):
                holds = grid.holds(conditions)
                yield from _leaves(then, replace(grid, live=grid.live & holds))
                yield from _leaves(otherwise, replace(grid, live=grid.live & ~holds))
            case Allocate(_, body):
                yield from _leaves(body, grid)
            case _:
                yield statement, grid
        grid = replace(grid, time=grid.time + _length(statement))


def require_commands(program: Program) -> None:
    """Raises if the host, whose time is not modelled, must do more than repack constants."""
    for statement in statements(program.run):
        if isinstance(statement, Store):
            message = f"The host would have to compute {show(statement.element)}."
            advice = "Stage each tensor in the array's memories, and tensorize."
            raise ScheduleError("host work", f"{message} {advice}")
    for statement in statements(program.prepare):
        nodes = walk(statement.value) if isinstance(statement, Store) else ()
        copies = all(isinstance(node, Load | Select | Const | Cast) for node in nodes)
        if isinstance(statement, Invoke) or not copies:
            message = "Constants can be copied ahead of a call, but not computed."
            raise ScheduleError("host work", f"{message} Give the result as an input.")
    if (count := length(program.run)) > MAX_COMMANDS:
        message = f"It takes up to {count} commands, and the simulator's limit is {MAX_COMMANDS}."
        raise ScheduleError("too many commands", f"{message} Tune a slice of the workload.")


def unroll(program: Program, design: Design) -> Stream:
    """Every command that one call issues, in order."""
    buffers = {s.buffer: s.address for s in statements(program.run) if isinstance(s, Allocate)}
    temporaries = [buffer for buffer in buffers if buffer.scope == MEMORY]
    tensors = [*program.inputs, *program.outputs, *program.prepared, *temporaries]
    bases = {
        buffer: sum(map(int, address.split("+"))) for buffer, address in buffers.items() if address
    }
    bases |= {tensor: number << TENSOR_BITS for number, tensor in enumerate(tensors)}

    def number(argument: Address | Value | Index | Expr, grid: _Grid) -> Any:
        match argument:
            case Address(value) | Value(value):
                return number(value, grid)
            case Load(tensor, indices):
                return bases[tensor] + grid(flatten(indices, tensor.shape)) * tensor.dtype.size
            case Const(value):
                return ~int(np.float32(value).view(np.uint32))
        assert isinstance(argument, Index)
        return grid(argument)

    found: dict[str, list[Table]] = defaultdict(list)
    for call, grid in _leaves(program.run, _Grid()):
        assert isinstance(call, Invoke)
        name, *words = re.findall(r"[$\w]+", call.code.removeprefix("array_"))
        given = dict(call.arguments)
        values = (number(given[w[1:]], grid) if w[0] == "$" else int(w) for w in words)
        columns = zip(PARAMETERS[name], map(grid.picked, values), strict=True)
        found[name].append(Table(at=grid.picked(grid.time), **dict(columns)))
    tables = {name: Table.joined(found[name], names, False) for name, names in PARAMETERS.items()}
    times = np.sort(np.concatenate([table.at for table in tables.values()]))
    for name, table in tables.items():
        table = tables[name] = table[np.argsort(table.at)]
        vars(table)["at"] = np.searchsorted(times, table.at)
    return Stream(design, tensors, frozenset([*program.outputs, *temporaries]), tables)


def copy_constants(program: Program, memory: Mapping[Tensor, Array]) -> None:
    """Runs `prepare`, on each tensor's bytes."""

    def elements(load: Load, grid: _Grid) -> tuple[Array, Any]:
        flat = memory[load.tensor].view(numpy_type(load.dtype))
        return flat, grid(flatten(load.indices, load.tensor.shape))

    def value(expr: Expr, grid: _Grid) -> Any:
        match expr:
            case Select(conditions, then, otherwise):
                return np.where(grid.holds(conditions), value(then, grid), value(otherwise, grid))
            case Cast(inner, dtype):
                return convert(value(inner, grid), dtype).astype(numpy_type(dtype))
            case Const(number, dtype):
                return np.array(number).astype(numpy_type(dtype))
        assert isinstance(expr, Load)
        flat, offsets = elements(expr, grid)
        return flat.take(offsets, mode="clip")

    for store, grid in _leaves(program.prepare, _Grid()):
        assert isinstance(store, Store)
        flat, offsets = elements(store.element, grid)
        flat[grid.picked(offsets)] = grid.picked(value(store.value, grid))

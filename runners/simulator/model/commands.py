"""A command stream, as a table for each kind. `systolic_driver.h` says what they mean."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from runners.host.arrays import Array
from search_space.ir.expr import Tensor
from search_space.targets.systolic.description import ADDRESS_BITS, Design

TENSOR_BITS = 40
"""The bits of an address in main memory above these say which tensor it is in."""
MOVES = MOVE_IN, MOVE_ZEROS, MOVE_OUT = "move_in", "move_zeros", "move_out"
MEMORIES = ("scratchpad", "weights", "accumulator")

_TILE = ("tile", "rows", "columns", "skip", "width", "step")
PARAMETERS = {
    MOVE_IN: ("memory", "stride", *_TILE),
    MOVE_ZEROS: _TILE,
    MOVE_OUT: ("memory", "stride", *_TILE, "narrow", "scale", "relu"),
    "preload": ("tile", "rows", "columns", "transposed"),
    "compute": ("a", "other", "count", "a_transposed", "other_transposed", "accumulate"),
    "fence": (),
}
"""A `scale` is the address of a float that the host reads; or if negative, `~bits` of one."""


class CommandError(Exception):
    """A stream that the hardware could not run, or would get wrong."""


class Table:
    """Commands as columns of equal length, which are attributes. `at` is a place in the stream."""

    def __init__(self, **columns: Array):
        vars(self).update(columns)

    def __getattr__(self, name: str) -> Array:
        raise AttributeError(name)

    def __len__(self) -> int:
        return len(self.at)

    def __getitem__(self, which: Any) -> "Table":
        return Table(**{name: column[which] for name, column in vars(self).items()})

    @staticmethod
    def joined(tables: Sequence["Table"], names: Sequence[str], ordered: bool = True) -> "Table":
        """The tables as one, in the stream's order. A column that one lacks is zero."""

        def column(name: str) -> Array:
            parts = (vars(t)[name] if name in vars(t) else np.zeros(len(t), int) for t in tables)
            return np.concatenate([np.zeros(0, int), *parts])

        whole = Table(**{name: column(name) for name in ("at", *names)})
        return whole[np.argsort(whole.at, kind="stable")] if ordered and len(tables) > 1 else whole


@dataclass(frozen=True)
class Stream:
    """A program's commands. Its addresses refer to `tensors`, and it may write only `outputs`."""

    design: Design
    tensors: Sequence[Tensor]
    outputs: frozenset[Tensor]
    tables: Mapping[str, Table]

    def __len__(self) -> int:
        return sum(map(len, self.tables.values()))

    @cached_property
    def moves(self) -> Table:
        """All moves. An element has `size` bytes in the array and `far_size` in memory."""
        moves = Table.joined([self.tables[name] for name in MOVES], PARAMETERS[MOVE_OUT])
        is_store, is_zeros = (np.isin(moves.at, self.tables[n].at) for n in (MOVE_OUT, MOVE_ZEROS))
        design, are_sums = self.design, moves.tile >> ADDRESS_BITS == MEMORIES.index("accumulator")
        size = np.where(are_sums, design.sums.size, design.input.size)
        far_size = np.where(moves.narrow, design.input.size, size)
        flags = {"is_store": is_store, "is_zeros": is_zeros, "are_sums": are_sums}
        return Table(**vars(moves), **flags, size=size, far_size=far_size)

    @cached_property
    def products(self) -> Table:
        """Each compute with its preload, which is at `held_at`: C (m x n) from A and B."""
        preloads, computes = self.tables["preload"], self.tables["compute"]
        if ((latest := np.searchsorted(preloads.at, computes.at) - 1) < 0).any():
            raise CommandError(f"{self.describe(computes.at[0])}: nothing has been preloaded")
        held = preloads[latest]
        shared = {name: vars(computes)[name] for name in ("at", "a", "a_transposed", "accumulate")}
        if self.design.holds_weights:
            tiles = {"b": held.tile, "c": computes.other, "b_transposed": held.transposed}
            sizes = {"m": computes.count, "k": held.rows}
        else:
            tiles = {"b": computes.other, "c": held.tile, "b_transposed": computes.other_transposed}
            sizes = {"m": held.rows, "k": computes.count}
        return Table(**shared, **tiles, **sizes, n=held.columns, held_at=held.at)

    def lines(self) -> Iterator[str]:
        """Each command as text, in order."""
        rows = {
            name: zip(*(vars(t)[p].tolist() for p in ("at", *PARAMETERS[name])), strict=True)
            for name, t in self.tables.items()
        }
        kinds = np.empty(len(self), object)
        for name, table in self.tables.items():
            kinds[table.at] = name
        return (self._line(name, next(rows[name])[1:]) for name in kinds)

    def describe(self, at: int) -> str:
        name, table = next((name, t) for name, t in self.tables.items() if at in t.at)
        row = vars(table[table.at == at])
        return f"command {at + 1}, {self._line(name, [int(row[p][0]) for p in PARAMETERS[name]])}"

    def _line(self, name: str, values: Sequence[int]) -> str:
        shown = (f"{p}={self._value(p, v)}" for p, v in zip(PARAMETERS[name], values, strict=True))
        return " ".join([name, *shown])

    def _value(self, parameter: str, value: int) -> str:
        if parameter == "scale" and value < 0:
            return str(np.uint32(~value).view(np.float32))
        if parameter in ("memory", "scale"):
            names, bits = [tensor.name for tensor in self.tensors], TENSOR_BITS
        elif parameter in ("tile", "a", "other"):
            names, bits = list(MEMORIES), ADDRESS_BITS
        else:
            return str(value)
        number, offset = divmod(value, 1 << bits)
        return f"{names[number]}+{offset}" if 0 <= number < len(names) else str(value)


def expanded(counts: Array) -> tuple[Array, Array]:
    """For items that have so many parts each: every part's item, and its number within that."""
    items = np.repeat(np.arange(len(counts)), counts)
    return items, np.arange(len(items)) - (np.cumsum(counts) - counts)[items]

"""The functional simulator: what a stream of commands computes. It knows nothing of workloads."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from runners.host.arrays import Array, numpy_type
from runners.simulator.model.accesses import EXECUTE, Hazards
from runners.simulator.model.commands import TENSOR_BITS, Table
from runners.simulator.model.legality import check
from search_space.targets.systolic.description import ACCUMULATOR, ADDRESS_BITS, WEIGHTS, Design

_BATCH_ELEMENTS = 1 << 18
_MOVE_FIELDS = "are_sums is_store is_zeros memory stride rows columns skip width narrow scale relu"


class Simulator:
    """Runs a stream, from any number of threads. An illegal one raises `CommandError`."""

    def __init__(self, hazards: Hazards):
        check(stream := hazards.stream, hazards.rectangles)
        self._design, moves, products = stream.design, stream.moves, stream.products
        tiles = {name: _element(stream.design, vars(products)[name]) for name in "abc"}
        self._products = Table(**vars(products) | tiles)
        # Products wait, to be made in large batches, until a move touches their rows.
        waits = hazards.waits[EXECUTE][moves.at]
        needed = np.where(waits < 0, 0, np.searchsorted(products.held_at, waits, "right"))
        issued = np.searchsorted(products.at, moves.at)
        columns = [
            np.minimum(needed, issued),
            issued,
            _element(stream.design, moves.tile),
            moves.step // moves.size,
            *(vars(moves)[name] for name in _MOVE_FIELDS.split()),
        ]
        self._moves = list(zip(*(column.tolist() for column in columns), strict=True))

    def run(self, memory: Sequence[Array]) -> None:
        """Carries out the commands on `memory`, which has the bytes of each of the tensors."""
        design, done = self._design, 0
        state, types = _Memories(design), (numpy_type(design.input), numpy_type(design.sums))
        with np.errstate(all="ignore"):
            for needed, issued, tile, step, are_sums, is_store, is_zeros, *rest in self._moves:
                address, stride, rows, columns, skip, width, narrow, scale, relu = rest
                if needed > done:
                    state.multiply(self._products[done:issued])
                    done = issued
                local = (state.sums if are_sums else state.operands)[tile:]
                places = _places(rows, columns, skip, width, step)
                if is_zeros:
                    local[places] = 0
                    continue
                dtype = types[are_sums and not narrow]
                far = _window(memory, address, dtype, rows, columns, stride)
                if not is_store:
                    local[places] = far
                elif narrow:
                    far[...] = _narrowed(local[places], _scale(memory, scale), relu, design)
                else:
                    far[...] = local[places]


class _Memories:
    """The array's local memories. Factors are floats in which a tile's products add up exactly."""

    def __init__(self, design: Design):
        self._rows, self._columns = design.array.rows, design.array.columns
        largest = 0 if design.input.is_float else max(map(abs, design.input.limits))
        exact = np.float32 if self._rows * largest**2 <= 2**24 else np.float64
        scratchpad, weights, accumulator = design.capacities
        slack = max(self._rows, self._columns) ** 2
        self.operands = np.zeros((scratchpad + weights) // design.input.size + slack, exact)
        self.sums = np.zeros(accumulator // design.sums.size + slack, numpy_type(design.sums))

    def multiply(self, products: Table) -> None:
        most = max(1, _BATCH_ELEMENTS // (self._rows * self._columns))
        for start in range(0, len(products), most):
            self._multiply(products[start : start + most])

    def _multiply(self, products: Table) -> None:
        rows, columns = self._rows, self._columns
        a = self._factors(products.a, products.a_transposed, rows, products.m, products.k)
        b = self._factors(products.b, products.b_transposed, columns, products.k, products.n)
        order = np.argsort(products.c, kind="stable")
        made = _masked(a @ b, products.m, products.n)
        if made.dtype == np.float64:
            made = made.astype(np.int64)
        made, products = made.astype(self.sums.dtype, copy=False)[order], products[order]
        tiles = _tiles(self.sums, rows, columns)
        starting = products[products.accumulate == 0]
        for tile, m, n in zip(starting.c, starting.m, starting.n, strict=True):
            tiles[tile, :m, :n] = 0
        addresses, firsts = np.unique(products.c, return_index=True)
        for tile, terms in zip(addresses, np.split(made, firsts[1:]), strict=True):
            tiles[tile] += terms.sum(0, made.dtype)

    def _factors(
        self, tiles: Array, turned: Array, width: int, rows: Array, columns: Array
    ) -> Array:
        found = _tiles(self.operands, self._rows, width)[tiles]
        if (which := turned != 0).any():
            found[which] = _tiles(self.operands, width, self._rows)[tiles[which]].transpose(0, 2, 1)
        return _masked(found, rows, columns)


def _tiles(memory: Array, rows: int, columns: int) -> Array:
    """The tile that starts at each element."""
    size = memory.itemsize
    shape = len(memory) - rows * columns + 1, rows, columns
    return as_strided(memory, shape, (size, columns * size, size))


def _masked(tiles: Array, rows: Array, columns: Array) -> Array:
    for least in np.unique(rows[rows < tiles.shape[1]]):
        tiles[rows == least, least:] = 0
    for least in np.unique(columns[columns < tiles.shape[2]]):
        tiles[columns == least, :, least:] = 0
    return tiles


def _element(design: Design, addresses: Array) -> Array:
    """Addresses as elements of the accumulator, or of the scratchpad with the weights after it."""
    memory, offset = np.divmod(addresses, 1 << ADDRESS_BITS)
    operand = (offset + design.capacities[0] * (memory == WEIGHTS)) // design.input.size
    return np.where(memory == ACCUMULATOR, offset // design.sums.size, operand)


@lru_cache(maxsize=4096)
def _places(rows: int, columns: int, skip: int, width: int, step: int) -> Array:
    block, column = np.divmod(skip + np.arange(columns), width)
    return np.asarray(np.arange(rows)[:, None] * width + block * step + column)


def _window(
    memory: Sequence[Array], address: int, dtype: np.dtype[Any], rows: int, columns: int, pitch: int
) -> Array:
    number, offset = divmod(address, 1 << TENSOR_BITS)
    strides = pitch * dtype.itemsize, dtype.itemsize
    return np.ndarray((rows, columns), dtype, memory[number], offset, strides)


def _scale(memory: Sequence[Array], scale: int) -> Array:
    if scale < 0:
        return np.array(~scale, np.uint32).view(np.float32)
    return _window(memory, scale, np.dtype(np.float32), 1, 1, 0)


def _narrowed(sums: Array, scale: Array, relu: int, design: Design) -> Array:
    scaled: Array = sums.astype(np.float32) * scale
    if relu:
        scaled = np.maximum(scaled, 0)
    if design.input.is_float:
        return scaled
    return np.asarray(np.clip(np.rint(np.nan_to_num(scaled)), *design.input.limits))

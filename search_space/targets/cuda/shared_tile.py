"""A matrix in a GPU's shared memory: how it can be copied and read, and what conflicts."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from search_space.errors import ScheduleError
from search_space.intrinsics.fragment import LANES, SHARED, Fragment
from search_space.ir.index import Var
from search_space.plans.plan import Plan, SizedLoop
from search_space.schedule.banks import BankConflicts, warp_ways
from search_space.schedule.layout import ProvedLayout, offsets, parse_index, prove
from search_space.schedule.schedule import Stage
from search_space.targets.cuda.description import LOAD_MATRIX

VECTOR_BYTES = 16
LAYOUTS = ("swizzled", "padded", "plain")
_MATRIX_ROWS = 8
_JUDGED_STORES = 8 * LANES


def named_layout(name: str, shape: tuple[int, int], along: int, size: int) -> tuple[str, ...]:
    """One of `LAYOUTS`, with rows `along` a dimension, for elements of `size` bytes."""
    row, column, pitch = f"d{1 - along}", f"d{along}", shape[along]
    chunk = VECTOR_BYTES // size
    if name == "plain" or (chunks := pitch // chunk) < 2:
        return row, column
    if name == "padded":
        return (f"{row} * {pitch + chunk} + {column}",)
    mask = f"{row} // {max(1, _MATRIX_ROWS // chunks)} % {min(chunks, _MATRIX_ROWS)}"
    return row, f"({column} // {chunk} ^ {mask}) * {chunk} + {column} % {chunk}"


@dataclass(frozen=True, eq=False)
class SharedTile:
    """A tile in shared memory. Elements of `size` bytes lie `along` a dimension, `run` in a row."""

    layout: ProvedLayout
    shape: tuple[int, int]
    size: int
    along: int
    run: int

    @property
    def nbytes(self) -> int:
        """A multiple of 128, so that every buffer starts at the first bank."""
        return -(-math.prod(self.layout.shape) * self.size // 128) * 128

    def addresses(self, elements: Iterable[tuple[int, ...]]) -> list[int]:
        return [offset * self.size for offset in offsets(self.layout, elements)]

    def element(self, across: int, along: int) -> tuple[int, int]:
        return (across, along) if self.along else (along, across)


@lru_cache(maxsize=512)
def shared_tile(layout: tuple[str, ...], shape: tuple[int, int], size: int) -> SharedTile:
    """The tile with a layout. The `LAYOUTS` are spared the proof, which a test makes for them."""
    run = VECTOR_BYTES // size
    for along, name in itertools.product((0, 1), LAYOUTS):
        is_regular = shape[along] >= run and shape[along].bit_count() == 1
        if is_regular and layout == named_layout(name, shape, along, size):
            dimensions = tuple(Var(f"d{n}", extent) for n, extent in enumerate(shape))
            indices = tuple(parse_index(text, dimensions) for text in layout)
            stored = (shape[1 - along], shape[along]) if layout[1:] else (indices[0].bounds[1] + 1,)
            return SharedTile(ProvedLayout(dimensions, indices, stored), shape, size, along, run)
    return enumerated_tile(layout, shape, size)


def enumerated_tile(layout: tuple[str, ...], shape: tuple[int, int], size: int) -> SharedTile:
    """The tile with any layout, proved, with its runs found from every element's address."""
    proved, found = prove(layout, shape), []
    places = offsets(proved, itertools.product(*map(range, shape)))
    for along, step in enumerate((shape[1], 1)):
        run = VECTOR_BYTES // size
        while run > 1 and not (shape[along] % run == 0 and _has_runs(places, step, run)):
            run //= 2
        found.append((run, along))
    run, along = max(found)
    return SharedTile(proved, shape, size, along, run)


def _has_runs(places: list[int], step: int, run: int) -> bool:
    for first in range(step):
        line = places[first::step]
        starts = line[::run]
        if any(start % run for start in starts):
            return False
        if any(line[n::run] != [start + n for start in starts] for n in range(1, run)):
            return False
    return True


@dataclass(frozen=True)
class Reading:
    """How a fragment is loaded: by `ldmatrix`, transposed if `turned`; or in `runs` of slots."""

    runs: list[list[int]]
    by_matrices: bool = False
    turned: bool = False


@lru_cache(maxsize=512)
def _reading(fragment: Fragment, along: int, run: int, size: int, by_matrices: bool) -> Reading:
    each = 4 // size

    def matches(turned: bool) -> bool:
        """Whether each register is a matrix of 8 rows of 16 bytes, as `ldmatrix` hands it out."""
        for lane, held in enumerate(fragment.table):
            for slot, element in enumerate(held):
                origin = fragment.table[0][slot - slot % each]
                found = [element[d] - origin[d] for d in (1 - along, along)][:: -1 if turned else 1]
                if origin[along] % run or found != [lane // 4, each * (lane % 4) + slot % each]:
                    return False
        return True

    if by_matrices and run * size == VECTOR_BYTES and fragment.slots // each in (2, 4):
        for turned in (False, True) if size == 2 else (False,):
            if matches(turned):
                return Reading([], True, turned)
    return Reading(fragment.runs(along, run))


@dataclass(frozen=True)
class SharedOperand:
    """An operand's path through shared memory to its fragment. `loops` are the call's loops."""

    shared: Stage
    own: Stage
    loops: tuple[SizedLoop, SizedLoop]
    tile: SharedTile
    fragment: Fragment
    reading: Reading

    @property
    def conflicts(self) -> BankConflicts:
        width = min(self.tile.run, self.shared.copy.lanes)
        return _conflicts(self.tile, self.fragment, width, self.reading.by_matrices)


def shared_operand(plan: Plan, operand: int) -> SharedOperand:
    """The path of one of the statement's operands, in a plan that is valid."""
    intrinsic, binding = plan.intrinsic, plan.nest.intrinsic
    assert intrinsic and binding
    shared, own = next(read.stages for read in plan.nest.reads if read.operand == operand)
    formal = intrinsic.accesses[binding.operands.index(operand)]
    groups = dict(zip(intrinsic.statement.axes, binding.axes, strict=True))
    axes = [plan.fusion.variables[groups[i.bare]] for i in formal.indices if i.bare]
    rows, columns = (next(p.tile for p in plan.loops[shared.depth :] if p.axis is a) for a in axes)
    if shared.shape not in ((), (rows, columns)):
        name = plan.statement.operands[operand].tensor.name
        message = f"The layout is for a tile of {shared.shape}, but that of '{name}' in {SHARED}"
        raise ScheduleError("layout", f"{message} memory is {rows, columns}.")
    tile = shared_tile(shared.layout, (rows, columns), formal.dtype.size)
    fragment = intrinsic.needs(formal.tensor).fragment
    assert fragment
    reading = _reading(fragment, tile.along, tile.run, tile.size, own.copy.intrinsic == LOAD_MATRIX)
    first, second = (next(p for p in plan.loops[plan.call_depth :] if p.axis is a) for a in axes)
    return SharedOperand(shared, own, (first, second), tile, fragment, reading)


@lru_cache(maxsize=1024)
def _conflicts(
    tile: SharedTile, fragment: Fragment, width: int, by_matrices: bool
) -> BankConflicts:
    rows, length = tile.shape[1 - tile.along], tile.shape[tile.along]
    across = (tile.element(r, c) for r in range(rows) for c in range(0, length, width))
    chunks = itertools.islice(across, _JUDGED_STORES)
    stores = warp_ways(tile.addresses(chunks), width * tile.size)
    if by_matrices:
        down = (
            tile.element(r, c) for c in range(0, length, tile.run) for r in range(min(rows, 16))
        )
        return BankConflicts(stores, warp_ways(tile.addresses(down), VECTOR_BYTES))
    runs = _reading(fragment, tile.along, tile.run, tile.size, False).runs
    starts = tile.addresses(held[run[0]] for run in runs for held in fragment.table)
    return BankConflicts(stores, warp_ways(starts, len(runs[0]) * tile.size))

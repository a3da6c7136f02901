"""Which mappings of a statement onto a systolic array are the most promising."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice, takewhile

from search_space.errors import ScheduleError
from search_space.ir.workload import Statement, Workload
from search_space.schedule.rewrites import rewritten
from search_space.schedule.schedule import OUTPUT, Rewrite
from search_space.target import Mapping, Target
from search_space.targets.systolic.description import COLUMNS, ROWS, SUM, design_in
from search_space.targets.systolic.product import contiguous_axis
from search_space.templates.fits import repaired_mappings
from search_space.templates.groups import contiguous_run, ungrouping

_MOST_MAPPINGS = 4
_WORTH_TRYING = 1.3
"""Times the best mapping's rough cost."""
_TYPICAL_BLOCK = 5


def ungrouped(workload: Workload) -> tuple[Workload, tuple[Rewrite, ...]]:
    """The workload with an axis for each convolution's groups, and the rewrites that make it."""
    rewrites = tuple(r for n in range(len(workload.statements)) for r in ungrouping(workload, n))
    return rewritten(workload, rewrites), rewrites


@lru_cache(maxsize=256)
def best_mappings(workload: Workload, number: int, target: Target) -> tuple[Mapping, ...]:
    """The few mappings that a search tries. Raises if the array cannot run the statement."""
    tried = products(workload, number, target, target.required)
    first = next(tried)
    working = (each for each in chain([first], tried) if isinstance(each, Mapping))
    if best := next(working, None):
        limit = _WORTH_TRYING * _rough_cycles(best)
        close = takewhile(lambda mapping: _rough_cycles(mapping) <= limit, working)
        return best, *islice(close, _MOST_MAPPINGS - 1)
    assert isinstance(first, ScheduleError)
    advice = _advice(workload.statements[number], target)
    raise ScheduleError(first.reason, advice) if advice else first.with_traceback(None)


def _advice(statement: Statement, target: Target) -> str | None:
    """The message for a common mistake, which a change of intrinsic cannot mend."""
    if not (statement.reduction and statement.reduction.op == "sum"):
        return f"The array runs only sums of products, and '{statement.output.name}' is not one."
    for read in statement.term_reads:
        if read.dtype is not (wanted := design_in(target).input):
            found = f"The array multiplies {wanted}, and '{read.tensor.name}' is {read.dtype}."
            return f"{found} Use dtype={wanted}, or set the input under [types] in its description."
    return None


def products(
    workload: Workload, number: int, target: Target, only: str | None
) -> Iterator[Mapping | ScheduleError]:
    """The mappings onto the tile products, or `only` onto one, each repaired or refused."""
    if refusal := host_work(workload, number):
        return iter([refusal])
    return repaired_mappings(workload, number, target, [only] if only else target.intrinsics)


def host_work(workload: Workload, number: int) -> ScheduleError | None:
    """The refusal of a statement that is constant: the array runs nothing ahead of a call."""
    output = workload.statements[number].output
    message = f"'{output.name}' is made from constants alone. Give it as an input."
    return ScheduleError("host work", message) if output in workload.constants else None


def ranked(found: Sequence[Mapping]) -> list[Mapping]:
    """The quickest mappings by a rough estimate, of those that take the bias if any does."""
    most = max(len(mapping.binding.operands) for mapping in found)
    fullest = (mapping for mapping in found if len(mapping.binding.operands) == most)
    return sorted(fullest, key=_rough_cycles)[: 8 * _MOST_MAPPINGS]


def _rough_cycles(product: Mapping) -> float:
    """The longer of the array's time and the DMA's, and a little of the other."""
    design, statement = design_in(product.target), product.statement
    extents, tiles = ([size(axis) for axis in range(3)] for size in (product.extent, product.tiles))
    repeats = statement.points / math.prod(extents)
    moved = 0.0
    for operand, absent in ((0, COLUMNS), (1, ROWS), (OUTPUT, SUM)):
        access, axis = product.access(operand), contiguous_axis(product, operand)
        length, alignment = contiguous_run(statement, access, product.binding.axes[axis])
        if operand != OUTPUT and product.is_constant(operand):
            length, alignment = extents[axis], design.dma.request_bytes
        length = min(length * access.dtype.size, design.dma.request_bytes)
        each = design.run_cycles(length, alignment) / length * access.dtype.size
        elements = statement.points / extents[absent] * -(-tiles[absent] // _TYPICAL_BLOCK)
        moved += each * (math.prod(access.tensor.shape) if operand == OUTPUT else elements)
    array = repeats * math.prod(tiles) * design.array.rows
    return max(array, moved) + 0.1 * min(array, moved) + 1e-3 * repeats

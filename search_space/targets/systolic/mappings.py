"""The ways in which a statement can run on a systolic array, the most promising first."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice

from search_space.errors import ScheduleError
from search_space.intrinsics.matcher import match
from search_space.intrinsics.mismatch import Mismatch
from search_space.ir.workload import Statement, Workload
from search_space.lowering.loops.storage import Tensors
from search_space.lowering.nests import NestLowering, Shared
from search_space.plans.plan import Plan
from search_space.schedule.rewrites import rewritten
from search_space.schedule.schedule import Rewrite
from search_space.target import Target
from search_space.targets.systolic.description import design_in
from search_space.targets.systolic.product import Product, Tiling, array_nest
from search_space.templates.groups import contiguous_run, ungrouping
from search_space.templates.plain import inlined

_MOST_MAPPINGS = 4
_WORTH_TRYING = 1.3
"""Times the best mapping's rough cost."""
_USUAL_BLOCK = 5


def ungrouped(workload: Workload) -> tuple[Workload, tuple[Rewrite, ...]]:
    rewrites = tuple(r for n in range(len(workload.statements)) for r in ungrouping(workload, n))
    return rewritten(workload, rewrites), rewrites


@lru_cache(maxsize=256)
def mappings(workload: Workload, number: int, target: Target) -> tuple[Product, ...]:
    """Raises, with the reason, if the array cannot run the statement."""
    found: list[Product] = []
    refusals: list[ScheduleError] = []
    for way in products(workload, number, target, target.required):
        if isinstance(way, ScheduleError):
            refusals.append(way)
        elif found and _rough_cycles(way) > _WORTH_TRYING * _rough_cycles(found[0]):
            break
        else:
            found.append(way)
        if len(found) == _MOST_MAPPINGS:
            break
    if not found:
        advice = _advice(workload.statements[number], target)
        raise (
            ScheduleError(refusals[0].reason, advice)
            if advice
            else refusals[0].with_traceback(None)
        )
    return tuple(found)


def _advice(statement: Statement, target: Target) -> str | None:
    """For the usual slips, which a change of intrinsic cannot mend."""
    if not (statement.reduction and statement.reduction.op == "sum"):
        return f"The array runs only sums of products, and '{statement.output.name}' is not one."
    for read in statement.term_reads:
        if read.dtype is not (wanted := design_in(target).input):
            found = f"The array multiplies {wanted}, and '{read.tensor.name}' is {read.dtype}."
            return f"{found} Use dtype={wanted}, or set the input under [types] in its description."
    return None


def products(
    workload: Workload, number: int, target: Target, only: str | None
) -> Iterator[Product | ScheduleError]:
    """For each mapping onto the tile products, or `only` onto one: how it works, or why not."""
    statement, proposed, refusals = workload.statements[number], list[Product](), []
    if statement.output in workload.constants:
        message = f"'{statement.output.name}' is made from constants alone. Give it as an input."
        yield ScheduleError("host work", message)
        return
    for name, intrinsic in target.intrinsics.items():
        if only in (None, name):
            if isinstance(bindings := match(statement, intrinsic), Mismatch):
                refusals.append(bindings)
                continue
            most = max(len(binding.operands) for binding in bindings)
            proposed += (
                Product(workload, number, target, b) for b in bindings if len(b.operands) == most
            )
    yield from map(_repaired, islice(sorted(proposed, key=_rough_cycles), 8 * _MOST_MAPPINGS))
    yield from refusals[: not proposed]


def _repaired(product: Product) -> Product | ScheduleError:
    """Lowering is the judge: a constant that it refuses for want of a copy gets one."""
    workload = product.workload
    cheap = {workload.statements[n].output: workload.statements[n] for n in inlined(workload)}
    while True:
        plan = Plan(workload, product.number, array_nest(product, Tiling()), product.target)
        try:
            NestLowering(plan, Shared([plan], expand=True)).lower(Tensors(cheap, {}))
        except Mismatch as refusal:
            if refusal.restage not in product.binding.operands:
                return refusal
            operand = product.binding.operands.index(refusal.restage)
            if operand in product.repacked or not product.is_constant(operand):
                return refusal
            product = replace(product, repacked=product.repacked | {operand})
        except ScheduleError as refusal:
            return refusal
        else:
            return product


def _rough_cycles(product: Product) -> float:
    """The array's time and a little of the DMA's, or the other way round, for usual blocks."""
    design, statement = product.design, product.statement
    extents, tiles = ([size(role) for role in range(3)] for size in (product.extent, product.tiles))
    repeats = statement.points / math.prod(extents)
    moved = 0.0
    for operand, absent in ((0, 1), (1, 0), (-1, 2)):
        access, role = product.access(operand), product.contiguous_role(operand)
        length, alignment = contiguous_run(statement, access, product.binding.axes[role])
        if operand >= 0 and product.is_constant(operand):
            length, alignment = extents[role], design.dma.request_bytes
        length = min(length * access.dtype.size, design.dma.request_bytes)
        each = design.run_cycles(length, alignment) / length * access.dtype.size
        elements = statement.points / extents[absent] * -(-tiles[absent] // _USUAL_BLOCK)
        moved += each * (math.prod(access.tensor.shape) if operand < 0 else elements)
    array = repeats * math.prod(tiles) * design.array.rows
    return max(array, moved) + 0.1 * min(array, moved) + 1e-3 * repeats

"""The GPU template: a product for each warp where an intrinsic fits, or a thread an output."""

import math
from functools import lru_cache

from search_space.intrinsics.fragment import LANES
from search_space.ir.workload import Statement, Workload
from search_space.schedule.rewrites import rewritten
from search_space.schedule.schedule import Loop, Nest, Rewrite, Schedule, SplitReduction
from search_space.target import Target
from search_space.targets.cuda.description import BLOCK, LANE, WARP
from search_space.targets.cuda.product import product_nest, routes
from search_space.templates.choices import Choices, Picker
from search_space.templates.plain import inlined
from search_space.templates.routing import PLAIN, route_each

_PARTS = (1, 2, 4, 8, 16, 32, 128, 512)
_LEAST_PART = 32
"""A split leaves at least so many steps in each part."""
_BUSY_OUTPUTS = {True: 1 << 20, False: 1 << 15}
"""With so many outputs, a product, or else a plain nest, fills a GPU unsplit."""


def tiled_gpu(workload: Workload, target: Target, choices: Choices) -> Schedule:
    def router(number: int, pick: Picker) -> tuple[str, tuple[Rewrite, ...], int]:
        route = pick("through", _route_names(workload, number, target))
        way = routes(workload, number, target).get(route)
        chosen, main = (way.rewrites, way.number) if way else ((), number)
        own = Picker(choices, f"{number}.{route}.")
        return route, chosen + _split(rewritten(workload, chosen), main, bool(way), own), main

    def nest(number: int, pick: Picker, route: str) -> Nest:
        statement = routing.workload.statements[number]
        if route != PLAIN:
            return product_nest(statement, target, route, pick)
        is_inlined = number in inlined(routing.workload)
        return Nest(place="inline") if is_inlined else _plain_nest(statement, pick)

    routing = route_each(workload, choices, router)
    return Schedule(tuple(nest(n, *part) for n, part in enumerate(routing.parts)), routing.rewrites)


@lru_cache(maxsize=1024)
def _route_names(workload: Workload, number: int, target: Target) -> tuple[str, ...]:
    """A plain nest is worth trying only where few outputs share each operand's elements."""
    statement, ways = workload.statements[number], routes(workload, number, target)
    if target.required in ways:
        return (target.required or "",)
    reuse = min(
        (
            statement.points // math.prod(axis.extent for axis in read.variables)
            for read in statement.term_reads
        ),
        default=1,
    )
    names = list(ways)[:2]
    return (*names, *[PLAIN] * (reuse < 8 or not names))


def _split(workload: Workload, number: int, is_product: bool, pick: Picker) -> tuple[Rewrite, ...]:
    statement = workload.statements[number]
    outputs = math.prod(statement.output.shape)
    if (
        not statement.reduction
        or number in workload.ordered_sums
        or outputs >= _BUSY_OUTPUTS[is_product]
    ):
        return ()
    longest = max(statement.reduction.axes, key=lambda axis: axis.extent)
    most = min(longest.extent // _LEAST_PART, 4 * _BUSY_OUTPUTS[is_product] // outputs)
    options = [
        n for n in _PARTS if n == 1 or (n <= most and (not is_product or longest.extent % n == 0))
    ]
    parts = pick("parts", tuple(options))
    return (SplitReduction(number, statement.axes.index(longest), parts),) * (parts > 1)


def _plain_nest(statement: Statement, pick: Picker) -> Nest:
    spatial = tuple(n for n, axis in enumerate(statement.spatial) if axis.extent > 1)
    loops = []
    if spatial:
        threads = LANES * pick("plain_warps", (4, 8, 2, 1))
        each = pick("outputs_each", (1, 2, 4))
        loops = [
            Loop(spatial, threads * each, "parallel", "pad", BLOCK),
            *[Loop(spatial, threads, "unrolled")] * (each > 1),
            Loop(spatial, LANES, "parallel", level=WARP),
            Loop(spatial, 1, "parallel", level=LANE),
        ]
    loops += (Loop((n,)) for n in range(len(statement.spatial), len(statement.axes)))
    return Nest(tuple(loops))

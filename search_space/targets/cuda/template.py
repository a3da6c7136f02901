"""The GPU template: a product for each warp where an intrinsic fits, or a thread an output."""

import math
from functools import lru_cache

from search_space.intrinsics.fragment import FRAGMENT, LANES, SHARED
from search_space.ir.workload import Statement, Workload
from search_space.schedule.rewrites import rewritten
from search_space.schedule.schedule import Copy, Loop, Nest, Read, Schedule, SplitReduction, Stage
from search_space.target import Adaptation, Mapping, Target
from search_space.targets.cuda.description import ASYNC_COPY, BLOCK, LANE, LOAD_MATRIX, WARP
from search_space.targets.cuda.shared_tile import LAYOUTS, VECTOR_BYTES, named_layout
from search_space.templates.choices import Choices, Picker
from search_space.templates.fits import mappings
from search_space.templates.groups import contiguous_run
from search_space.templates.plain import inlined
from search_space.templates.rewriting import PLAIN, Route, adapt_ungrouped, route_each

_WARPS = ("2x2", "2x4", "4x2", "1x4", "4x1", "1x2", "2x1", "1x1", "4x4", "1x8", "8x1")
_WARP_SIDES = (32, 64, 16, 8, 128)
_STEP_BYTES = (64, 128, 32, 256)
_BUFFERS = (3, 2, 4, 5, 1)
_GROUPS = (1, 8, 4)
"""How many rows of blocks go together, so that their operands meet in the second cache."""
_PARTS = (1, 2, 4, 8, 16, 32, 128, 512)
_LEAST_PART = 32
"""A split leaves at least so many steps in each part."""
_LEAST_REUSE = 8
"""If so many outputs share each operand's elements, a plain nest is not worth trying."""
_BUSY_OUTPUTS = {True: 1 << 20, False: 1 << 15}
"""With so many outputs, a product, or else a plain nest, fills a GPU unsplit."""


def tiled_gpu(workload: Workload, target: Target, choices: Choices) -> Schedule:
    """Chooses each statement's intrinsic, whether to split its reduction, and its nest."""

    def router(number: int, pick: Picker) -> Route:
        routes = _routes(workload, number, target)
        route = pick("through", tuple(routes))
        found, own = routes[route], Picker(choices, f"{number}.{route}.")
        return route, found.rewrites + _split(found, route != PLAIN, own), found.number

    rewrites, parts = route_each(workload, choices, router)
    workload, nests = rewritten(workload, rewrites), []
    for number, (pick, route) in enumerate(parts):
        if route != PLAIN:
            nests.append(_product_nest(_best_two(workload, number, target, route), pick))
        elif number in inlined(workload):
            nests.append(Nest(place="inline"))
        else:
            nests.append(_plain_nest(workload.statements[number], pick))
    return Schedule(tuple(nests), rewrites)


@lru_cache(maxsize=1024)
def _routes(workload: Workload, number: int, target: Target) -> dict[str, Adaptation]:
    """The two intrinsics that need the fewest rewrites, and a plain nest if reuse is low."""
    adapted = ((i.name, adapt_ungrouped(workload, number, i)) for i in target.intrinsics.values())
    fitting = {name: found for name, found in adapted if found}
    if target.required and target.required in fitting:
        return {target.required: fitting[target.required]}
    routes = dict(sorted(fitting.items(), key=lambda item: len(item[1].rewrites))[:2])
    statement = workload.statements[number]
    sizes = (math.prod(axis.extent for axis in read.variables) for read in statement.term_reads)
    if not routes or min((statement.points // size for size in sizes), default=1) < _LEAST_REUSE:
        routes[PLAIN] = Adaptation((), workload, number)
    return routes


def _split(found: Adaptation, is_product: bool, pick: Picker) -> tuple[SplitReduction, ...]:
    workload, number = found.workload, found.number
    statement = workload.statements[number]
    outputs, enough = math.prod(statement.output.shape), _BUSY_OUTPUTS[is_product]
    if not statement.reduction or number in workload.ordered_sums or outputs >= enough:
        return ()
    longest = max(statement.reduction.axes, key=lambda axis: axis.extent)
    most = min(longest.extent // _LEAST_PART, 4 * enough // outputs)
    options = [
        n for n in _PARTS if n == 1 or (n <= most and (not is_product or longest.extent % n == 0))
    ]
    parts = pick("parts", tuple(options))
    return (SplitReduction(number, statement.axes.index(longest), parts),) if parts > 1 else ()


def _plain_nest(statement: Statement, pick: Picker) -> Nest:
    spatial = tuple(n for n, axis in enumerate(statement.spatial) if axis.extent > 1)
    loops = []
    if spatial:
        threads = LANES * pick("plain_warps", (4, 8, 2, 1))
        each = pick("outputs_each", (1, 2, 4))
        loops = [
            Loop(spatial, threads * each, "parallel", "pad", BLOCK),
            *([Loop(spatial, threads, "unrolled")] if each > 1 else []),
            Loop(spatial, LANES, "parallel", level=WARP),
            Loop(spatial, 1, "parallel", level=LANE),
        ]
    loops += (Loop((n,)) for n in range(len(statement.spatial), len(statement.axes)))
    return Nest(tuple(loops))


@lru_cache(maxsize=1024)
def _best_two(workload: Workload, number: int, target: Target, name: str) -> list[Mapping]:
    """The largest tiles; of those, first the one whose columns lie side by side in the output."""
    statement = workload.statements[number]

    def merit(mapping: Mapping) -> tuple[int, bool]:
        run, _ = contiguous_run(statement, statement.write, mapping.binding.axes[1])
        return math.prod(map(mapping.extent, range(3))), run > 1

    return sorted(mappings(workload, number, target, name), key=merit, reverse=True)[:2]


def _product_nest(options: list[Mapping], pick: Picker) -> Nest:
    """Blocks of warps around an intrinsic, fed through a pipeline in shared memory."""
    mapping = options[pick("swapped", (0, 1)) % len(options)]
    statement, binding, units = mapping.statement, mapping.binding, mapping.sizes
    extents = [mapping.extent(axis) for axis in range(3)]
    covers = [max(unit, 1 << (n - 1).bit_length()) for unit, n in zip(units, extents, strict=True)]
    size = mapping.intrinsic.accesses[0].dtype.size

    sides = [pick(side, _WARP_SIDES) for side in ("warp_rows", "warp_columns")]
    of_warp = [min(max(side, units[n]), covers[n]) for n, side in enumerate(sides)]
    warps = map(int, pick("warps", _WARPS).split("x"))
    of_block = [min(count * of_warp[n], covers[n]) for n, count in enumerate(warps)]
    of_block.append(min(max(pick("step_bytes", _STEP_BYTES) // size, units[2]), covers[2]))

    rows, columns, terms = binding.axes
    others = mapping.free_axes
    outer = [Loop((n,), 1, "parallel", level=BLOCK) for n in others if n < len(statement.spatial)]
    group, row_blocks = pick("group", _GROUPS), -(-extents[0] // of_block[0])
    order = [(rows, of_block[0]), (columns, of_block[1])]
    if 1 < group < row_blocks and row_blocks % group == 0:
        order = [(rows, group * of_block[0]), *order[::-1]]
    outer += (Loop(axes, step, "parallel", "pad", BLOCK) for axes, step in order)
    summing = [Loop((n,)) for n in others if n >= len(statement.spatial)]
    summing.append(Loop(terms, of_block[2], tail="pad"))
    within = [
        Loop(rows, of_warp[0], "parallel", level=WARP),
        Loop(columns, of_warp[1], "parallel", level=WARP),
        Loop(terms, units[2], "unrolled"),
    ]
    inner = [
        Loop(rows, units[0], "unrolled"),
        Loop(columns, units[1], "unrolled"),
        *map(Loop, binding.axes),
    ]

    depth, steps = len(outer) + len(summing), -(-extents[2] // of_block[2])
    buffers, layout = min(pick("buffers", _BUFFERS), steps + 1), pick("layout", LAYOUTS)
    fetch = Copy(VECTOR_BYTES // size, intrinsic=ASYNC_COPY)
    reads = []
    for role, operand in enumerate(binding.operands):
        access = mapping.access(role)
        runs = [contiguous_run(statement, access, axes)[0] for axes in (binding.axes[role], terms)]
        # `ldmatrix` cannot turn bytes, so it may pay to turn them on their way into shared memory.
        along = int(runs[1] >= runs[0] or (size == 1 and pick(f"turn{role}", (False, True))))
        places = named_layout(layout, (of_block[role], of_block[2]), along, size)
        shared = Stage(depth, SHARED, "region", places, buffers=buffers, copy=fetch)
        own = Stage(depth + len(within), FRAGMENT, copy=Copy(intrinsic=LOAD_MATRIX))
        reads.append(Read(operand, (shared, own)))
    sums = Stage(len(outer), FRAGMENT)
    return Nest((*outer, *summing, *within, *inner), tuple(reads), (sums,), binding)

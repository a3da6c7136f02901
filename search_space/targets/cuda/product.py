"""A product on a GPU: blocks of warps, fed through a pipeline in shared memory."""

import math
from functools import lru_cache

from search_space.intrinsics.fragment import FRAGMENT, SHARED
from search_space.intrinsics.matcher import match
from search_space.intrinsics.mismatch import Mismatch
from search_space.ir.workload import Statement, Workload
from search_space.schedule.rewrites import rewritten
from search_space.schedule.schedule import Binding, Copy, Loop, Nest, Read, Stage
from search_space.target import Target
from search_space.targets.cuda.description import ASYNC_COPY, BLOCK, LOAD_MATRIX, WARP
from search_space.targets.cuda.shared_tile import LAYOUTS, VECTOR_BYTES, named_layout
from search_space.templates.choices import Picker
from search_space.templates.groups import contiguous_run, ungrouping
from search_space.templates.rewriting import Adaptation, adapt

_WARPS = ("2x2", "2x4", "4x2", "1x4", "4x1", "1x2", "2x1", "1x1", "4x4", "1x8", "8x1")
_WARP_SIDES = (32, 64, 16, 8, 128)
_STEP_BYTES = (64, 128, 32, 256)
_BUFFERS = (3, 2, 4, 5, 1)
_GROUPS = (1, 8, 4)
"""How many rows of blocks go together, so that their operands meet in the second cache."""


@lru_cache(maxsize=1024)
def routes(workload: Workload, number: int, target: Target) -> dict[str, Adaptation]:
    """The intrinsics that fit: first those that need the fewest rewrites, and the quickest."""
    ungrouped, found = ungrouping(workload, number), {}
    for name, intrinsic in target.intrinsics.items():
        way = adapt(rewritten(workload, ungrouped), number, intrinsic)
        if isinstance(way, Adaptation) and not (intrinsic.fused and number in workload.quantised):
            found[name] = Adaptation(
                ungrouped + way.rewrites, way.workload, way.number, way.bindings
            )
    return dict(sorted(found.items(), key=lambda item: len(item[1].rewrites)))


@lru_cache(maxsize=1024)
def _mappings(statement: Statement, target: Target, name: str) -> tuple[Binding, ...]:
    """The largest tiles; of those, first the one whose columns lie side by side in the output."""
    bindings = match(statement, target.intrinsics[name])
    assert not isinstance(bindings, Mismatch)

    def merit(binding: Binding) -> tuple[int, bool]:
        points = math.prod(statement.axes[n].extent for group in binding.axes for n in group)
        return points, contiguous_run(statement, statement.write, binding.axes[1])[0] > 1

    return tuple(sorted(bindings, key=merit, reverse=True)[:2])


def product_nest(statement: Statement, target: Target, name: str, pick: Picker) -> Nest:
    options, intrinsic = _mappings(statement, target, name), target.intrinsics[name]
    binding = options[pick("swapped", (0, 1)) % len(options)]
    units = [axis.extent for axis in intrinsic.statement.axes]
    extents = [math.prod(statement.axes[n].extent for n in group) for group in binding.axes]
    covers = [max(unit, 1 << (n - 1).bit_length()) for unit, n in zip(units, extents, strict=True)]
    size = intrinsic.accesses[0].dtype.size

    sides = [pick(side, _WARP_SIDES) for side in ("warp_rows", "warp_columns")]
    of_warp = [min(max(side, units[n]), covers[n]) for n, side in enumerate(sides)]
    warps = map(int, pick("warps", _WARPS).split("x"))
    of_block = [min(count * of_warp[n], covers[n]) for n, count in enumerate(warps)]
    of_block.append(min(max(pick("step_bytes", _STEP_BYTES) // size, units[2]), covers[2]))

    rows, columns, terms = binding.axes
    others = [
        n
        for n, axis in enumerate(statement.axes)
        if n not in sum(binding.axes, ()) and axis.extent > 1
    ]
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
        access = statement.operands[operand]
        runs = [contiguous_run(statement, access, axes)[0] for axes in (binding.axes[role], terms)]
        # `ldmatrix` cannot turn bytes, so it may pay to turn them on their way into shared memory.
        along = int(runs[1] >= runs[0] or (size == 1 and pick(f"turn{role}", (False, True))))
        places = named_layout(layout, (of_block[role], of_block[2]), along, size)
        shared = Stage(depth, SHARED, "region", places, buffers=buffers, copy=fetch)
        own = Stage(depth + len(within), FRAGMENT, copy=Copy(intrinsic=LOAD_MATRIX))
        reads.append(Read(operand, (shared, own)))
    sums = Stage(len(outer), FRAGMENT)
    return Nest((*outer, *summing, *within, *inner), tuple(reads), (sums,), binding)

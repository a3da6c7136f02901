"""A CPU nest: a core in its blocking, with the stages and prefetches of its tensors."""

from functools import lru_cache

from msgspec.structs import replace

from search_space.expr import REGISTER, Load
from search_space.plan import working_type
from search_space.schedule import Copy, Nest, Prefetch, Read, Stage
from search_space.target import Target
from search_space.templates.blocking import SITES, Blocking, block
from search_space.templates.choices import Picker
from search_space.templates.groups import Group, is_window
from search_space.templates.plain import inlined
from search_space.templates.register_tile import Core
from search_space.workload import Statement, Workload

_AHEAD_BYTES = (0, 512, 2048)
_AHEAD_ROWS = 8
_MOST_OF_THE_ROOM = 0.9


def cpu_nest(workload: Workload, number: int, core: Core, target: Target, pick: Picker) -> Nest:
    statement = workload.statements[number]
    blocking = block(statement, core, target, pick)
    loops = tuple(loop for _, loop in blocking.loops)
    if not statement.reduction:
        return Nest(loops, intrinsic=core.binding)
    reads, prefetches, room = [], [], target.scratch_limit(workload)
    for operand, read in enumerate(statement.term_reads):
        if stage := _read_stage(workload, statement, operand, core, blocking, target, pick):
            if read.tensor not in workload.constants and not is_window(read):
                stage, room = _within(room, stage, blocking, operand, read.dtype.size, target)
            reads.append(Read(operand, (stage,)))
        if ahead := _ahead(read, operand, stage, core, target, pick):
            prefetches.append(Prefetch(operand, ahead))

    writes = [Stage(blocking.sites["core"], REGISTER)]
    revisited = blocking.sites["block"] > blocking.sites["tile"]
    if core.lanes and core.columns is core.lanes.group:
        if core.columns.strides[-1] != 1 and pick("transposing_tile", (False, True)):
            copy = Copy(target.lanes(working_type(statement)))
            site = blocking.sites["tile" if revisited else "panel"]
            writes.insert(0, Stage(site, form="region", copy=copy))
        elif statement.output.nbytes > target.caches[1] and pick("prefetch_output", (False, True)):
            prefetches.append(Prefetch(-1))
    preload = statement.adds_to_old_value
    return Nest(
        loops, tuple(reads), tuple(writes), core.binding, preload, "root", tuple(prefetches)
    )


def _within(
    room: int, stage: Stage, blocking: Blocking, operand: int, size: int, target: Target
) -> tuple[Stage, int]:
    """The stage, moved inwards until it leaves some of `room` bytes of scratch; and what is left."""
    while True:
        copies = target.threads if stage.depth and blocking.serial_from else 1
        needed = copies * blocking.elements(stage.depth, operand) * size
        if needed <= _MOST_OF_THE_ROOM * room or stage.depth >= blocking.sites["core"]:
            return stage, room - needed
        depth = max(stage.depth + 1, blocking.serial_from)
        stage = replace(stage, depth=depth, copy=Copy(stage.copy.lanes))


def _read_stage(
    workload: Workload,
    statement: Statement,
    operand: int,
    core: Core,
    blocking: Blocking,
    target: Target,
    pick: Picker,
) -> Stage | None:
    read, lanes = statement.term_reads[operand], core.lanes
    if not (lanes and read.variables):
        return None
    window, constant = is_window(read), read.tensor in workload.constants
    along = lanes.group if lanes.group.moves(operand) else lanes.dotted
    scattered = along is not None and along.strides[operand] != 1
    computed = workload.producers.get(read.tensor) in inlined(workload)
    if lanes.dotted:
        # A dot product reads memory: one operand interleaved, the other in whole lanes.
        needed = scattered or computed or along is lanes.group or bool(read.fill)
        needed |= lanes.dotted.extent % lanes.depth > 0
        region = along is lanes.dotted
    else:
        needed = (computed or (scattered and not window)) and core.is_reused(operand)
        needed |= bool(read.fill)
        region = window
    layout = _contiguous_along(statement, read, along) if region and scattered and along else ()
    if not (needed or layout or (not window and (constant or core.is_reused(operand)))):
        return None
    if constant:
        site = "whole"
    elif (site := pick(f"stage{operand}", SITES)) == "none":
        if not (needed or layout):
            return None
        site = "block"
    depth = blocking.hoisted(site, operand)
    is_far = constant and not region and read.tensor.nbytes > target.threads * target.caches[1]
    if is_far and along is lanes.group and pick(f"streams{operand}", (False, True)):
        layout = _in_streams(blocking, operand)
    width = target.vector_bytes // read.dtype.size if lanes.dotted else target.lanes(read.dtype)
    copy = Copy(width, parallel=depth == 0 and blocking.serial_from > 0)
    return Stage(depth, form="region" if region else "packed", layout=layout, copy=copy)


@lru_cache(maxsize=256)
def _contiguous_along(statement: Statement, read: Load, group: Group) -> tuple[str, ...]:
    """The layout of a region in which the dimension that `group` crosses comes last."""
    axis = statement.axes[group.axes[-1]]
    order = sorted(range(len(read.indices)), key=lambda d: axis in read.indices[d].variables)
    return () if order == sorted(order) else tuple(f"d{d}" for d in order)


def _in_streams(blocking: Blocking, operand: int) -> tuple[str, ...]:
    """A packed layout with the first unrolled loop outermost. Memory serves a few streams faster
    than one.
    """
    kinds = [loop.kind for group, loop in blocking.loops if group.moves(operand)]
    first = kinds.index("unrolled") if "unrolled" in kinds else 0
    order = sorted(range(len(kinds)), key=lambda d: d != first)
    return tuple(f"d{d}" for d in order) if first else ()


def _ahead(
    read: Load, operand: int, stage: Stage | None, core: Core, target: Target, pick: Picker
) -> int:
    """How many elements ahead to prefetch an operand that streams from beyond the second cache."""
    if not (core.lanes and core.lanes.group.moves(operand) and core.reduced):
        return 0
    if read.tensor.nbytes <= target.caches[1] or (
        stage and (stage.depth or stage.form == "region")
    ):
        return 0
    ahead = pick(f"prefetch{operand}", _AHEAD_BYTES) // read.dtype.size
    stride = 0 if stage else core.reduced[-1].strides[operand] or 0
    return ahead and max(ahead, stride * _AHEAD_ROWS)

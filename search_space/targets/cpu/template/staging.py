"""A CPU nest: a core in its blocking, with the stages and prefetches of its tensors."""

from functools import lru_cache

from msgspec.structs import replace

from search_space.errors import ScheduleError
from search_space.ir.expr import REGISTER, Load
from search_space.ir.workload import Statement, Workload
from search_space.plans.plan import working_type
from search_space.schedule.schedule import OUTPUT, Copy, Nest, Prefetch, Read, Stage
from search_space.target import Target
from search_space.templates.blocking import SITES, Core, LoopBuilder, block
from search_space.templates.choices import Picker
from search_space.templates.groups import Group, is_window, sorted_layout
from search_space.templates.plain import inlined

_AHEAD_BYTES = (0, 512, 2048)
_AHEAD_ROWS = 8
_MOST_OF_THE_ROOM = 0.9
_TILE_OF_THE_CACHE = 0.3


def cpu_nest(workload: Workload, number: int, core: Core, target: Target, pick: Picker) -> Nest:
    """Blocks a register tile, and chooses what is packed and what is prefetched."""
    statement, binding = workload.statements[number], core.lanes.binding if core.lanes else None
    blocking = block(statement, core, target, pick)
    loops = tuple(loop for _, loop in blocking.loops)
    if not statement.reduction:
        return Nest(loops, intrinsic=binding)
    writes, prefetches = _write_stages(statement, core, blocking, target, pick)
    reads, room = [], target.scratch_limit(workload)
    waits_aside = blocking.splits_sums and statement.output.dtype is not statement.reduction.dtype
    if len(writes) > 1 or waits_aside:
        depth = blocking.sites["tile"] if waits_aside else writes[0].depth
        needed = _bytes(blocking, depth, OUTPUT, statement.reduction.dtype.size, target)
        if needed > _MOST_OF_THE_ROOM * room:
            raise too_much_scratch(needed, room)
        room -= needed
    for operand, read in enumerate(statement.term_reads):
        if stage := _read_stage(workload, statement, operand, core, blocking, target, pick):
            if read.tensor not in workload.constants and not is_window(read):
                stage, room = _within(room, stage, blocking, operand, read.dtype.size, target)
            reads.append(Read(operand, (stage,)))
        reused = _reused_tile(read, operand, stage, blocking, target)
        if reused is not None and pick.flag(f"prefetch_tile{operand}"):
            prefetches += (Prefetch(operand, depth=reused),)
        elif ahead := _ahead(read, operand, stage, core, target, pick):
            prefetches += (Prefetch(operand, ahead),)
    preload = statement.adds_to_old_value
    return Nest(loops, tuple(reads), writes, binding, preload, prefetches=prefetches)


def too_much_scratch(needed: int, most: int) -> ScheduleError:
    message = f"The stages take {needed} bytes; the limit is {most}."
    return ScheduleError("too much scratch memory", message)


def _write_stages(
    statement: Statement, core: Core, blocking: LoopBuilder, target: Target, pick: Picker
) -> tuple[tuple[Stage, ...], tuple[Prefetch, ...]]:
    registers = Stage(blocking.sites["core"], REGISTER)
    if not (core.lanes and core.columns is core.lanes.group):
        return (registers,), ()
    if core.columns.strides[-1] != 1 and pick("transposing_tile", (False, True)):
        depth = blocking.sites["tile" if blocking.splits_sums else "panel"]
        copy = Copy(target.lanes(working_type(statement)))
        return (Stage(depth, form="region", copy=copy), registers), ()
    is_far = statement.output.nbytes > target.caches[1]
    prefetched = is_far and pick("prefetch_output", (False, True))
    return (registers,), (Prefetch(OUTPUT),) if prefetched else ()


def _bytes(blocking: LoopBuilder, depth: int, operand: int, size: int, target: Target) -> int:
    """The scratch that a packed stage takes, on all threads."""
    copies = target.threads if depth and blocking.serial_from else 1
    return copies * blocking.elements(depth, operand) * size


def _within(
    room: int, stage: Stage, blocking: LoopBuilder, operand: int, size: int, target: Target
) -> tuple[Stage, int]:
    """The stage, moved inwards until it leaves some of `room` bytes of scratch; and the rest."""
    while True:
        needed = _bytes(blocking, stage.depth, operand, size, target)
        if needed <= _MOST_OF_THE_ROOM * room or stage.depth >= blocking.sites["core"]:
            return stage, room - needed
        depth = max(stage.depth + 1, blocking.serial_from)
        stage = replace(stage, depth=depth, copy=Copy(stage.copy.lanes))


def _read_stage(
    workload: Workload,
    statement: Statement,
    operand: int,
    core: Core,
    blocking: LoopBuilder,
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
    depth = blocking.hoisted(blocking.sites[site], operand)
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
    return sorted_layout(axis in index.variables for index in read.indices)


def _in_streams(blocking: LoopBuilder, operand: int) -> tuple[str, ...]:
    """A packed layout with the first unrolled loop outermost: a few streams beat one."""
    kinds = [loop.kind for group, loop in blocking.loops if group.moves(operand)]
    first = kinds.index("unrolled") if "unrolled" in kinds else 0
    return sorted_layout(d != first for d in range(len(kinds)))


def _reused_tile(
    read: Load, operand: int, stage: Stage | None, blocking: LoopBuilder, target: Target
) -> int | None:
    """The outermost depth at which a far, packed operand has a tile that is used again and again,
    and that the second cache can hold beside the next.
    """
    if not stage or stage.depth or stage.form != "packed" or stage.layout:
        return None
    room = target.caches[1] / read.dtype.size
    depths = range(blocking.serial_from, blocking.sites["core"])
    reusing = (depth for depth in depths if not blocking.loops[depth][0].moves(operand))
    fitting = (d for d in reusing if blocking.elements(d, operand) <= _TILE_OF_THE_CACHE * room)
    return next(fitting, None) if read.tensor.nbytes > target.caches[1] else None


def _ahead(
    read: Load, operand: int, stage: Stage | None, core: Core, target: Target, pick: Picker
) -> int:
    """How many elements ahead to prefetch an operand that streams from beyond the second cache."""
    if not (core.lanes and core.lanes.group.moves(operand) and core.reduced):
        return 0
    is_copied_nearby = stage and (stage.depth or stage.form == "region")
    if read.tensor.nbytes <= target.caches[1] or is_copied_nearby:
        return 0
    ahead = pick(f"prefetch{operand}", _AHEAD_BYTES) // read.dtype.size
    stride = 0 if stage else core.reduced[-1].strides[operand] or 0
    return ahead and max(ahead, stride * _AHEAD_ROWS)

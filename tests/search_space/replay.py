"""Rebuilds a schedule from the plain draft, through `Draft`'s public steps alone."""

from search_space.drafts.draft import Draft
from search_space.ir.expr import children, loads
from search_space.ir.printing import show
from search_space.schedule.rewrites import rewritten
from search_space.schedule.schedule import (
    OUTPUT,
    Offset,
    Place,
    SplitAxis,
    SplitReduction,
    Widen,
    ZeroPoint,
)


def replay(workload, target, schedule):
    """A draft whose schedule should equal `schedule`."""
    draft = Draft(workload, target)
    for done, rewrite in enumerate(schedule.rewrites):
        statement = rewritten(workload, schedule.rewrites[:done]).statements[rewrite.statement]
        draft = _rewrite(draft.on(rewrite.statement), statement, rewrite)
    statements = rewritten(workload, schedule.rewrites).statements
    for number, nest in reversed(list(enumerate(schedule.nests))):
        draft = draft.on(number)
        if nest.place == "inline":
            draft = draft.inline()
            continue
        draft = _body(_loops(draft, number, nest.loops), statements[number], nest)
        if isinstance(place := nest.place, Place):
            loop = list(draft.on(place.host).loops)[place.depth - 1]
            draft = draft.compute_at(statements[place.host].output.name, loop)
    return draft


def _rewrite(draft, statement, rewrite):
    match rewrite:
        case Widen():
            return draft.widen(draft.operands[rewrite.operand], rewrite.dtype)
        case Offset():
            return draft.offset(draft.operands[rewrite.operand], rewrite.amount, rewrite.dtype)
        case ZeroPoint():
            return draft.zero_point(show(loads(children(statement.term)[rewrite.factor])[0]))
        case SplitAxis():
            return draft.split_axis(list(draft.loops)[rewrite.axis], rewrite.extent)
        case SplitReduction():
            return draft.split_reduction(list(draft.loops)[rewrite.axis], rewrite.parts)
    raise AssertionError(f"No step makes {rewrite}")


def _loops(draft, number, wanted):
    def over(axes):
        loops = zip(draft.loops, draft.schedule.nests[number].loops, strict=True)
        return [name for name, loop in loops if loop.axes == axes]

    groups = list(dict.fromkeys(loop.axes for loop in wanted))
    axes = [axis for group in groups for axis in group]
    for unused in set(range(len(draft.loops))) - set(axes):
        draft = draft.remove(*over((unused,)))
    draft = draft.reorder(*(over((axis,))[0] for axis in axes))
    for group in groups:
        if len(group) > 1:
            draft = draft.fuse(*(over((axis,))[0] for axis in group))
        *outer, innermost = (loop for loop in wanted if loop.axes == group)
        for loop in outer:
            draft = draft.split(over(group)[-1], loop.step, loop.tail)
        if innermost.tail != "mask":
            draft = draft.tail(over(group)[-1], innermost.tail)
    unplaced = {group: over(group) for group in groups}
    names = [unplaced[loop.axes].pop(0) for loop in wanted]
    draft = draft.reorder(*names)
    for name, loop in zip(names, wanted, strict=True):
        if loop.level:
            draft = draft.bind(name, loop.level)
        elif loop.kind == "parallel":
            draft = draft.parallel(name)
        elif loop.kind == "unrolled":
            draft = draft.unroll(name)
    if wanted and wanted[-1].kind == "vectorized":
        draft = draft.vectorize(names[-1])
    return draft


def _body(draft, statement, nest):
    sites = [None, *draft.loops]
    tensors = {**dict(enumerate(draft.operands)), OUTPUT: statement.output.name}
    draft = draft.preload(nest.preload)
    chains = {read.operand: read.stages for read in nest.reads} | {OUTPUT: nest.writes}
    for operand, stages in chains.items():
        for stage in stages:
            draft = draft.stage(
                tensors[operand],
                sites[stage.depth],
                stage.scope,
                stage.form,
                stage.layout,
                stage.buffers,
                lanes=stage.copy.lanes,
                parallel=stage.copy.parallel,
                instruction=stage.copy.intrinsic,
                check=not nest.intrinsic,
            )
    if nest.intrinsic:
        draft = _tensorize(draft, nest).preload(nest.preload)
    draft = draft.reorder_stages(*(tensors[read.operand] for read in nest.reads))
    for each in nest.prefetches:
        if each.depth is None:
            draft = draft.prefetch(tensors[each.operand], each.ahead)
        else:
            draft = draft.prefetch_tile(tensors[each.operand], sites[each.depth])
    return draft


def _tensorize(draft, nest):
    binding = nest.intrinsic
    pattern = draft.target.intrinsics[binding.name].statement
    innermost = {loop.axes: name for loop, name in zip(nest.loops, draft.loops, strict=True)}
    loops = [innermost.get(group) for group in binding.axes]
    reads = [*(draft.operands[n] for n in binding.operands), None]
    mapping = dict(zip((axis.name for axis in pattern.axes), loops, strict=True))
    mapping |= zip((read.tensor.name for read in pattern.operands), reads, strict=False)
    return draft.tensorize(binding.name, *filter(None, loops), mapping=mapping)

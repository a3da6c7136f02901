"""Nests around a user's intrinsic, with the splits, padding and stages that it needs."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from msgspec import structs

from search_space.errors import ScheduleError
from search_space.intrinsics.matcher import paired
from search_space.intrinsics.scope import is_device
from search_space.ir.expr import MEMORY, REGISTER, Load
from search_space.ir.index import Var
from search_space.lowering.staging.arrangement import is_plain
from search_space.plans.plan import Plan
from search_space.schedule.schedule import OUTPUT, Copy, Nest, Read, Schedule, Stage, Tail
from search_space.target import Mapping
from search_space.templates.blocking import SITES, Core, LoopBuilder, block
from search_space.templates.choices import FirstChoices, Picker
from search_space.templates.fits import repaired
from search_space.templates.groups import make_group, sorted_layout
from search_space.templates.plain import plain_nests

_SHRINKINGS = (1, 2, 4)
"""What a bounded size may be divided by."""
_REGISTER_TILES = (1, 2, 3, 4, 6)


def _shrunk(mapping: Mapping, divisor: Callable[[Var], int]) -> Mapping:
    """With each bounded size that is in use cut to its axis, and divided by its own number."""
    intrinsic, sizes = mapping.intrinsic, list(mapping.sizes)
    for n, axis in enumerate(intrinsic.statement.axes):
        if mapping.binding.axes[n] and axis in intrinsic.sizes:
            sizes[n] = -(-min(sizes[n], mapping.extent(n)) // divisor(axis))
    return replace(mapping, sizes=tuple(sizes))


@lru_cache(maxsize=1024)
def largest_fit(mapping: Mapping) -> Mapping:
    """The mapping with the largest bounded sizes that work, found by halving them."""
    fit = largest = _shrunk(mapping, lambda _: 1)
    while isinstance(repaired(fit), ScheduleError):
        if (smaller := _shrunk(fit, lambda _: 2)) == fit:
            return largest
        fit = smaller
    return fit


def tensorized_nest(mapping: Mapping, pick: Picker) -> Nest:
    """Chooses the sizes of a call, the loops around it, and where its operands are staged."""
    prefix, largest = f"{mapping.binding.name}.shrink_", largest_fit(mapping)
    fit = repaired(_shrunk(largest, lambda axis: pick(prefix + axis.name, _SHRINKINGS)))
    if isinstance(fit, ScheduleError):
        raise fit.with_traceback(None)
    return _nest(fit, pick)


def simplest_schedule(fit: Mapping) -> Schedule:
    """A schedule of first choices around the mapping, with plain nests for other statements."""
    nests = plain_nests(fit.workload)
    nests[fit.number] = _nest(fit, Picker(FirstChoices(), ""))
    return Schedule(tuple(nests))


def _core(fit: Mapping, pick: Picker) -> Core:
    statement, intrinsic = fit.statement, fit.intrinsic
    roles = zip(intrinsic.statement.axes, fit.binding.axes, fit.sizes, strict=True)
    bound = {make_group(statement, axes): (role, size) for role, axes, size in roles if axes}
    free = (make_group(statement, (n,)) for n in fit.free_axes)
    core = Core((*free, *bound), threaded=not intrinsic.is_exclusive)
    for group, (role, size) in bound.items():
        # A tile that is cut short suits a bounded size; a fixed one has to be padded.
        short = intrinsic.may_be_short(role)
        tail: Tail = "mask" if short or group.extent % size == 0 else "pad"
        core.tails[group] = "peel" if intrinsic.masks(role) else tail
        if not group.reduces:
            core.steps[group] = size

    spatial = [*reversed(core.steps), *(g for g in reversed(core.groups) if not g.reduces)]
    core.columns, core.rows, *_ = [*dict.fromkeys(spatial), None, None]
    if core.rows:
        core.steps.setdefault(core.rows, 1)
    for group in core.groups:
        step = bound[group][1] if group in bound else 1
        if group.reduces and (step < group.extent or core.tails[group] == "pad"):
            core.add(group, step, tail=core.tails.get(group, "mask"))
            core.reduced.append(group)

    output = fit.scope(OUTPUT)
    if is_device(output) and not fit.target.scopes[output].copy_in:
        core.reduced = []
    if output == REGISTER and statement.reduction:
        for name, tiled in (("rows", core.rows), ("vectors", core.columns)):
            if not tiled:
                continue
            unit = core.steps.setdefault(tiled, 1)
            if (count := min(pick(name, _REGISTER_TILES), -(-tiled.extent // unit))) > 1:
                core.add(tiled, unit, "unrolled", core.tails.pop(tiled, "peel"))
                core.steps[tiled] = count * unit
    for group, (role, _) in bound.items():
        core.add(group, 1, "vectorized" if role is intrinsic.lane_axis else "serial")
    if core.columns:
        core.steps.setdefault(core.columns, 1)
    return core


def _nest(fit: Mapping, pick: Picker) -> Nest:
    statement, intrinsic, target = fit.statement, fit.intrinsic, fit.target
    blocking = block(statement, _core(fit, pick), target, pick)
    blocking.sites["call"] = len(blocking.loops) - sum(map(bool, fit.binding.axes))
    loops, accumulator = tuple(loop for _, loop in blocking.loops), blocking.sites["core"]
    pairs = paired(statement, intrinsic, fit.binding.operands)
    scopes = [intrinsic.needs(formal.tensor).scope_name for formal, _ in pairs]
    copy = Copy(target.lanes(statement.term.dtype))

    reads: dict[int, Read] = {}
    for operand, (formal, actual), scope in zip(fit.binding.operands, pairs, scopes, strict=False):
        is_term, plain = operand < len(statement.term_reads), is_plain(formal)
        constant = actual.tensor in fit.workload.constants
        in_memory = operand in fit.staged or (
            is_term and plain and not is_device(scope) and pick(f"pack{operand}", (False, True))
        )
        if not (in_memory or is_device(scope)):
            continue
        depth = accumulator if not is_term else blocking.sites["call"]
        if is_term and plain:
            room = max(target.caches[1], 2 * actual.tensor.nbytes)
            if is_device(scope):
                room = (target.scopes[scope].capacity or room) // scopes.count(scope)
            site = pick(f"site{operand}", ("call", "core", *SITES[1:]))
            depth = _fitting_depth(blocking, site, operand, room // actual.dtype.size)
        shape = Stage(depth, copy=copy) if plain else _window(depth, copy, fit, formal, actual)
        in_copy = structs.replace(shape, depth=0) if constant and plain else shape
        stages = [in_copy] if in_memory else []
        if is_device(scope):
            stages.append(structs.replace(shape, scope=scope))
        reads[operand] = Read(operand, tuple(stages))

    # Without an addend of its own, an intrinsic in memory can still add to the old output.
    takes_addend = len(statement.term_reads) in fit.binding.operands
    adds_to_old = statement.adds_to_old_value and bool(intrinsic.update)
    preload = takes_addend or (adds_to_old and not is_device(scopes[OUTPUT]))
    nest = Nest(loops, tuple(reads.values()), (), fit.binding, preload)
    in_place = not statement.reduction or Plan(fit.workload, fit.number, nest, target).sums_in_place
    writes = []
    if OUTPUT in fit.staged or (scopes[OUTPUT] == MEMORY and not in_place):
        writes.append(Stage(accumulator, copy=copy))
    if scopes[OUTPUT] != MEMORY:
        writes.append(Stage(accumulator, scopes[OUTPUT]))
    return structs.replace(nest, writes=tuple(writes))


def _fitting_depth(blocking: LoopBuilder, site: str, operand: int, most: int) -> int:
    """The depth of `site`, or the first inside it where the tile has at most `most` elements."""
    depth = max(blocking.hoisted(blocking.sites[site], operand), blocking.serial_from)
    while depth < blocking.sites["call"] and blocking.elements(depth, operand) > most:
        depth += 1
    return depth


def _window(depth: int, copy: Copy, fit: Mapping, formal: Load, actual: Load) -> Stage:
    """A region whose dimensions are in the order of the pattern's."""
    roles = zip(fit.intrinsic.statement.axes, fit.binding.axes, strict=True)
    innermost = {role: fit.statement.axes[group[-1]] for role, group in roles if group}
    crossing = [{innermost.get(role) for role in index.variables} for index in formal.indices]
    layout = sorted_layout(
        next((d for d, axes in enumerate(crossing) if axes & index.variables), -1)
        for index in actual.indices
    )
    return Stage(depth, form="region", layout=layout, copy=copy)

"""Nests around a user's intrinsic, with the splits, padding and stages that it needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from msgspec.structs import replace

from search_space.errors import ScheduleError
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.matcher import paired
from search_space.intrinsics.mismatch import Mismatch
from search_space.intrinsics.scope import is_device
from search_space.ir.expr import MEMORY, REGISTER, Load
from search_space.ir.index import Var
from search_space.ir.workload import Statement, Workload
from search_space.lowering.staging.arrangement import is_plain
from search_space.plans.plan import Plan
from search_space.schedule.schedule import Binding, Copy, Loop, Nest, Read, Schedule, Stage, Tail
from search_space.target import Target, lower
from search_space.targets.cpu.template.blocking import SITES, Blocking, block
from search_space.targets.cpu.template.register_tile import Core
from search_space.templates.choices import FirstChoices, Picker
from search_space.templates.groups import make_group
from search_space.templates.plain import plain_nests

_SHRINKINGS = (1, 2, 4)
"""What a bounded size may be divided by."""
_REGISTER_TILES = (1, 2, 3, 4, 6)


@dataclass(frozen=True)
class Fit:
    """A mapping, with the extent that each of the pattern's axes has in a call."""

    workload: Workload
    number: int
    target: Target
    binding: Binding
    sizes: tuple[int, ...]

    @property
    def statement(self) -> Statement:
        return self.workload.statements[self.number]

    @property
    def intrinsic(self) -> Intrinsic:
        return self.target.intrinsics[self.binding.name]

    def shrunk(self, divisor: Callable[[Var], int]) -> "Fit":
        """With each bounded size that is in use divided by its own number."""
        roles = zip(self.intrinsic.statement.axes, self.binding.axes, self.sizes, strict=True)
        sizes = (
            -(-n // divisor(r)) if axes and r in self.intrinsic.sizes else n for r, axes, n in roles
        )
        return Fit(self.workload, self.number, self.target, self.binding, tuple(sizes))


@lru_cache(maxsize=1024)
def largest_fit(workload: Workload, number: int, target: Target, binding: Binding) -> Fit:
    """Bounded sizes are as large as can be, and are halved for as long as that is no use."""
    intrinsic, statement = target.intrinsics[binding.name], workload.statements[number]
    sizes = tuple(
        min(role.extent, make_group(statement, axes).extent)
        if axes and role in intrinsic.sizes
        else role.extent
        for role, axes in zip(intrinsic.statement.axes, binding.axes, strict=True)
    )
    fit = largest = Fit(workload, number, target, binding, sizes)
    while isinstance(repairs(fit), ScheduleError):
        if (smaller := fit.shrunk(lambda _: 2)) == fit:
            return largest
        fit = smaller
    return fit


def tensorized_nest(fit: Fit, pick: Picker) -> Nest:
    fit = fit.shrunk(lambda role: pick(f"{fit.binding.name}.shrink_{role.name}", _SHRINKINGS))
    if isinstance(staged := repairs(fit), ScheduleError):
        raise staged.with_traceback(None)
    return _nest(fit, staged, pick)


def simplest_schedule(fit: Fit, staged: frozenset[int]) -> Schedule:
    """For the fit's own workload, whose other statements get plain nests."""
    nests = plain_nests(fit.workload)
    nests[fit.number] = _nest(fit, staged, Picker(FirstChoices(), ""))
    return Schedule(tuple(nests))


@lru_cache(maxsize=1024)
def repairs(fit: Fit) -> frozenset[int] | ScheduleError:
    """The operands, with -1 for the output, that fit only through a stage in memory.

    Lowering is the judge: whatever it refuses for want of a stage gets one.
    """
    staged: frozenset[int] = frozenset()
    while True:
        try:
            lower(fit.workload, simplest_schedule(fit, staged), fit.target)
        except Mismatch as refusal:
            if refusal.restage is None or refusal.restage in staged:
                return refusal
            staged |= {refusal.restage}
        except ScheduleError as refusal:
            return refusal
        else:
            return staged


def _core(fit: Fit, pick: Picker) -> Core:
    statement, intrinsic = fit.statement, fit.intrinsic
    bound = {
        make_group(statement, axes): (role, size)
        for role, axes, size in zip(
            intrinsic.statement.axes, fit.binding.axes, fit.sizes, strict=True
        )
        if axes
    }
    taken = {axis for group in bound for axis in group.axes}
    free = [n for n, axis in enumerate(statement.axes) if n not in taken and axis.extent > 1]
    core = Core((*(make_group(statement, [n]) for n in free), *bound), binding=fit.binding)
    core.threaded = not intrinsic.is_exclusive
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
            core.loops.append((group, Loop(group.axes, step, tail=core.tails.get(group, "mask"))))
            core.reduced.append(group)

    output = intrinsic.needs(intrinsic.statement.output).scope_name
    if is_device(output) and not fit.target.scopes[output].copy_in:
        core.reduced = []
    if output == REGISTER and statement.reduction:
        for name, tiled in (("rows", core.rows), ("vectors", core.columns)):
            if not tiled:
                continue
            unit = core.steps.setdefault(tiled, 1)
            if (count := min(pick(name, _REGISTER_TILES), -(-tiled.extent // unit))) > 1:
                core.loops.append(
                    (tiled, Loop(tiled.axes, unit, "unrolled", core.tails.pop(tiled, "peel")))
                )
                core.steps[tiled] = count * unit
    for group, (role, _) in bound.items():
        core.loops.append(
            (group, Loop(group.axes, 1, "vectorized" if role is intrinsic.lane_axis else "serial"))
        )
    if core.columns:
        core.steps.setdefault(core.columns, 1)
    return core


def _nest(fit: Fit, staged: frozenset[int], pick: Picker) -> Nest:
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
        in_memory = operand in staged or (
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
        stages = [shape] * in_memory + [replace(shape, scope=scope)] * is_device(scope)
        if constant and plain and in_memory:
            stages[0] = replace(shape, depth=0)
        reads[operand] = Read(operand, tuple(stages))

    # Without an addend of its own, an intrinsic in memory can still add to the old output.
    takes_addend = len(statement.term_reads) in fit.binding.operands
    adds_to_old = statement.adds_to_old_value and bool(intrinsic.update)
    preload = takes_addend or (adds_to_old and not is_device(scopes[-1]))
    nest = Nest(loops, tuple(reads.values()), (), fit.binding, preload)
    in_place = not statement.reduction or Plan(fit.workload, fit.number, nest, target).sums_in_place
    writes = [Stage(accumulator, copy=copy)] * (
        -1 in staged or (scopes[-1] == MEMORY and not in_place)
    )
    writes += [Stage(accumulator, scopes[-1])] * (scopes[-1] != MEMORY)
    return replace(nest, writes=tuple(writes))


def _fitting_depth(blocking: Blocking, site: str, operand: int, most: int) -> int:
    """The depth of `site`, or the first inside it where the tile has at most `most` elements."""
    depth = max(blocking.hoisted(site, operand), blocking.serial_from)
    while depth < blocking.sites["call"] and blocking.elements(depth, operand) > most:
        depth += 1
    return depth


def _window(depth: int, copy: Copy, fit: Fit, formal: Load, actual: Load) -> Stage:
    """A region whose dimensions are in the order of the pattern's."""
    axes = fit.statement.axes
    players = {
        role: {axes[n] for n in group[-1:]}
        for role, group in zip(fit.intrinsic.statement.axes, fit.binding.axes, strict=True)
    }

    def position(dimension: int) -> int:
        used = actual.indices[dimension].variables
        mine = (
            d
            for d, index in enumerate(formal.indices)
            if any(players[r] & used for r in index.variables)
        )
        return next(mine, -1)

    order = sorted(range(len(actual.indices)), key=position)
    layout = () if order == sorted(order) else tuple(f"d{n}" for n in order)
    return Stage(depth, form="region", layout=layout, copy=copy)

"""Which intrinsics fit a workload, how, and why the others do not."""

import math
from dataclasses import dataclass

from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.matcher import paired
from search_space.ir.printing import Printer
from search_space.ir.workload import Workload
from search_space.schedule.rewrites import rewritten
from search_space.schedule.schedule import OUTPUT, Offset, Widen, ZeroPoint
from search_space.target import Target
from search_space.templates.fits import Workable, attempts, refusal
from tuner.options.extensions import Extensions, Plugins
from tuner.options.settings import choose_setting, local_hardware, target_of
from tuner.workloads import Argument, read_workload


@dataclass(frozen=True)
class MappingSummary:
    """One way to apply an intrinsic: the tensors and axes for its own, and the steps it `adds`."""

    operands: dict[str, str]
    axes: dict[str, list[str]]
    adds: list[str]


@dataclass(frozen=True)
class Fitting:
    """Whether an intrinsic fits the statement that assigns `statement`, if a workload was given."""

    intrinsic: str
    pattern: str
    statement: str | None = None
    fits: bool | None = None
    mappings: tuple[MappingSummary, ...] = ()
    reason: str | None = None


def intrinsics(
    workload: Argument | None = None,
    *,
    target: str = "cpu",
    plugin: Plugins = None,
    intrinsic: str | Intrinsic | None = None,
) -> list[Fitting]:
    """Each intrinsic, or just `intrinsic`, against each of the workload's reductions.

    A workload with none, and a pattern with none, are held against every statement.
    """
    parsed = None if workload is None else read_workload(workload)
    extensions = Extensions.gather(plugin, intrinsic)
    machine = extensions.apply(target_of(choose_setting(local_hardware(target), target, 1)))
    listed = [i for i in machine.intrinsics.values() if machine.required in (None, i.name)]
    if not parsed:
        return [Fitting(each.name, _pattern(each)) for each in listed]
    numbers = range(len(parsed.statements))
    reducing = [n for n in numbers if parsed.statements[n].reduction]
    return [
        _fitting(parsed, number, machine, each)
        for each in listed
        for number in (reducing if reducing and each.statement.reduction else numbers)
    ]


def _pattern(intrinsic: Intrinsic) -> str:
    printer = Printer()
    sizes = [f"{name}: size(max={axis.extent})" for axis, name in intrinsic.sizes.items()]
    tensors = [printer.declaration(access.tensor) for access in intrinsic.accesses]
    return "; ".join([*sizes, *tensors, intrinsic.statement.format(printer)])


def _fitting(workload: Workload, number: int, target: Target, intrinsic: Intrinsic) -> Fitting:
    statement = workload.statements[number]
    tried = attempts(workload, number, target, intrinsic.name)
    mappings = tuple(_mapping(workload, number, way) for way in tried if isinstance(way, Workable))
    reason = None if mappings else str(refusal(workload, number, target, intrinsic.name))
    name = statement.output.name
    return Fitting(intrinsic.name, _pattern(intrinsic), name, bool(mappings), mappings, reason)


def _mapping(workload: Workload, number: int, found: Workable) -> MappingSummary:
    statement, intrinsic, binding = found.fit.statement, found.fit.intrinsic, found.fit.binding
    zero_points = [r for r in found.rewrites if isinstance(r, ZeroPoint)]
    original = rewritten(workload, tuple(zero_points)).statements[number + len(zero_points)]
    names = [access.tensor.name for access in (*original.operands, original.write)]
    formals = (formal for formal, _ in paired(statement, intrinsic, binding.operands))
    adds = ["takes out zero points"] if zero_points else []
    for rewrite in found.rewrites:
        if isinstance(rewrite, Offset | Widen):
            verb = "offsets" if isinstance(rewrite, Offset) else "widens"
            adds.append(f"{verb} {names[rewrite.operand]} to {rewrite.dtype}")
    axes = {}
    for role, group in zip(intrinsic.statement.axes, binding.axes, strict=True):
        if group:
            axes[role.name] = [statement.axes[n].name for n in group]
            ragged = math.prod(statement.axes[n].extent for n in group) % role.extent
            if ragged and not intrinsic.may_be_short(role):
                adds.append(f"pads {''.join(axes[role.name])}")
    adds += [f"copies {names[operand]}" for operand in sorted(found.fit.staged)]
    operands = {
        formal.tensor.name: names[n]
        for formal, n in zip(formals, (*binding.operands, OUTPUT), strict=True)
    }
    return MappingSummary(operands, axes, adds)

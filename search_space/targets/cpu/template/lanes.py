"""Which axis of a statement lies along a CPU's vector lanes, and by which intrinsic."""

from collections.abc import Iterator
from functools import lru_cache

from search_space.errors import ScheduleError
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.matcher import match, prove
from search_space.intrinsics.mismatch import Mismatch
from search_space.ir.workload import Statement
from search_space.schedule.schedule import Binding
from search_space.target import Target
from search_space.templates.blocking import Lanes
from search_space.templates.groups import Group, groups_of, is_window


def depth_of(intrinsic: Intrinsic) -> int:
    """The terms that a built-in intrinsic adds to each lane."""
    return intrinsic.statement.axes[-1].extent


@lru_cache(maxsize=256)
def lane_options(
    statement: Statement, target: Target, ordered: bool, dot: str | None = None
) -> dict[str, Lanes]:
    """The vectorisations worth trying, by label: through the dot product `dot`, or through none."""
    groups = [group for group in groups_of(statement) if not (ordered and group.reduces)]
    options: dict[str, Lanes] = {}
    for intrinsic in target.intrinsics.values():
        wanted = intrinsic.name == dot if dot else intrinsic.built_in and depth_of(intrinsic) == 1
        if wanted and not (intrinsic.fused and ordered):
            for lanes in _fitting(statement, intrinsic, groups):
                options.setdefault(f"{intrinsic.name}@{lanes.group.name}", lanes)
    required = {n: o for n, o in options.items() if o.binding and o.binding.name == target.required}
    if required or dot:
        return required or options
    # An axis that is contiguous nowhere pays only if an operand is shared: by lanes, or by taps.
    slides = any(map(is_window, statement.term_reads))
    options = {
        label: lanes
        for label, lanes in options.items()
        if slides or 1 in lanes.group.strides or 0 in lanes.group.strides
    }
    taken = {lanes.group for lanes in options.values()}
    for group in groups:
        reads = group.strides[:-1]
        contiguous = 1 in reads and set(reads) <= {0, 1}
        if group not in taken and (contiguous or group.strides[-1] == 1):
            options[f"vector@{group.name}"] = Lanes(group)
    return options or {f"vector@{group.name}": Lanes(group) for group in groups[-1:]}


def _fitting(statement: Statement, intrinsic: Intrinsic, groups: list[Group]) -> Iterator[Lanes]:
    if isinstance(found := match(statement, intrinsic), Mismatch):
        return
    depth, reads = depth_of(intrinsic), intrinsic.statement.term_reads
    broadcast = [n for n, r in enumerate(reads) if intrinsic.lane_axis not in r.variables]
    # The last axes come first: they are the likeliest to be contiguous.
    for group in reversed(groups):
        for binding in (each for each in found if each.axes[0] == group.axes[-1:]):
            if any(group.moves(binding.operands[n]) for n in broadcast):
                continue  # As in `i // 3`: lanes would share an element only by luck.
            dotted = _dotted(statement, groups, binding.operands, depth) if depth > 1 else None
            axes = (group.axes, dotted.axes if dotted else ())
            fitted = Binding(binding.name, binding.operands, axes)
            try:
                prove(statement, intrinsic, fitted)
            except ScheduleError:
                continue
            if dotted or depth == 1:
                yield Lanes(group, fitted, dotted, depth)


def _dotted(
    statement: Statement, groups: list[Group], operands: tuple[int, ...], depth: int
) -> Group | None:
    """The longest reduced group that a stage can make contiguous in the broadcast operand."""
    broadcast, packed = (statement.term_reads[n] for n in operands)
    if is_window(packed):
        return None

    def suits(group: Group) -> bool:
        axis = statement.axes[group.axes[-1]]
        indices = [index for index in broadcast.indices if axis in index.variables]
        if not (group.reduces and len(indices) == 1 and all(map(group.moves, operands))):
            return False
        whole = group.extent % depth == 0 and indices[0].stride(axis) == 1
        alone = len(group.axes) == 1 and indices[0].bare is axis
        return alone or (whole and (len(group.axes) == 1 or group.strides[operands[0]] == 1))

    return max(filter(suits, groups), key=lambda group: group.extent, default=None)

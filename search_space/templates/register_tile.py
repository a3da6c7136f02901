"""The innermost loops on a CPU: rows of vector registers, and the reduction that feeds them."""

from dataclasses import dataclass, field
from functools import lru_cache

from search_space.errors import ScheduleError
from search_space.expr import loads
from search_space.matcher import match, prove
from search_space.mismatch import Mismatch
from search_space.plan import MAX_STRIPS, working_type
from search_space.schedule import Binding, Loop, Tail
from search_space.target import Target
from search_space.templates.choices import Picker
from search_space.templates.groups import Group, groups_of
from search_space.workload import Statement

_VECTORS = (1, 2, 3, 4, 6, 8)
_MAX_ROWS = 16
_WHOLE_WINDOW = 7
"""A reduction this short is unrolled whole, when it is unrolled at all."""


@dataclass
class Core:
    """The loops that work on one tile of the output, and what they ask of the loops outside.

    `steps` gives the tile's extent along `columns` and `rows`. `reduced` is in loop order.
    `packed` are the operands that are useless unless they are packed. `tails` says how the
    loop over a group's tiles ends, if not by peeling.
    """

    groups: tuple[Group, ...]
    loops: list[tuple[Group, Loop]] = field(default_factory=list)
    steps: dict[Group, int] = field(default_factory=dict)
    columns: Group | None = None
    rows: Group | None = None
    reduced: list[Group] = field(default_factory=list)
    binding: Binding | None = None
    packed: frozenset[int] = frozenset()
    tails: dict[Group, Tail] = field(default_factory=dict)
    threaded: bool = True


@lru_cache(maxsize=256)
def vector_options(
    statement: Statement, target: Target, ordered: bool
) -> dict[str, tuple[Group, Binding | None]]:
    """The axes worth laying along lanes, each with the intrinsic that fits it, by a label."""
    groups = [group for group in groups_of(statement) if not (ordered and group.reduces)]
    options: dict[str, tuple[Group, Binding | None]] = {}
    for intrinsic in target.intrinsics.values():
        if not intrinsic.built_in or (intrinsic.fused and ordered):
            continue
        if isinstance(found := match(statement, intrinsic), Mismatch):
            continue
        for binding in found:
            for group in groups:
                if binding.axes == (group.axes[-1:], ()):
                    fitted = Binding(binding.name, binding.operands, (group.axes, ()))
                    try:
                        prove(statement, intrinsic, fitted)
                    except ScheduleError:
                        continue
                    options.setdefault(f"{intrinsic.name}@{group.name}", (group, fitted))
    required = {label: o for label, o in options.items() if o[1] and o[1].name == target.required}
    if required:
        return required
    # An axis that is contiguous nowhere pays only if one operand is shared across its lanes.
    options = {
        label: (group, binding)
        for label, (group, binding) in options.items()
        if 1 in group.strides or not all(map(group.moves, range(len(group.strides))))
    }
    taken = {group for group, _ in options.values()}
    for group in groups:
        reads = group.strides[:-1]
        contiguous = 1 in reads and set(reads) <= {0, 1}
        if group not in taken and (contiguous or group.strides[-1] == 1):
            options[f"vector@{group.name}"] = group, None
    return options or {f"vector@{group.name}": (group, None) for group in groups[-1:]}


def register_core(statement: Statement, target: Target, ordered: bool, pick: Picker) -> Core:
    """An `ordered` sum is added term by term as it is written, with each product rounded."""
    core = Core(groups_of(statement))
    if not (options := vector_options(statement, target, ordered)):
        core.loops = [(group, Loop(group.axes)) for group in core.groups]
        return core
    vector, core.binding = options[pick("intrinsic", tuple(options))]
    lanes = target.lanes(working_type(statement))
    operands = range(len(loads(statement.term)))
    spatial = [group for group in core.groups if not group.reduces and group is not vector]
    core.reduced = [group for group in core.groups if group.reduces and group is not vector]
    vectors = min(pick("vectors", _VECTORS), -(-vector.extent // lanes))
    if not statement.reduction:
        vectors = min(vectors, 2)

    # Rows share the vectors that they load, so the best are those that leave the most alone.
    def sharing(group: Group) -> int:
        return sum(vector.moves(n) and not group.moves(n) for n in operands)

    rows = 1
    if spatial and statement.reduction:
        most = max(map(sharing, spatial))
        candidates = [group for group in reversed(spatial) if sharing(group) == most]
        core.rows = candidates[
            pick.count("row_axis", 0, len(statement.spatial) - 2) % len(candidates)
        ]
        if vector.reduces:
            vectors = min(vectors, MAX_STRIPS)
        capacity = target.registers
        rows = pick.count("rows", 1, min(_MAX_ROWS, capacity - 2))
        # One register holds the broadcast, and one each vector that rows share.
        fitting = max(1, (capacity - 1 - vectors - (core.binding is None)) // vectors)
        rows = core.steps[core.rows] = min(rows, fitting, core.rows.extent)

    if len(core.reduced) > 1 and not ordered:
        longest_inside = pick.flag("longest_innermost")
        core.reduced.sort(key=lambda g: g.extent if longest_inside else -_nearness(g, vector))
    unrolled = _reduction_loops(core, pick, small=rows * vectors <= 8) if core.reduced else []
    if vector.reduces:
        vectors = min(vectors, MAX_STRIPS)
        core.reduced.append(vector)
        core.loops.append((vector, Loop(vector.axes, vectors * lanes, tail="peel")))
    core.loops += unrolled
    if core.rows and rows > 1:
        core.loops.append((core.rows, Loop(core.rows.axes, 1, "unrolled")))
    if not vector.reduces:
        core.columns, core.steps[vector] = vector, vectors * lanes
        if vectors > 1:
            core.loops.append((vector, Loop(vector.axes, lanes, "unrolled", "peel")))
        core.packed = frozenset(
            n for n in operands if vector.strides[n] not in (0, 1, None) and is_reused(core, n)
        )
    core.loops.append((vector, Loop(vector.axes, 1, "vectorized")))
    return core


def is_reused(core: Core, operand: int) -> bool:
    """Whether some axis of the output reuses the operand."""
    return any(not group.reduces and not group.moves(operand) for group in core.groups)


def _nearness(group: Group, vector: Group) -> int:
    """The stride of a reduced axis in the operand that is broadcast, or else in the first."""
    reads = range(len(group.strides) - 1)
    broadcast = next((n for n in reads if not vector.moves(n) and group.moves(n)), 0)
    return abs(group.strides[broadcast] or 0)


def _reduction_loops(core: Core, pick: Picker, small: bool) -> list[tuple[Group, Loop]]:
    """Adds the reduction's serial loops to `core`, and returns its unrolled ones."""
    factor = pick("unroll", (1, 2, 4))
    serial = list(core.reduced)
    unrolled: list[Group] = []
    while serial and factor > 1 and serial[-1].extent <= _WHOLE_WINDOW:
        unrolled.insert(0, serial.pop())
        factor //= 2 if small else 4
    core.loops += [(group, Loop(group.axes)) for group in serial]
    if factor > 1 and not unrolled:
        core.loops[-1] = serial[-1], Loop(serial[-1].axes, factor, tail="peel")
        unrolled.append(serial[-1])
    return [(group, Loop(group.axes, 1, "unrolled")) for group in unrolled]

"""The innermost loops on a CPU: rows of vector registers, and the reduction that feeds them."""

from search_space.ir.workload import Statement
from search_space.plans.plan import MAX_STRIPS, working_type
from search_space.schedule.schedule import Kind, Loop
from search_space.target import Target
from search_space.targets.cpu.description import TwoStepDot
from search_space.targets.cpu.template.lanes import lane_options
from search_space.templates.blocking import Core, Lanes
from search_space.templates.choices import Picker
from search_space.templates.groups import Group, groups_of, slide_together

_VECTORS = (2, 3, 4, 1, 6, 8)
_MAX_ROWS = 16
_WHOLE_WINDOW = 7
"""A reduction this short is unrolled whole, when it is unrolled at all."""


def register_core(
    statement: Statement, target: Target, ordered: bool, dot: str | None, pick: Picker
) -> Core:
    """Chooses a register tile. An `ordered` sum is added as written, each product rounded."""
    core = Core(groups_of(statement))
    if not (options := lane_options(statement, target, ordered, dot)):
        core.loops = [(group, Loop(group.axes)) for group in core.groups]
        return core
    core.lanes = lanes = options[pick("intrinsic", tuple(options))]
    vector, width = lanes.group, target.lanes(working_type(statement))
    core.reduced = [group for group in core.groups if group.reduces and group is not vector]
    vectors = pick("vectors", _VECTORS)
    if vector.reduces:
        _sums_in_lanes(statement, core, vector, vectors, target, pick)
        return core

    vectors = min(vectors, -(-vector.extent // width), 8 if statement.reduction else 2)
    core.columns, core.steps[vector] = vector, vectors * width
    core.rows = _row_axis(statement, core, vector, pick)
    taps = None if ordered else _taps(statement, core, vector)
    taps = taps if taps and pick.flag("sliding") else None
    two_steps = not lanes.binding or isinstance(target.intrinsics[lanes.binding.name], TwoStepDot)
    # Beside the sums: a window and its weights, or shared vectors, a broadcast and any product.
    spare = 2 * taps.extent if taps else vectors + (2 if two_steps else 1)
    rows = _rows(core, (target.registers - spare) // vectors, target.registers, pick)
    if len(core.reduced) > 1 and not ordered:
        longest_inside = pick.flag("longest_innermost")
        core.reduced.sort(key=lambda g: g.extent if longest_inside else -_nearness(g, vector))
    if lanes.dotted:
        core.reduced.sort(key=lambda group: group is lanes.dotted)
    sliding = taps if rows > 1 else None
    outside = [group for group in core.reduced if group is not sliding]
    _add_reduction(core, lanes, outside, rows * vectors <= 8, pick)

    if core.rows and rows > 1 and not sliding:
        core.add(core.rows, 1, "unrolled")
    if lanes.dotted or vectors > 1:
        core.add(vector, width, "unrolled", "pad" if lanes.dotted else "peel")
    if core.rows and sliding:
        core.add(core.rows, 1, "unrolled")
        core.add(sliding, 1, "unrolled")
    core.add(vector, 1, "vectorized")
    if lanes.dotted:
        core.add(lanes.dotted)
    return core


def _sums_in_lanes(
    statement: Statement, core: Core, vector: Group, vectors: int, target: Target, pick: Picker
) -> None:
    """Lanes along the reduction. Each output of the tile has a register of partial sums."""
    width, registers = target.lanes(working_type(statement)), target.registers
    core.rows = _row_axis(statement, core, vector, pick)
    if core.rows:
        others = (g for g in core.groups if not g.reduces and _sharing(g, [vector, core.rows]))
        core.columns = next((group for group in others if group is not core.rows), None)
    if core.columns:
        vectors = core.steps[core.columns] = min(vectors, core.columns.extent)
    else:
        vectors = min(vectors, MAX_STRIPS, -(-vector.extent // width))
    rows = _rows(core, (registers - 1 - vectors) // vectors, registers, pick)
    for group in core.reduced:
        core.add(group)
    core.reduced.append(vector)
    core.add(vector, width * (1 if core.columns else vectors), tail="peel")
    if core.rows and rows > 1:
        core.add(core.rows, 1, "unrolled")
    if core.columns and vectors > 1:
        core.add(core.columns, 1, "unrolled")
    core.add(vector, 1, "vectorized")


def _sharing(group: Group, others: list[Group]) -> int:
    """How many operands stay the same along `group`, of those that all of `others` move."""
    operands = range(len(group.strides) - 1)
    return sum(not group.moves(n) and all(other.moves(n) for other in others) for n in operands)


def _row_axis(statement: Statement, core: Core, vector: Group, pick: Picker) -> Group | None:
    """Rows share the vectors that they load, so the best are those that leave the most alone."""
    spatial = [group for group in core.groups if not group.reduces and group is not vector]
    if not (spatial and statement.reduction):
        return None
    most = max(_sharing(group, [vector]) for group in spatial)
    candidates = [group for group in reversed(spatial) if _sharing(group, [vector]) == most]
    axes = sum(not group.reduces for group in core.groups)
    return candidates[pick.count("row_axis", 0, axes - 2) % len(candidates)]


def _rows(core: Core, fitting: int, registers: int, pick: Picker) -> int:
    if not core.rows:
        return 1
    wanted = pick("rows", range(min(_MAX_ROWS, registers - 2), 0, -1))
    core.steps[core.rows] = max(1, min(wanted, fitting, core.rows.extent))
    return core.steps[core.rows]


def _taps(statement: Statement, core: Core, vector: Group) -> Group | None:
    """A short reduced group that slides along the rows in an operand that is loaded as vectors."""
    loaded = [read for n, read in enumerate(statement.term_reads) if vector.moves(n)]
    short = (group for group in core.reduced if group.extent <= _WHOLE_WINDOW)
    rows = core.rows
    return next((g for g in short if rows and slide_together(statement, loaded, rows, g)), None)


def _nearness(group: Group, vector: Group) -> int:
    """The stride of a reduced axis in the operand that is broadcast, or else in the first."""
    reads = range(len(group.strides) - 1)
    broadcast = next((n for n in reads if not vector.moves(n) and group.moves(n)), 0)
    return abs(group.strides[broadcast] or 0)


def _add_reduction(
    core: Core, lanes: Lanes, groups: list[Group], small: bool, pick: Picker
) -> None:
    """The reduction's serial loops, then its unrolled ones."""
    if not groups:
        return
    factor, serial = pick("unroll", (1, 2, 4)), list(groups)
    unrolled: list[Group] = []
    while serial and factor > 1 and serial[-1].extent <= _WHOLE_WINDOW:
        unrolled.insert(0, serial.pop())
        factor //= 2 if small else 4
    partly = serial.pop() if factor > 1 and not unrolled else None

    def add(group: Group, kind: Kind) -> None:
        is_dotted = group is lanes.dotted
        core.add(group, lanes.depth if is_dotted else 1, kind, "pad" if is_dotted else "mask")

    for group in serial:
        add(group, "serial")
    if partly:
        core.add(partly, factor * lanes.depth, tail="peel")
    for group in [partly] if partly else unrolled:
        add(group, "unrolled")

"""The CPU template: rewrites first, then a nest for each statement."""

import math
from functools import lru_cache, partial

from search_space.ir.workload import Statement, Workload
from search_space.schedule.rewrites import rewritten
from search_space.schedule.schedule import Nest, Schedule, SplitReduction, Widen
from search_space.target import Adaptation, Mapping, Target
from search_space.targets.cpu.template.lanes import depth_of, lane_options
from search_space.targets.cpu.template.register_tile import register_core
from search_space.targets.cpu.template.rows import fusable_rows, row_nests
from search_space.targets.cpu.template.staging import cpu_nest
from search_space.templates.choices import Choices, FirstChoices, Picker
from search_space.templates.fits import mappings, refusal
from search_space.templates.groups import ungrouping
from search_space.templates.intrinsic_nests import tensorized_nest
from search_space.templates.plain import inlined
from search_space.templates.rewriting import PLAIN, Route, adapt, adapt_ungrouped, route_each

_FEW_OUTPUTS_PER_THREAD = 2048
_LONG_REDUCTION = 1024


def tiled_cpu(workload: Workload, target: Target, choices: Choices) -> Schedule:
    """Register tiles or a user's intrinsic inside cache tiles, with packing and fusion."""
    rewrites, parts = route_each(workload, choices, partial(_route, workload, target))
    workload = rewritten(workload, rewrites)
    nests = dict.fromkeys(inlined(workload), Nest(place="inline"))
    pick, plain = Picker(choices, "fused."), not rewrites and all(r == PLAIN for _, r in parts)
    if plain and not target.required and fusable_rows(workload)[1] and pick.flag("by_row"):
        nests = row_nests(workload, target, pick) | nests
    for number, (pick, route) in enumerate(parts):
        statement = workload.statements[number]
        if route != PLAIN and not _is_tiled_dot(statement, target, route):
            labelled = _by_label(workload, number, target, route)
            mapping = labelled[pick(f"{route}.mapping", tuple(labelled))]
            nests[number] = tensorized_nest(mapping, pick)
        elif number not in nests:
            if statement.output in workload.constants:
                pick = Picker(FirstChoices(), "")  # It runs in `bind`, which is not timed.
            dot, ordered = None if route == PLAIN else route, number in workload.ordered_sums
            core = register_core(statement, target, ordered, dot, pick)
            nests[number] = cpu_nest(workload, number, core, target, pick)
    return Schedule(tuple(nests[number] for number in range(len(parts))), rewrites)


@lru_cache(maxsize=1024)
def _routes(workload: Workload, number: int, target: Target) -> dict[str, Adaptation]:
    """The dot products that suit a statement, the plain route, and users' intrinsics that fit."""
    dots, custom = {}, {}
    for name, intrinsic in target.intrinsics.items():
        if intrinsic.built_in and depth_of(intrinsic) == 1:
            continue
        if not intrinsic.built_in or name == target.required:
            adapted = adapt(workload, number, intrinsic)
            if isinstance(adapted, Adaptation) and not refusal(workload, number, target, name):
                custom[name] = adapted
            continue
        found = adapt_ungrouped(workload, number, intrinsic)
        if found and _is_tiled_dot(found.workload.statements[found.number], target, name):
            dots[name] = found
    if target.required and target.required in custom:
        return {target.required: custom[target.required]}
    deepest = sorted(dots.items(), key=lambda item: -depth_of(target.intrinsics[item[0]]))
    splits = ungrouping(workload, number)
    return dict(deepest) | {PLAIN: Adaptation(splits, rewritten(workload, splits), number)} | custom


def _is_tiled_dot(statement: Statement, target: Target, name: str) -> bool:
    return target.intrinsics[name].built_in and bool(lane_options(statement, target, False, name))


@lru_cache(maxsize=1024)
def _by_label(workload: Workload, number: int, target: Target, name: str) -> dict[str, Mapping]:
    found = mappings(workload, number, target, name)
    return {f"{m.binding.operands}{m.binding.axes}".replace(" ", ""): m for m in found}


def _route(workload: Workload, target: Target, number: int, pick: Picker) -> Route:
    """Chooses a statement's route, and adds any optional rewrites to those that it needs.

    `main` is the statement's position after the rewrites. One that puts a new statement before it
    moves it on by one.
    """
    routes, statement = _routes(workload, number, target), workload.statements[number]
    route = pick("through", tuple(routes))
    chosen, main = routes[route].rewrites, routes[route].number
    is_built_in = route == PLAIN or (target.intrinsics[route].built_in and route != target.required)
    if not (is_built_in and statement.reduction):
        return route, chosen, main
    if route == PLAIN and len(statement.term_reads) == 2:
        spatial = [axis for axis in statement.spatial if axis.extent > 1]
        for n, read in enumerate(statement.term_reads):
            reused = not read.variables.issuperset(spatial)
            if read.dtype is not read.dtype.compute and reused and pick.flag(f"widen{n}"):
                chosen, main = (*chosen, Widen(main, n, read.dtype.compute)), main + 1

    statement = rewritten(workload, chosen).statements[main]
    longest = max(statement.axes[len(statement.spatial) :], key=lambda axis: axis.extent)
    outputs = math.prod(statement.output.shape)
    starved = outputs < _FEW_OUTPUTS_PER_THREAD * target.threads and target.threads > 1
    dividing = (n for n in range(target.threads, 4 * target.threads) if longest.extent % n == 0)
    parts = next(dividing, target.threads)
    splits = longest.extent >= _LONG_REDUCTION and number not in workload.ordered_sums
    if route != PLAIN:
        splits &= longest.extent % (parts * depth_of(target.intrinsics[route])) == 0
    if starved and splits and pick.flag("split_reduction"):
        chosen += (SplitReduction(main, statement.axes.index(longest), parts),)
    return route, chosen, main

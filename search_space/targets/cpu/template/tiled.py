"""The CPU template: rewrites first, then a nest for each statement."""

import math
from functools import lru_cache

from search_space.intrinsics.matcher import match
from search_space.intrinsics.mismatch import Mismatch
from search_space.ir.workload import Statement, Workload
from search_space.schedule.rewrites import rewritten
from search_space.schedule.schedule import Binding, Nest, Rewrite, Schedule, SplitReduction, Widen
from search_space.target import Target
from search_space.targets.cpu.template.lanes import depth_of, lane_options
from search_space.targets.cpu.template.register_tile import register_core
from search_space.targets.cpu.template.rows import fusable_rows, row_nests
from search_space.targets.cpu.template.staging import cpu_nest
from search_space.templates.choices import Choices, FirstChoices, Picker
from search_space.templates.fits import refusal
from search_space.templates.groups import ungrouping
from search_space.templates.intrinsic_nests import largest_fit, tensorized_nest
from search_space.templates.plain import inlined
from search_space.templates.rewriting import Adaptation, adapt
from search_space.templates.routing import PLAIN, route_each

_FEW_OUTPUTS_PER_THREAD = 2048
_LONG_REDUCTION = 1024


def tiled_cpu(workload: Workload, target: Target, choices: Choices) -> Schedule:
    """Register tiles or a user's intrinsic inside cache tiles, with packing and fusion."""

    def router(number: int, pick: Picker) -> tuple[str, tuple[Rewrite, ...], int]:
        route = pick("through", _routes(workload, number, target))
        return route, *_rewrites(workload, number, target, route, pick)

    routing = route_each(workload, choices, router)
    workload, rewrites, parts = routing.workload, routing.rewrites, routing.parts
    nests = dict.fromkeys(inlined(workload), Nest(place="inline"))
    pick, plain = Picker(choices, "fused."), not rewrites and all(r == PLAIN for _, r in parts)
    if plain and not target.required and fusable_rows(workload)[1] and pick.flag("by_row"):
        nests = row_nests(workload, target, pick) | nests
    for number, (pick, route) in enumerate(parts):
        statement = workload.statements[number]
        if route != PLAIN and not _is_tiled_dot(statement, target, route):
            mappings = _mappings(statement, target, route)
            binding = mappings[pick(f"{route}.mapping", tuple(mappings))]
            nests[number] = tensorized_nest(largest_fit(workload, number, target, binding), pick)
        elif number not in nests:
            if statement.output in workload.constants:
                pick = Picker(FirstChoices(), "")  # It runs in `bind`, which is not timed.
            dot, ordered = None if route == PLAIN else route, number in workload.ordered_sums
            core = register_core(statement, target, ordered, dot, pick)
            nests[number] = cpu_nest(workload, number, core, target, pick)
    return Schedule(tuple(nests[number] for number in range(len(parts))), rewrites)


@lru_cache(maxsize=1024)
def _routes(workload: Workload, number: int, target: Target) -> tuple[str, ...]:
    """The dot products that suit a statement, the plain way, and the users' intrinsics that fit."""
    dots, custom = [], []
    for name, intrinsic in target.intrinsics.items():
        if intrinsic.built_in and depth_of(intrinsic) == 1:
            continue
        if not intrinsic.built_in or name == target.required:
            custom += [name] * (not refusal(workload, number, target, name))
        elif not (intrinsic.fused and number in workload.quantised):
            ungrouped = rewritten(workload, ungrouping(workload, number))
            if isinstance(found := adapt(ungrouped, number, intrinsic), Adaptation):
                statement = found.workload.statements[found.number]
                dots += [name] * _is_tiled_dot(statement, target, name)
    dots.sort(key=lambda name: -depth_of(target.intrinsics[name]))
    return (target.required,) if target.required in custom else (*dots, PLAIN, *custom)


def _is_tiled_dot(statement: Statement, target: Target, name: str) -> bool:
    return target.intrinsics[name].built_in and bool(lane_options(statement, target, False, name))


@lru_cache(maxsize=1024)
def _mappings(statement: Statement, target: Target, name: str) -> dict[str, Binding]:
    bindings = match(statement, target.intrinsics[name])
    assert not isinstance(bindings, Mismatch)
    return {f"{binding.operands}{binding.axes}".replace(" ", ""): binding for binding in bindings}


def _rewrites(
    workload: Workload, number: int, target: Target, route: str, pick: Picker
) -> tuple[tuple[Rewrite, ...], int]:
    """The rewrites of a statement, and which statement then holds most of its work."""
    if route != PLAIN and (route == target.required or not target.intrinsics[route].built_in):
        adaptation = adapt(workload, number, target.intrinsics[route])
        assert isinstance(adaptation, Adaptation)
        return adaptation.rewrites, adaptation.number
    chosen, main = ungrouping(workload, number), number
    reads = workload.statements[number].term_reads
    if not workload.statements[number].reduction:
        return chosen, main
    if route != PLAIN:
        adaptation = adapt(rewritten(workload, chosen), number, target.intrinsics[route])
        assert isinstance(adaptation, Adaptation)
        chosen, main = chosen + adaptation.rewrites, adaptation.number
    else:
        spatial = [axis for axis in workload.statements[number].spatial if axis.extent > 1]
        for n, read in enumerate(reads if len(reads) == 2 else ()):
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
    return chosen, main

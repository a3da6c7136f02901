"""Where an intrinsic fits a workload: after which exact rewrites, and by which mappings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from search_space.errors import ScheduleError
from search_space.intrinsics.mismatch import Mismatch, fused_into_integers
from search_space.ir.workload import Workload
from search_space.schedule.schedule import Rewrite
from search_space.target import Target
from search_space.targets.cuda.product import routes
from search_space.targets.systolic.description import Design
from search_space.targets.systolic.mappings import products, ungrouped
from search_space.templates.intrinsic_nests import Fit, largest_fit, repairs
from search_space.templates.rewriting import adapt


@dataclass(frozen=True)
class Workable:
    """A mapping that works after `rewrites`, with the operands `staged` copied through memory."""

    rewrites: tuple[Rewrite, ...]
    fit: Fit
    staged: frozenset[int]


def attempts(
    workload: Workload, number: int, target: Target, name: str
) -> Iterator[Workable | ScheduleError]:
    """For each mapping of a statement: what makes it work, or why nothing would."""
    if isinstance(target.device, Design):
        yield from _attempts_on_array(workload, number, target, name)
        return
    if isinstance(adaptation := adapt(workload, number, target.intrinsics[name]), Mismatch):
        yield adaptation
        return
    if target.kind == "cuda":
        yield from _attempts_on_gpu(workload, number, target, name)
        return
    for binding in adaptation.bindings:
        fit = largest_fit(adaptation.workload, adaptation.number, target, binding)
        staged = repairs(fit)
        yield (
            staged
            if isinstance(staged, ScheduleError)
            else Workable(adaptation.rewrites, fit, staged)
        )


def _attempts_on_gpu(
    workload: Workload, number: int, target: Target, name: str
) -> Iterator[Workable | ScheduleError]:
    """Shared memory takes any operand, so every mapping works."""
    intrinsic = target.intrinsics[name]
    if not (way := routes(workload, number, target).get(name)):
        yield fused_into_integers(intrinsic, workload.statements[number])
        return
    sizes = tuple(axis.extent for axis in intrinsic.statement.axes)
    for binding in way.bindings:
        yield Workable(
            way.rewrites, Fit(way.workload, way.number, target, binding, sizes), frozenset()
        )


def _attempts_on_array(
    workload: Workload, number: int, target: Target, name: str
) -> Iterator[Workable | ScheduleError]:
    workload, rewrites = ungrouped(workload)
    for way in products(workload, number, target, name):
        if isinstance(way, ScheduleError):
            yield way
        else:
            fit = Fit(workload, number, target, way.binding, tuple(map(way.unit, range(3))))
            yield Workable(rewrites, fit, frozenset(way.binding.operands[n] for n in way.repacked))


@lru_cache(maxsize=1024)
def refusal(workload: Workload, number: int, target: Target, name: str) -> ScheduleError | None:
    """Why the intrinsic cannot serve the statement, or None if it can."""
    first = None
    for attempt in attempts(workload, number, target, name):
        if isinstance(attempt, Workable):
            return None
        first = first or attempt
    return first


def require_fit(workload: Workload, target: Target, name: str) -> None:
    """Raises, with the reason that the costliest statement gives, if the intrinsic fits nowhere."""
    numbers = sorted(
        range(len(workload.statements)), key=lambda n: -workload.statements[n].operations
    )
    refusals = [refusal(workload, number, target, name) for number in numbers]
    if all(refusals) and refusals[0]:
        raise refusals[0].with_traceback(None)

"""Where an intrinsic fits a statement: its mappings, and the copies that make each one work."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from search_space.errors import ScheduleError
from search_space.intrinsics.matcher import match
from search_space.intrinsics.mismatch import Mismatch
from search_space.ir.workload import Workload
from search_space.schedule.schedule import Rewrite
from search_space.target import Mapping, Target


@lru_cache(maxsize=1024)
def mappings(workload: Workload, number: int, target: Target, name: str) -> tuple[Mapping, ...]:
    """Every mapping of a statement, as it is, onto an intrinsic. Raises if there is none."""
    intrinsic = target.intrinsics[name]
    if isinstance(bindings := match(workload.statements[number], intrinsic), Mismatch):
        raise bindings.with_traceback(None)
    sizes = tuple(axis.extent for axis in intrinsic.statement.axes)
    return tuple(Mapping(workload, number, target, binding, sizes) for binding in bindings)


@lru_cache(maxsize=1024)
def repaired(mapping: Mapping) -> Mapping | ScheduleError:
    """The mapping with a copy of each operand that lowering refuses without one, or the refusal."""
    target, staged = mapping.target, mapping.staged
    try:
        target.try_lowering(mapping)
    except ScheduleError as error:
        operand = error.restage if isinstance(error, Mismatch) else None
        if operand is None or operand in staged or not target.can_copy(mapping, operand):
            return error
        return repaired(replace(mapping, staged=staged | {operand}))
    return mapping


def repaired_mappings(
    workload: Workload, number: int, target: Target, names: Iterable[str]
) -> Iterator[Mapping | ScheduleError]:
    """The target's candidate mappings onto these intrinsics, each repaired or refused."""
    found, refusals = list[Mapping](), []
    for name in names:
        try:
            found += mappings(workload, number, target, name)
        except Mismatch as error:
            refusals.append(error)
    return map(repaired, target.candidates(found)) if found else iter(refusals[:1])


@dataclass(frozen=True)
class Workable:
    """A mapping that works, after `rewrites` of the workload."""

    rewrites: tuple[Rewrite, ...]
    fit: Mapping


def attempts(
    workload: Workload, number: int, target: Target, name: str
) -> Iterator[Workable | ScheduleError]:
    """For each mapping of a statement onto an intrinsic: what makes it work, or why nothing can."""
    adapted = target.adapt(workload, number, target.intrinsics[name])
    if isinstance(adapted, ScheduleError):
        yield adapted
        return
    for result in repaired_mappings(adapted.workload, adapted.number, target, [name]):
        yield Workable(adapted.rewrites, result) if isinstance(result, Mapping) else result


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
    statements = workload.statements
    numbers = sorted(range(len(statements)), key=lambda n: -statements[n].operations)
    refusals = [refusal(workload, number, target, name) for number in numbers]
    if all(refusals) and refusals[0]:
        raise refusals[0].with_traceback(None)

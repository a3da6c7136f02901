"""Where an intrinsic fits a workload: after which exact rewrites, and by which mappings."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from search_space.dtypes import DType
from search_space.errors import ScheduleError
from search_space.expr import loads
from search_space.intrinsic import Intrinsic
from search_space.matcher import match
from search_space.mismatch import Mismatch
from search_space.rewrites import rewritten
from search_space.schedule import Binding, Offset, Rewrite, Widen
from search_space.target import Target
from search_space.templates.choices import FirstChoices, LastChoices, Picker
from search_space.templates.tensorized import Fit, choose_fit, repairs
from search_space.workload import Workload

_OFFSETS = {(DType.I8, DType.U8): 128, (DType.U8, DType.I8): -128}


@dataclass(frozen=True)
class Adaptation:
    """Rewrites of one statement, after which it is statement `number` of `workload`."""

    rewrites: tuple[Rewrite, ...]
    workload: Workload
    number: int
    bindings: tuple[Binding, ...]


@lru_cache(maxsize=1024)
def adapt(workload: Workload, number: int, intrinsic: Intrinsic) -> Adaptation | Mismatch:
    """The statement as it is if it matches, or else with its operands brought to the right types."""
    if not isinstance(as_written := match(workload.statements[number], intrinsic), Mismatch):
        return Adaptation((), workload, number, as_written)
    reads, formals = loads(workload.statements[number].term), loads(intrinsic.statement.term)
    for wanted in itertools.permutations(formals) if len(reads) == len(formals) <= 3 else ():
        rewrites: list[Rewrite] = []
        changed, position = workload, number
        try:
            for operand, (read, formal) in enumerate(zip(reads, wanted, strict=True)):
                if amount := _OFFSETS.get((read.dtype, formal.dtype)):
                    rewrites.append(Offset(position, operand, amount, formal.dtype))
                elif read.dtype is not formal.dtype:
                    rewrites.append(Widen(position, operand, formal.dtype))
                changed = rewritten(workload, tuple(rewrites))
                position = number + len(changed.statements) - len(workload.statements)
        except ScheduleError:
            continue
        if not isinstance(found := match(changed.statements[position], intrinsic), Mismatch):
            return Adaptation(tuple(rewrites), changed, position, found)
    return as_written


def workable(
    adaptation: Adaptation, target: Target
) -> Iterator[tuple[Fit, frozenset[int] | ScheduleError]]:
    """Each mapping with the operands that it must stage, or with why even that would not do."""
    for binding in adaptation.bindings:
        for choices in (FirstChoices(), LastChoices()):
            fit = choose_fit(
                adaptation.workload, adaptation.number, target, binding, Picker(choices, "")
            )
            if not isinstance(verdict := repairs(fit), ScheduleError):
                break
        yield fit, verdict


@lru_cache(maxsize=1024)
def refusal(workload: Workload, number: int, target: Target, name: str) -> ScheduleError | None:
    """Why the intrinsic cannot serve the statement, or None if it can."""
    if isinstance(adaptation := adapt(workload, number, target.intrinsics[name]), Mismatch):
        return adaptation
    first = None
    for _, verdict in workable(adaptation, target):
        if not isinstance(verdict, ScheduleError):
            return None
        first = first or verdict
    return first


def require_fit(workload: Workload, target: Target, name: str) -> None:
    """Raises, with the reason that the costliest statement gives, if the intrinsic fits nowhere."""
    numbers = sorted(
        range(len(workload.statements)), key=lambda n: -workload.statements[n].operations
    )
    refusals = [refusal(workload, number, target, name) for number in numbers]
    if all(refusals) and refusals[0]:
        raise refusals[0].with_traceback(None)

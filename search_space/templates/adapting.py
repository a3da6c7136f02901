"""Where an intrinsic fits a workload: after which exact rewrites, and by which mappings."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from search_space.dtypes import DType
from search_space.errors import ScheduleError
from search_space.expr import Load
from search_space.intrinsic import Intrinsic
from search_space.matcher import match
from search_space.mismatch import Mismatch
from search_space.rewrites import rewritten
from search_space.schedule import Binding, Offset, Rewrite, Widen, ZeroPoint
from search_space.target import Target
from search_space.templates.array_mappings import products, ungrouped
from search_space.templates.tensorized import Fit, largest_fit, repairs
from search_space.workload import Workload

_OFFSETS = {(DType.I8, DType.U8): 128, (DType.U8, DType.I8): -128}


@dataclass(frozen=True)
class Adaptation:
    """Rewrites of one statement, after which it is statement `number` of `workload`."""

    rewrites: tuple[Rewrite, ...]
    workload: Workload
    number: int
    bindings: tuple[Binding, ...]


@dataclass(frozen=True)
class Workable:
    """A mapping that works after `rewrites`, with the operands `staged` copied through memory."""

    rewrites: tuple[Rewrite, ...]
    fit: Fit
    staged: frozenset[int]


@lru_cache(maxsize=1024)
def adapt(workload: Workload, number: int, intrinsic: Intrinsic) -> Adaptation | Mismatch:
    """The statement as it is if that matches, or else without zero points, in the right types."""
    if not isinstance(as_written := match(workload.statements[number], intrinsic), Mismatch):
        return Adaptation((), workload, number, as_written)
    centring: tuple[Rewrite, ...] = ()
    for factor in (0, 1):
        with suppress(ScheduleError):
            tried = (*centring, ZeroPoint(number + len(centring), factor))
            rewritten(workload, tried)
            centring = tried
    start = number + len(centring)
    reads = rewritten(workload, centring).statements[start].term_reads
    formals = intrinsic.statement.term_reads

    def offsets(wanted: tuple[Load, ...]) -> list[tuple[bool, int]]:
        """Offsetting a constant would leave the other operand's sums to be made in every call."""
        pairs = enumerate(zip(reads, wanted, strict=True))
        offset = (
            (n, read) for n, (read, formal) in pairs if (read.dtype, formal.dtype) in _OFFSETS
        )
        return [(read.tensor in workload.constants, n) for n, read in offset]

    orders = itertools.permutations(formals) if len(reads) == len(formals) <= 3 else ()
    for wanted in sorted(orders, key=lambda wanted: (len(offsets(wanted)), offsets(wanted))):
        rewrites, position = centring, start
        try:
            for operand, (read, formal) in enumerate(zip(reads, wanted, strict=True)):
                if amount := _OFFSETS.get((read.dtype, formal.dtype)):
                    rewrites += (Offset(position, operand, amount, formal.dtype),)
                elif read.dtype is not formal.dtype:
                    rewrites += (Widen(position, operand, formal.dtype),)
                changed = rewritten(workload, rewrites)
                position = number + len(changed.statements) - len(workload.statements)
        except ScheduleError:
            continue
        changed = rewritten(workload, rewrites)
        if not isinstance(found := match(changed.statements[position], intrinsic), Mismatch):
            return Adaptation(rewrites, changed, position, found)
        as_written = found if found.kind == "window" else as_written
    return as_written


def attempts(
    workload: Workload, number: int, target: Target, name: str
) -> Iterator[Workable | ScheduleError]:
    """For each mapping of a statement: what makes it work, or why nothing would."""
    if target.design:
        yield from _attempts_on_array(workload, number, target, name)
        return
    if isinstance(adaptation := adapt(workload, number, target.intrinsics[name]), Mismatch):
        yield adaptation
        return
    for binding in adaptation.bindings:
        fit = largest_fit(adaptation.workload, adaptation.number, target, binding)
        staged = repairs(fit)
        yield (
            staged
            if isinstance(staged, ScheduleError)
            else Workable(adaptation.rewrites, fit, staged)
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

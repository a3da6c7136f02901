"""The exact rewrites after which a statement matches an intrinsic."""

import itertools
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from search_space.errors import ScheduleError
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.matcher import match
from search_space.intrinsics.mismatch import Mismatch
from search_space.ir.dtypes import SIGN_OFFSETS
from search_space.ir.expr import Load
from search_space.ir.workload import Workload
from search_space.schedule.rewrites import rewritten
from search_space.schedule.schedule import Binding, Offset, Rewrite, Widen, ZeroPoint


@dataclass(frozen=True)
class Adaptation:
    """Rewrites of one statement, after which it is statement `number` of `workload`."""

    rewrites: tuple[Rewrite, ...]
    workload: Workload
    number: int
    bindings: tuple[Binding, ...]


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
            (n, read) for n, (read, formal) in pairs if (read.dtype, formal.dtype) in SIGN_OFFSETS
        )
        return [(read.tensor in workload.constants, n) for n, read in offset]

    orders = itertools.permutations(formals) if len(reads) == len(formals) <= 3 else ()
    for wanted in sorted(orders, key=lambda wanted: (len(offsets(wanted)), offsets(wanted))):
        rewrites, position = centring, start
        try:
            for operand, (read, formal) in enumerate(zip(reads, wanted, strict=True)):
                if amount := SIGN_OFFSETS.get((read.dtype, formal.dtype)):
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

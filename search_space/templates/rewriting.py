"""A template's first choices: each statement's intrinsic, and the exact rewrites that it needs."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from search_space.errors import ScheduleError
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.matcher import match
from search_space.intrinsics.mismatch import Mismatch
from search_space.ir.dtypes import SIGN_OFFSETS
from search_space.ir.expr import Load
from search_space.ir.workload import Workload
from search_space.schedule.rewrites import rewritten
from search_space.schedule.schedule import Offset, Rewrite, Widen, ZeroPoint
from search_space.target import Adaptation
from search_space.templates.choices import Choices, Picker
from search_space.templates.groups import ungrouping

PLAIN = "(built in)"
"""A statement's route is the name of the intrinsic that it is built around, or else this."""

Route = tuple[str, tuple[Rewrite, ...], int]
"""A statement's route, its rewrites, and which statement then has most of its work."""


def route_each(
    workload: Workload, choices: Choices, router: Callable[[int, Picker], Route]
) -> tuple[tuple[Rewrite, ...], list[tuple[Picker, str]]]:
    """All statements' rewrites, and a picker and a route for each statement that results."""
    rewrites: tuple[Rewrite, ...] = ()
    parts: list[tuple[Picker, str]] = []
    # From the last statement to the first, so that no rewrite moves one that is still to come.
    for number in reversed(range(len(workload.statements))):
        route, chosen, main = router(number, pick := Picker(choices, f"{number}."))
        rewrites += chosen
        added = len(rewritten(workload, chosen).statements) - len(workload.statements)
        # Rewriting changes a statement's options, so each variant has names of its own.
        variant = "".join(f"{rewrite.__struct_config__.tag}." for rewrite in chosen)
        parts[:0] = [
            (pick, route) if n == main else (Picker(choices, f"{number}.{variant}{n}."), PLAIN)
            for n in range(number, number + added + 1)
        ]
    return rewrites, parts


@lru_cache(maxsize=1024)
def adapt(workload: Workload, number: int, intrinsic: Intrinsic) -> Adaptation | Mismatch:
    """The rewrites that make a statement match, if it needs any: zero points out, then types."""
    if not isinstance(as_written := match(workload.statements[number], intrinsic), Mismatch):
        return Adaptation((), workload, number)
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
            return Adaptation(rewrites, changed, position)
        as_written = found if found.kind == "window" else as_written
    return as_written


def adapt_ungrouped(workload: Workload, number: int, intrinsic: Intrinsic) -> Adaptation | None:
    """`adapt` once a convolution's groups have an axis. None if the intrinsic cannot serve."""
    splits = ungrouping(workload, number)
    found = adapt(rewritten(workload, splits), number, intrinsic)
    if isinstance(found, Mismatch) or (intrinsic.fused and number in workload.quantised):
        return None
    return Adaptation(splits + found.rewrites, found.workload, found.number)

"""Why an intrinsic does not fit, in four lines."""

import math
from typing import Literal, Protocol

from search_space.errors import ScheduleError
from search_space.ir.dtypes import DType
from search_space.ir.expr import Call, Tensor, loads, variables
from search_space.ir.printing import show
from search_space.ir.workload import Statement


class Named(Protocol):
    """Anything with a name, such as an intrinsic."""

    @property
    def name(self) -> str: ...


class Mismatch(ScheduleError):
    """The error that an intrinsic does not fit: what was wanted, what was found, and a fix.

    `restage` is the operand, or `OUTPUT`, that a stage in memory would make fit.
    `kind` marks the refusals that decide which of several is worth showing.
    """

    def __init__(
        self,
        intrinsic: Named,
        subject: str,
        wanted: str,
        found: str,
        fix: str,
        restage: int | None = None,
        kind: Literal["window", "extents", "other"] = "other",
    ):
        lines = [f"'{intrinsic.name}' does not fit {subject}."]
        lines += [f"  wanted: {wanted}", f"  found:  {found}", f"  fix:    {fix}"]
        super().__init__(f"'{intrinsic.name}' does not fit {subject}", "\n".join(lines))
        self.restage, self.kind = restage, kind


def other_accumulator(intrinsic: Named, formal: Tensor, actual: Tensor, sums: DType) -> Mismatch:
    """The error for a pattern that sums in another type than the statement."""
    wanted = f"sums in {formal.dtype}, the type of the pattern's '{formal.name}'"
    fix = f"declare '{formal.name}' as {sums}, if the hardware accumulates so"
    if getattr(intrinsic, "built_in", False):
        fix = f"use an intrinsic that sums in {sums}"
    return Mismatch(intrinsic, f"the accumulator '{actual.name}'", wanted, f"sums in {sums}", fix)


def addend_inside(intrinsic: Named, statement: Statement, where: str) -> Mismatch | None:
    """The error for a bias inside the sum, if there is one. `where` is "workload" or "pattern"."""
    total, term = statement.reduction, statement.term
    if not (total and total.op == "sum" and isinstance(term, Call) and term.op == "+"):
        return None
    times = math.prod(axis.extent for axis in total.axes)
    for rest, bias in (term.args, term.args[::-1]):
        if loads(bias) and variables(bias).isdisjoint(total.axes):
            subject = f"the operand '{loads(bias)[0].tensor.name}'"
            wanted = f"{show(bias)} outside the sum, added once"
            found = f"it inside the {where}'s sum, added {times} times"
            fix = f"write sum({show(rest)}) + {show(bias)}"
            return Mismatch(intrinsic, subject, wanted, found, fix)
    return None


def fused_into_integers(intrinsic: Named, statement: Statement) -> Mismatch:
    """The error for fused multiply-adds where their rounding would show in an integer."""
    subject = f"the statement for '{statement.output.name}'"
    wanted, found = "products that may be fused with their sum", "floats that feed an integer"
    return Mismatch(intrinsic, subject, wanted, found, "use one that rounds its products")

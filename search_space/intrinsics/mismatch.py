"""Why an intrinsic does not fit, in four lines."""

import math
from typing import Literal, Protocol

from search_space.errors import ScheduleError
from search_space.ir.dtypes import DType
from search_space.ir.expr import Call, Tensor, loads, variables
from search_space.ir.printing import show
from search_space.ir.workload import Statement


class Named(Protocol):
    @property
    def name(self) -> str: ...


class Mismatch(ScheduleError):
    """`restage` is the operand, or -1 for the output, that a stage in memory would make fit.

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
    return Mismatch(
        intrinsic,
        f"the accumulator '{actual.name}'",
        f"sums in {formal.dtype}, the type of the pattern's '{formal.name}'",
        f"sums in {sums}",
        f"use an intrinsic that sums in {sums}"
        if getattr(intrinsic, "built_in", False)
        else f"declare '{formal.name}' as {sums}, if the hardware accumulates so",
    )


def addend_inside(intrinsic: Named, statement: Statement, where: str) -> Mismatch | None:
    """The common slip of a bias inside the sum. `where` is "workload" or "pattern"."""
    total, term = statement.reduction, statement.term
    if not (total and total.op == "sum" and isinstance(term, Call) and term.op == "+"):
        return None
    times = math.prod(axis.extent for axis in total.axes)
    for rest, bias in (term.args, term.args[::-1]):
        if loads(bias) and variables(bias).isdisjoint(total.axes):
            return Mismatch(
                intrinsic,
                f"the operand '{loads(bias)[0].tensor.name}'",
                f"{show(bias)} outside the sum, added once",
                f"it inside the {where}'s sum, added {times} times",
                f"write sum({show(rest)}) + {show(bias)}",
            )
    return None


def fused_into_integers(intrinsic: Named, statement: Statement) -> Mismatch:
    subject = f"the statement for '{statement.output.name}'"
    wanted, found = "products that may be fused with their sum", "floats that feed an integer"
    return Mismatch(intrinsic, subject, wanted, found, "use one that rounds its products")

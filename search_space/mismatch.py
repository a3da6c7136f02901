"""Why an intrinsic does not fit, in four lines."""

from search_space.errors import ScheduleError
from search_space.intrinsic import Intrinsic


class Mismatch(ScheduleError):
    """`restage` is the operand, or -1 for the output, that a stage in memory would make fit."""

    def __init__(
        self,
        intrinsic: Intrinsic,
        subject: str,
        wanted: str,
        found: str,
        fix: str,
        restage: int | None = None,
    ):
        lines = [f"'{intrinsic.name}' does not fit {subject}."]
        lines += [f"  wanted: {wanted}", f"  found:  {found}", f"  fix:    {fix}"]
        super().__init__(f"'{intrinsic.name}' does not fit {subject}", "\n".join(lines))
        self.wanted, self.restage = wanted, restage

"""A kernel's timings, with those that other work disturbed kept apart."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from search_space.records import Outcome, Status

Timer = Callable[[int], float]
"""Gives the mean seconds of so many calls."""
Wait = Callable[[], float]
"""Gives how long a timed thread was kept waiting for a core since this was last asked."""

_WAITING_SHARE = 0.05
"""A sample is disturbed if a thread waited for more than this share of it."""
_WIDEST_SPREAD = 0.3
"""A race with a wider spread was disturbed unseen, as by another virtual machine."""
_LEAST_QUIET = 3


@dataclass
class Samples:
    """A kernel's timings, in seconds a call. `quiet_seconds` is the time that the quiet took."""

    timer: Timer
    wait: Wait
    quiet: list[float] = field(default_factory=list)
    disturbed: list[float] = field(default_factory=list)
    quiet_seconds: float = 0.0

    def take(self, calls: int) -> float:
        self.wait()
        seconds = self.timer(calls)
        if self.wait() > _WAITING_SHARE * seconds * calls:
            self.disturbed.append(seconds)
        else:
            self.quiet.append(seconds)
            self.quiet_seconds += seconds * calls
        return seconds

    def low(self) -> Outcome:
        """The lower quartile. Noise only ever adds time, so a low sample ranks kernels best."""
        times, disturbed = self._usable()
        return Outcome(Status.OK, sorted(times)[(len(times) - 1) // 4], disturbed=disturbed)

    def median(self) -> Outcome:
        """The median and the spread, which need two samples."""
        times, disturbed = self._usable()
        low, middle, high = statistics.quantiles(times, method="inclusive")
        spread = (high - low) / middle
        disturbed = disturbed or spread > _WIDEST_SPREAD
        return Outcome(Status.OK, middle, spread=spread, disturbed=disturbed)

    def _usable(self) -> tuple[list[float], bool]:
        """The samples to go by, and whether disturbed ones are among them."""
        if len(self.quiet) >= min(_LEAST_QUIET, len(self.disturbed) + 1):
            return self.quiet, False
        return self.quiet + self.disturbed, True

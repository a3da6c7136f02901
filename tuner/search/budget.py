"""When a search ends."""

import math
import time
from dataclasses import dataclass, field

EXHAUSTED = "the template has no more valid schedules"
FINALISTS = 8
DEFAULT_SECONDS = 26.5
"""Without a budget, with room to start and to finish within 30 s."""
_LEAST_TRIALS = 80
_PATIENCE = 50
_RACE_RUNS = 7
"""The least that a finalist is run."""
_GAIN = 0.015
_HOPELESS_TRIALS = 32
"""A search gives up if this many trials have all failed and its time is over."""


@dataclass
class Budget:
    """Counts one workload's trials and time. With both limits, the first reached ends it."""

    seconds: float | None
    trials: int | None
    spent_before: float = 0.0
    done: int = 0
    failed: int = 0
    best: float | None = None
    check_seconds: float = 0.0
    started: float = field(default_factory=time.monotonic)
    _last_gain: tuple[int, float] = (0, math.inf)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def time_limit(self) -> float:
        default = max(DEFAULT_SECONDS - self.spent_before, 1e-3)
        return self.seconds or (default if self.trials is None else math.inf)

    @property
    def race_seconds(self) -> float:
        return min(0.8, 0.05 * min(self.time_limit, max(2, self.elapsed)))

    @property
    def seconds_left(self) -> float:
        """The time left for trials, with the final race and the winner's check set aside."""
        race = max(self.race_seconds, _RACE_RUNS * min(self.done, FINALISTS) * (self.best or 0))
        return self.time_limit - self.elapsed - race - self.check_seconds

    @property
    def trials_left(self) -> float:
        return math.inf if self.trials is None else self.trials - self.done

    @property
    def share_used(self) -> float:
        return min(1, max(self.elapsed / self.time_limit, self.done / (self.trials or math.inf)))

    def record(self, seconds: float | None) -> None:
        self.done += 1
        if seconds is None:
            self.failed += 1
        elif seconds and seconds < (self.best or math.inf):
            self.best = seconds
            if seconds < self._last_gain[1] * (1 - _GAIN):
                self._last_gain = self.done, seconds

    def reason_to_stop(self) -> str | None:
        if self.trials_left <= 0:
            return "the trials were used up"
        if self.seconds_left <= 0 and (self.done > self.failed or self.done >= _HOPELESS_TRIALS):
            return "the time was used up"
        settled = self.done >= max(_LEAST_TRIALS, self._last_gain[0] + _PATIENCE)
        return "gains stopped" if settled and not (self.seconds or self.trials) else None

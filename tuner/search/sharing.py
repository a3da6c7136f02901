"""One budget of time for several workloads: each turn goes where it should save the most."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from search_space.workload import Workload
from tuner.search.budget import Budget

_OPENING_SHARE = 0.4
"""Of the time, what is spent on giving every workload a first kernel."""
_SHORTEST_TURN, _LONGEST_TURN = 1.0, 5.0
_FIRST_GAIN = 0.2
_HALF_GAIN_TRIALS = 6
"""A turn is expected to gain `_FIRST_GAIN` after no trials, and half of that after this many."""


@dataclass(eq=False)
class Account:
    """What a job has spent on a workload, which it was given `copies` times.

    `gain` is the share of its time that its last turn saved.
    """

    workload: Workload
    copies: int = 1
    trials: int = 0
    failed: int = 0
    seconds: float = 0.0
    best: float | None = None
    gain: float = 0.0
    settled: bool = False

    def charge(self, budget: Budget, best: float | None, exhausted: bool) -> None:
        self.trials += budget.done
        self.failed += budget.failed
        self.seconds += budget.elapsed
        self.gain = max(0, 1 - best / self.best) if best and self.best else 0
        self.best, self.settled = best or self.best, exhausted or not best

    @property
    def expected_saving(self) -> float:
        """Seconds off the kernel's time, for each second of further search."""
        share = _FIRST_GAIN / (1 + self.trials / _HALF_GAIN_TRIALS) ** 2 + self.gain / 2
        saving = self.copies * (self.best or 0) * share
        return saving * math.sqrt((self.trials + 1) / self.seconds)


@dataclass
class SharedBudget:
    """`seconds` and `trials` are limits for each workload; `total` is for all."""

    accounts: list[Account]
    total: float
    seconds: float | None
    trials: int | None
    started: float = field(default_factory=time.monotonic)

    @property
    def left(self) -> float:
        return self.total - (time.monotonic() - self.started)

    def turns(self) -> Iterator[tuple[Account, Budget]]:
        """Charge each account before asking for the next."""
        for done, account in enumerate(self.accounts):
            later = (1 - _OPENING_SHARE) * self.total * (len(self.accounts) > 1)
            yield account, self._budget(account, (self.left - later) / (len(self.accounts) - done))
        while self.left > _SHORTEST_TURN and (live := list(filter(self._is_live, self.accounts))):
            account = max(live, key=lambda each: each.expected_saving)
            fair = min(max(2 * _SHORTEST_TURN, self.total / len(self.accounts) / 2), _LONGEST_TURN)
            is_last = len(live) == 1 or self.left < fair + _SHORTEST_TURN
            yield account, self._budget(account, self.left if is_last else fair)

    def _is_live(self, account: Account) -> bool:
        has_time = (self.seconds or math.inf) - account.seconds > _SHORTEST_TURN
        return not account.settled and has_time and account.trials < (self.trials or math.inf)

    def _budget(self, account: Account, seconds: float) -> Budget:
        seconds = min(seconds, (self.seconds or math.inf) - account.seconds)
        return Budget(max(seconds, 1e-3), self.trials and self.trials - account.trials)

"""One budget of time for several workloads: each turn goes where it should save the most."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from database import Part
from search_space.ir.workload import Workload
from tuner.search.budget import EXHAUSTED, Budget

_OPENING_SHARE = 0.4
"""Of the time, what is spent on giving every workload a first kernel."""
_SHORTEST_TURN, _TYPICAL_TURN, _LONGEST_TURN = 1.0, 3.5, 5.0
"""Up to a second of each goes on the reference, the final race and the full check."""
_FIRST_GAIN = 0.2
_FADING_TRIALS = 6
"""A turn is expected to gain `_FIRST_GAIN` after no trials, and a quarter of it after these."""


@dataclass(eq=False)
class Account:
    """What a job has spent on a workload, its `part`, which it was given `copies` times.

    `gain` is the share of its time that its last turn saved. `disturbed` counts this driver's
    disturbed trials.
    """

    workload: Workload
    part: Part
    copies: int = 1
    best: float | None = None
    gain: float = 0.0
    settled: bool = False
    disturbed: int = 0

    def budget(self, seconds: float | None, trials: int | None, most: float = math.inf) -> Budget:
        """What is left of these limits, and at `most` so many seconds."""
        left = min(most, (seconds or math.inf) - self.part.seconds)
        trials = trials and trials - self.part.trials
        return Budget(max(left, 1e-3) if left < math.inf else None, trials, self.part.seconds)

    def charge(self, part: Part, best: float | None) -> None:
        self.gain = max(0, 1 - best / self.best) if best and self.best else 0
        self.part, self.best = part, best or self.best
        self.settled = part.stopped == EXHAUSTED or not best

    @property
    def expected_saving(self) -> float:
        """Seconds off the kernel's time, for each second of further search."""
        share = _FIRST_GAIN / (1 + self.part.trials / _FADING_TRIALS) ** 2 + self.gain / 2
        saving = self.copies * (self.best or 0) * share
        return saving * math.sqrt((self.part.trials + 1) / self.part.seconds)


@dataclass
class SharedBudget:
    """Shares `total` seconds among workloads, each within its own `seconds` and `trials`."""

    accounts: list[Account]
    total: float
    seconds: float | None
    trials: int | None
    started: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self.started -= sum(account.part.seconds for account in self.accounts)

    @property
    def left(self) -> float:
        return self.total - (time.monotonic() - self.started)

    def turns(self) -> Iterator[tuple[Account, Budget]]:
        """Yields whose turn it is, and its budget. Charge each before asking for the next."""
        unopened = [account for account in self.accounts if not account.part.stopped]
        for done, account in enumerate(unopened):
            later = (1 - _OPENING_SHARE) * self.total if len(self.accounts) > 1 else 0
            share = (self.left - later) / (len(unopened) - done)
            yield account, account.budget(self.seconds, self.trials, share)
        while self.left > _SHORTEST_TURN and (live := list(filter(self._is_live, self.accounts))):
            account = max(live, key=lambda each: each.expected_saving)
            fair = min(max(_TYPICAL_TURN, self.total / len(self.accounts) / 2), _LONGEST_TURN)
            is_last = len(live) == 1 or self.left < fair + _SHORTEST_TURN
            yield account, account.budget(self.seconds, self.trials, self.left if is_last else fair)

    def _is_live(self, account: Account) -> bool:
        left = account.budget(self.seconds, self.trials, self.total)
        return not account.settled and left.time_limit > _SHORTEST_TURN and left.trials_left > 0

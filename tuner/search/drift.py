"""A machine's speed drifts by more than good kernels differ, so a search allows for that."""

from dataclasses import dataclass

from runners.worker import Build, Worker

_DISTURBED = 1.25
_TRIES = 4
_OUTDATED = 0.85
"""A kernel that takes this share of the anchor's time becomes the anchor."""


@dataclass
class Drift:
    """Times one kernel, the `anchor`, before each batch. It took `seconds` at the usual speed."""

    worker: Worker
    anchor: Build | None = None
    seconds: float = 0.0
    slowdown: float = 1.0

    def check(self) -> None:
        """After builds, two threads may share a core for a moment. This waits that out."""
        if not self.anchor:
            return
        for _ in range(_TRIES):
            now = self.worker.measure(self.anchor, self.seconds).seconds or self.seconds
            self.slowdown = now / self.seconds
            if self.slowdown < _DISTURBED:
                break

    def usual(self, build: Build, seconds: float) -> float:
        """What a kernel that just took `seconds` would take at the usual speed."""
        seconds /= self.slowdown
        if not self.anchor or seconds < _OUTDATED * self.seconds:
            self.anchor, self.seconds = build, seconds
        return seconds

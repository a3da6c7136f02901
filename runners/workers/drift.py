"""Corrects timings for drift in a machine's speed, which is more than good kernels differ by."""

from dataclasses import dataclass

from runners.backends import Harness

_SLOWED = 1.25
_TRIES = 4
_OUTDATED = 0.85
"""A kernel that takes this share of the anchor's time becomes the anchor."""


@dataclass
class Drift:
    """Tracks the `slowdown` by timing an `anchor` kernel, that normally takes `seconds`."""

    harness: Harness
    anchor: object = None
    seconds: float = 0.0
    slowdown: float = 1.0

    def check(self) -> None:
        """Measures the slowdown before a batch, waiting out the slow moment after builds."""
        for _ in range(_TRIES):
            self.slowdown = self._measure()
            if self.slowdown < _SLOWED:
                break

    def corrected(self, build: object, seconds: float, to_beat: float) -> float:
        """What a kernel that just took `seconds` would take at the normal speed."""
        if seconds / self.slowdown < to_beat < seconds:
            # It ranks well only if the machine is still slow, so that must be shown again.
            self.slowdown = min(self.slowdown, self._measure())
        corrected = seconds / self.slowdown
        if not self.anchor or max(corrected, seconds) < _OUTDATED * self.seconds:
            self.anchor, self.seconds = build, corrected
        return corrected

    def _measure(self) -> float:
        """A disturbed timing says nothing of how fast the machine is between disturbances."""
        now = self.harness.measure(self.anchor, self.seconds) if self.anchor else None
        return now.seconds / self.seconds if now and now.seconds and not now.disturbed else 1.0

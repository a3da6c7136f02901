"""The draft that users hold: the search space's steps, and the code that a backend makes of it."""

from runners.backends import backend_of
from search_space.drafts import draft


class Draft(draft.Draft):
    """A workload, a target and a schedule. Each step returns a new draft; printing one shows loops.

    Loops go by their printed names. Steps apply to the last statement, or the one chosen by `on`.
    """

    def source(self) -> str:
        """The code, as `tuner show --as source` prints it. It needs no compiler and no device."""
        return backend_of(self.target).readable(self.workload, self.schedule, self.target)

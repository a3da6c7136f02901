"""Keeps each of a job's workers on a round of its own, so that none waits for another."""

from collections.abc import Callable, Generator

from runners.workers.fleet import Call, WorkerHandle, WorkerLost
from tuner.tuning.workers import JobWorkers

Round = Generator[Call, None, None]
"""It yields each call that it cannot go on without."""

_POLL_SECONDS = 0.25


def dispatch(
    workers: JobWorkers,
    wanted: Callable[[], bool],
    start: Callable[[WorkerHandle], Round],
    look_ahead: Callable[[], bool],
) -> None:
    """Starts rounds while they are `wanted`, and returns when the last has ended.

    While none can go on, `look_ahead` may do a little work, and says whether it did.
    """
    rounds: dict[WorkerHandle, tuple[Round, Call | None]] = {}
    try:
        while rounds or wanted():
            for link in workers.members(required=not rounds):
                if link not in rounds and wanted():
                    rounds[link] = start(link), None
            ready = [link for link, (_, call) in rounds.items() if not call or call.done]
            for link in ready:
                steps, _ = rounds.pop(link)
                try:
                    if call := next(steps, None):
                        rounds[link] = steps, call
                except WorkerLost as lost:
                    workers.dismiss(link, lost)
            workers.fleet.wait(0 if ready or look_ahead() else _POLL_SECONDS)
    finally:
        for steps, _ in rounds.values():
            steps.close()

"""The end of a search: the fastest trials and the stored best race, and the winner is vetted."""

from collections.abc import Callable

from database import Best, Store, Task, TrialRecord
from runners.worker import Build, Worker
from search_space.records import Outcome, Status

FINALISTS = 6


def hold_finals(
    store: Store,
    task: Task,
    worker: Worker,
    build_of: Callable[[TrialRecord], Build | None],
    seconds: float,
    on_failure: Callable[[TrialRecord, Outcome], None],
) -> Best | None:
    """Stores and returns the best. `build_of` gives None for a schedule that no longer lowers."""
    passed_over: set[int] = set()
    while True:
        reigning = store.best(task)
        records = [
            *([reigning.record] if reigning else []),
            *store.fastest(task, FINALISTS + len(passed_over)),
        ]
        entrants = {record.id: record for record in records if record.id not in passed_over}
        if not entrants:
            return None
        builds = {n: build for n, record in entrants.items() if (build := build_of(record))}
        builds = {n: build for n, build in builds.items() if not build.error.result()}
        passed_over |= entrants.keys()
        outcomes = worker.race(list(builds.values()), seconds) if builds else []
        ranking = sorted(zip(builds, outcomes, strict=True), key=lambda pair: pair[1].seconds or 0)
        for number, timing in ranking:
            verdict = worker.vet(builds[number]) if timing.status is Status.OK else timing
            if verdict.status is not Status.OK or timing.seconds is None:
                store.disqualify(entrants[number], verdict)
                on_failure(entrants[number], verdict)
                continue
            best = Best(entrants[number], timing.seconds, timing.spread)
            store.set_best(best)
            worker.keep(builds[number])
            return best

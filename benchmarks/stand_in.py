"""A stand-in for a worker on a machine of its own. It builds nothing, and its times are made up."""

import hashlib
import random
import time
from dataclasses import replace

from runners.workers.worker import Measurement, Worker
from search_space.records import Outcome, Status


class SleepingWorker(Worker):
    """A worker for which each trial is a sleep of one second."""

    def describe(self):
        return replace(super().describe(), compiler="sleeping stand-in", needs_quiet=False)

    def _nothing(self, *_):
        pass

    prepare = open = begin_turn = end_turn = _nothing

    def build(self, schedule):
        return hashlib.sha256(schedule.to_json().encode()).hexdigest()

    def measure(self, schedule, best):
        if time.monotonic() > self._deadline:
            return None
        time.sleep(1)
        seconds = random.uniform(1e-3, 2e-3)
        return Measurement(Outcome(Status.OK, seconds), seconds, 0.0)

    def wait_for_builds(self, seconds):
        self._deadline = time.monotonic() + seconds

    def race(self, schedules, seconds):
        return dict.fromkeys(schedules, Outcome(Status.OK, 1e-3, spread=0.0))

    def full_check(self, schedule):
        return Outcome(Status.OK)

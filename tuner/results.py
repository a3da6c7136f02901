"""The answer to `tune` and `best`."""

from dataclasses import dataclass, fields
from typing import Any

from database import Best
from search_space.records import Setting
from search_space.schedule import Schedule
from search_space.workload import Workload


@dataclass(frozen=True)
class Result:
    """The best schedule of one workload.

    `latency_us` is the median of the final race, and `spread` its interquartile range as a share of
    that. `spread` is None if the job was cut short before its race. `job` is the job that answered:
    the one just run, or for a query, the one that found the schedule.
    """

    workload: str
    target: str
    threads: int
    hardware: str
    job: int
    intrinsic: str | None
    latency_us: float
    gflops: float
    spread: float | None
    schedule: Schedule

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {"schedule": self.schedule.to_dict()}


@dataclass(frozen=True)
class TuneResult(Result):
    """Also what the search took. `rejected` counts, by reason, points that were never built.

    `found_by` is an earlier job if its schedule is still the best.
    """

    trials: int
    failed: int
    seconds: float
    found_by: int
    stopped: str
    rejected: dict[str, int]


def result_of(workload: Workload, setting: Setting, best: Best) -> Result:
    schedule = best.record.trial.schedule
    return Result(
        workload=workload.name,
        target=setting.target,
        threads=setting.threads,
        hardware=setting.hardware.name,
        job=best.record.job,
        intrinsic=schedule.intrinsic,
        latency_us=best.seconds * 1e6,
        gflops=workload.operations / best.seconds / 1e9,
        spread=best.spread,
        schedule=schedule,
    )

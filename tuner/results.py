"""The answer to `tune` and `best`."""

from dataclasses import dataclass, fields
from typing import Any

from database import Best
from runners.backends import backend_of
from search_space.ir.workload import Workload
from search_space.records import Setting
from search_space.schedule.schedule import Schedule

_CYCLE_FIELDS = ("cycles", "utilisation", "profile", "design", "stock_cycles")
DISTURBED = "other work had the cores, so it may be far too long. Tune again when they are free."


@dataclass(frozen=True)
class Result:
    """The best schedule of one workload.

    `latency_us` is the median of the final race, and `spread` its interquartile range as a share of
    that. `spread` is None if the time is a trial's, as when the job was cut short before its race.
    It is `disturbed` if no timing could be had while other work left the cores alone. `job` is the
    job that answered: the one just run, or for a query, the one that found the schedule.

    A `predicted` schedule was never timed: its figures are the cost model's, it has no `job`, and
    `nearest` names the most similar tuned workload, if there is one.

    A simulator's result has `cycles`, and times at the design's clock. Unless it is predicted,
    it has the array's `utilisation`, and a `profile` of the simulator's counts. `design` has the
    keys in which the array differs from Gemmini.

    A model's result is that of all the `layers` that are alike.
    """

    workload: str
    target: str
    threads: int
    hardware: str
    job: int | None
    intrinsic: str | None
    latency_us: float
    gflops: float
    spread: float | None
    disturbed: bool
    predicted: bool
    nearest: str | None
    schedule: Schedule
    cycles: int | None
    utilisation: float | None
    profile: dict[str, int] | None
    design: str | None
    layers: tuple[str, ...]

    @property
    def count(self) -> int:
        return len(self.layers) or 1

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        if self.cycles is None:
            values = {name: value for name, value in values.items() if name not in _CYCLE_FIELDS}
        del values["layers"]
        values |= {"count": self.count, "layers": self.layers} if self.layers else {}
        return values | {"schedule": self.schedule.to_dict()}


@dataclass(frozen=True)
class TuneResult(Result):
    """A `Result` with what its search took. `rejected` counts unbuilt candidates by reason.

    `found_by` is an earlier job if its schedule is still the best. On a simulator, `stock_cycles`
    are those of the stock tiler, once that has been tried.
    """

    trials: int
    failed: int
    disturbed_trials: int
    seconds: float
    found_by: int
    stopped: str
    rejected: dict[str, int]
    stock_cycles: int | None


def result_for(
    workload: Workload,
    setting: Setting,
    schedule: Schedule,
    seconds: float,
    spread: float | None,
    job: int | None,
    nearest: str | None = None,
    profile: dict[str, int] | None = None,
    disturbed: bool = False,
) -> Result:
    """The result for a schedule and its time. Without a `job`, it is a prediction."""
    backend = backend_of(setting.hardware)
    cycles, utilisation = backend.cycles(setting.hardware, seconds, profile)
    return Result(
        workload=workload.name,
        target=setting.target,
        threads=setting.threads,
        hardware=setting.hardware.name,
        job=job,
        intrinsic=schedule.intrinsic,
        latency_us=seconds * 1e6,
        gflops=workload.operations / seconds / 1e9,
        spread=spread,
        disturbed=disturbed,
        predicted=job is None,
        nearest=nearest,
        schedule=schedule,
        cycles=cycles,
        utilisation=utilisation,
        profile=profile,
        design=backend.design(setting.hardware) if cycles else None,
        layers=workload.layers,
    )


def result_of(workload: Workload, setting: Setting, best: Best) -> Result:
    job, trial = best.record.job, best.record.trial
    figures = trial.schedule, best.seconds, best.spread, job
    profile = trial.outcome.details
    return result_for(workload, setting, *figures, profile=profile, disturbed=best.disturbed)

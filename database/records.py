"""The records that queries return. Rows never leave this package."""

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from search_space.records import Setting, Trial


def now() -> datetime:
    """The time as it is stored: in UTC, with no zone."""
    return datetime.now(UTC).replace(tzinfo=None)


class JobState(StrEnum):
    """Where a job is in its life."""

    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class JobRecord:
    """A stored job. `driver` is the last process to run it, and `lease_left` is in seconds."""

    id: int
    state: JobState
    workloads: list[str]
    options: dict[str, Any]
    driver: str
    started: datetime
    ended: datetime | None
    trials: int
    failed: int
    reason: str | None
    holder: str | None
    lease_left: float
    lapses: int


@dataclass(frozen=True)
class Lease:
    """The right to write to a job. Every write extends it by `seconds`."""

    job: int
    token: str
    seconds: float


@dataclass(frozen=True)
class Part:
    """One of a job's workloads. `stopped` says why its last search ended, if that has."""

    position: int
    name: str
    text: str
    trials: int = 0
    failed: int = 0
    seconds: float = 0.0
    stopped: str | None = None


@dataclass(frozen=True)
class Task:
    """One workload in one setting. `key` is the workload's."""

    id: int
    key: str
    name: str
    text: str
    setting: Setting


@dataclass(frozen=True)
class TrialRecord:
    """A stored trial, with the ids of its job and its task."""

    id: int
    job: int
    task: int
    trial: Trial
    created: datetime


@dataclass(frozen=True)
class Sample:
    """As much of a trial as training needs. The schedule is left as JSON."""

    features: tuple[float, ...]
    id: int
    feature_version: int
    schedule: str
    toolchain: str
    seconds: float | None


@dataclass(frozen=True)
class StoredModel:
    """A cost model as JSON. It has seen the trials up to `last_trial`."""

    data: bytes | str
    last_trial: int


@dataclass(frozen=True)
class Best:
    """A trial with its latest time. `spread` is None if that is the trial's own, not a race's."""

    record: TrialRecord
    seconds: float
    spread: float | None
    disturbed: bool = False

    @staticmethod
    def unraced(record: TrialRecord) -> "Best":
        outcome = record.trial.outcome
        return Best(record, outcome.seconds or 0, None, outcome.disturbed)

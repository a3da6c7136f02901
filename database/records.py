"""What queries return. Rows never leave this package."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from search_space.records import Setting, Trial


class JobState(StrEnum):
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class JobRecord:
    """`driver` identifies the process that ran the job. Times are in UTC."""

    id: int
    state: JobState
    workloads: list[str]
    options: dict[str, Any]
    driver: str
    started: datetime
    ended: datetime | None
    trials: int
    failed: int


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
    """`data` is JSON. The model has seen the trials up to `last_trial`."""

    data: bytes
    last_trial: int


@dataclass(frozen=True)
class Best:
    """`spread` is None if the trial has not been through a final race."""

    record: TrialRecord
    seconds: float
    spread: float | None

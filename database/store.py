"""Every query and every write. Each write is committed before it returns."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from datetime import UTC, datetime
from typing import Any, Self

import msgspec
from sqlalchemy import (
    ColumnElement,
    Integer,
    LargeBinary,
    Row,
    Select,
    bindparam,
    cast,
    delete,
    func,
    insert,
    select,
    update,
)

from database.connection import Database, locate
from database.records import Best, JobRecord, JobState, Sample, StoredModel, Task, TrialRecord
from database.schema import MODELS_SINCE, hardware, jobs, models, tasks, trials, winners
from search_space.errors import ScheduleError
from search_space.records import Hardware, Outcome, Setting, Status, Trial
from search_space.schedule import Schedule
from search_space.workload import Workload

Serves = Callable[[str], bool]
"""Says whether schedules of a `Schedule.variant` count."""


def _any(variant: str) -> bool:
    return True


class Store:
    def __init__(self, location: str | os.PathLike[str] | None, *, writable: bool = False):
        self.path = locate(location)
        self._db = Database(self.path, writable=writable)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def start_job(self, workloads: list[str], options: Mapping[str, Any], driver: str) -> int:
        values = {"workloads": workloads, "options": dict(options), "driver": driver}
        statement = insert(jobs).values(**values, state=JobState.RUNNING, started=_now())
        with self._db.writing() as db:
            return int(db.execute(statement.returning(jobs.c.id)).scalar_one())

    def end_job(self, job: int, state: JobState) -> None:
        with self._db.writing() as db:
            db.execute(update(jobs).where(jobs.c.id == job).values(state=state, ended=_now()))

    def add_task(self, workload: Workload, setting: Setting) -> Task:
        """The task for a workload in a setting, made if it is new."""
        machine, spelling = setting.hardware, {"name": workload.name, "text": workload.text}
        identity = _identity(setting) | {"workload_key": workload.key}
        with self._db.writing() as db:
            if not db.scalar(select(hardware.c.name).filter_by(name=machine.name)):
                db.execute(insert(hardware).values(name=machine.name, description=asdict(machine)))
            known = update(tasks).filter_by(**identity).values(spelling).returning(tasks.c.id)
            number = db.scalar(known) or db.scalar(
                insert(tasks).values(identity | spelling).returning(tasks.c.id)
            )
        return Task(number, workload.key, workload.name, workload.text, setting)

    def add_trial(self, job: int, task: Task, trial: Trial) -> TrialRecord:
        created = _now()
        values = {
            "job": job,
            "task": task.id,
            "schedule": trial.schedule.to_json(),
            "variant": trial.schedule.variant,
            "params": trial.params,
            "features": trial.features,
            "feature_version": trial.feature_version,
            "toolchain": trial.toolchain,
            "source": trial.source,
            "created": created,
        }
        statement = insert(trials).returning(trials.c.id)
        with self._db.writing() as db:
            number = db.execute(statement, values | _outcome(trial.outcome)).scalar_one()
        return TrialRecord(number, job, task.id, trial, created.replace(tzinfo=UTC))

    def disqualify(self, record: TrialRecord, failure: Outcome) -> None:
        """Records that a trial which had passed failed a later check."""
        with self._db.writing() as db:
            db.execute(delete(winners).where(winners.c.trial == record.id))
            db.execute(update(trials).where(trials.c.id == record.id).values(_outcome(failure)))

    def set_best(self, best: Best) -> None:
        record = best.record
        key = {"task": record.task, "variant": record.trial.schedule.variant}
        values = {"trial": record.id, "seconds": best.seconds, "spread": best.spread}
        with self._db.writing() as db:
            db.execute(delete(winners).filter_by(**key))
            db.execute(insert(winners).values(key | values))

    def set_model(self, machine: Hardware, data: str, last_trial: int) -> None:
        with self._db.writing() as db:
            db.execute(delete(models).filter_by(hardware=machine.name))
            db.execute(
                insert(models).values(hardware=machine.name, data=data, last_trial=last_trial)
            )

    def model(self, machine: Hardware) -> StoredModel | None:
        if self._db.revision < MODELS_SINCE:
            return None
        # Whatever a damaged row holds comes out as bytes and a number, for the caller to judge.
        columns = cast(models.c.data, LargeBinary), cast(models.c.last_trial, Integer)
        with self._db.reading() as db:
            rows = db.execute(select(*columns).where(models.c.hardware == machine.name))
            return next((StoredModel(*row) for row in rows), None)

    def set_features(self, version: int, by_trial: Mapping[int, Sequence[float]]) -> None:
        statement = update(trials).where(trials.c.id == bindparam("trial"))
        rows = [
            {"trial": n, "features": f, "feature_version": version} for n, f in by_trial.items()
        ]
        with self._db.writing() as db:
            db.execute(statement, rows)

    def hardware(self) -> list[Hardware]:
        with self._db.reading() as db:
            found = db.scalars(select(hardware.c.description).order_by(hardware.c.name))
            return [msgspec.convert(description, Hardware) for description in found]

    def tasks(
        self, *, workload: Workload | None = None, machine: Hardware | None = None
    ) -> list[Task]:
        query = select(tasks, hardware.c.description).join(hardware).order_by(tasks.c.id)
        if workload:
            query = query.where(tasks.c.workload_key == workload.key)
        if machine:
            query = query.where(tasks.c.hardware == machine.name)
        with self._db.reading() as db:
            return [_task(row) for row in db.execute(query)]

    def best(self, task: Task, serves: Serves = _any) -> Best | None:
        """The fastest winner of a race; or if no job got that far, the fastest trial."""
        if found := self.winners(task, serves):
            return found[0]
        for record in self.fastest(task, 1, serves):
            return Best(record, record.trial.outcome.seconds or 0, None)
        return None

    def winners(self, task: Task, serves: Serves = _any) -> list[Best]:
        """One for each variant that is served, fastest first."""
        columns = winners.c.seconds.label("median"), winners.c.spread
        query = select(trials, *columns).join(winners, winners.c.trial == trials.c.id)
        with self._db.reading() as db:
            rows = db.execute(query.where(winners.c.task == task.id).order_by(winners.c.seconds))
            served = ((_trial(row), row) for row in rows if serves(row.variant))
            return [Best(record, row.median, row.spread) for record, row in served if record]

    def fastest(self, task: Task, count: int, serves: Serves = _any) -> list[TrialRecord]:
        passed = (trials.c.task == task.id) & trials.c.seconds.is_not(None)
        with self._db.reading() as db:
            variants = list(
                filter(serves, db.scalars(select(trials.c.variant).where(passed).distinct()))
            )
        return list(self._trials(passed & trials.c.variant.in_(variants), trials.c.seconds, count))

    def newest(self, task: Task, count: int) -> list[TrialRecord]:
        """Oldest first."""
        return list(self._trials(trials.c.id.in_(_newest(task, count)), trials.c.id))

    def samples(self, task: Task, count: int) -> list[Sample]:
        """Of the newest trials."""
        columns = (trials.c[field.name] for field in fields(Sample))
        with self._db.reading() as db:
            rows = db.execute(select(*columns).where(trials.c.id.in_(_newest(task, count))))
            return [Sample(tuple(features), *rest) for features, *rest in rows]

    def settled_sources(self, task: Task, toolchain: str) -> list[str]:
        """The digests of the code that there is no point in measuring again."""
        lasting = trials.c.status.in_([status for status in Status if status.is_lasting])
        query = select(trials.c.source).where(lasting).filter_by(task=task.id, toolchain=toolchain)
        with self._db.reading() as db:
            return list(db.scalars(query))

    def trial_counts(self, machine: Hardware) -> dict[int, int]:
        """By task, the most recently tuned first."""
        query = select(trials.c.task, func.count()).where(_on(machine)).group_by(trials.c.task)
        with self._db.reading() as db:
            rows = db.execute(query.order_by(func.max(trials.c.id).desc()))
            return {task: count for task, count in rows}  # noqa: C416 (they are not pairs)

    def trials_after(self, machine: Hardware, trial: int) -> tuple[int, int]:
        """How many the hardware has after this one, and the last one's number."""
        query = select(func.count(), func.max(trials.c.id)).where(_on(machine), trials.c.id > trial)
        with self._db.reading() as db:
            count, last = db.execute(query).one()
        return count, last or trial

    def trials_of_job(self, job: int) -> Iterator[TrialRecord]:
        return self._trials(trials.c.job == job, trials.c.id)

    def jobs(self, only: int | None = None) -> list[JobRecord]:
        counts = func.count(trials.c.id).label("total"), func.count(trials.c.seconds).label("timed")
        query = select(jobs, *counts).outerjoin(trials).group_by(jobs.c.id).order_by(jobs.c.id)
        with self._db.reading() as db:
            rows = db.execute(query if only is None else query.where(jobs.c.id == only))
            return [_job(row) for row in rows]

    def _trials(
        self, where: ColumnElement[bool], order: ColumnElement[Any], count: int | None = None
    ) -> Iterator[TrialRecord]:
        with self._db.reading() as db:
            rows = db.execute(select(trials).where(where).order_by(order).limit(count))
            yield from filter(None, map(_trial, rows))


def _on(machine: Hardware) -> ColumnElement[bool]:
    return trials.c.task.in_(select(tasks.c.id).filter_by(hardware=machine.name))


def _newest(task: Task, count: int) -> Select[Any]:
    """Their numbers come from an index alone, so that only the rows wanted are read."""
    return select(trials.c.id).filter_by(task=task.id).order_by(trials.c.id.desc()).limit(count)


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def _identity(setting: Setting) -> dict[str, object]:
    return {"hardware": setting.hardware.name, "target": setting.target, "threads": setting.threads}


def _outcome(outcome: Outcome) -> dict[str, object]:
    return {"status": outcome.status, "reason": outcome.reason, "seconds": outcome.seconds}


def _task(row: Row[Any]) -> Task:
    setting = Setting(msgspec.convert(row.description, Hardware), row.target, row.threads)
    return Task(row.id, row.workload_key, row.name, row.text, setting)


def _trial(row: Row[Any]) -> TrialRecord | None:
    """None if only a later release can read its schedule."""
    try:
        schedule = Schedule.from_json(row.schedule)
    except ScheduleError:
        return None
    trial = Trial(
        schedule=schedule,
        outcome=Outcome(Status(row.status), row.seconds, row.reason),
        params=row.params,
        features=tuple(row.features),
        feature_version=row.feature_version,
        toolchain=row.toolchain,
        source=row.source,
    )
    return TrialRecord(row.id, row.job, row.task, trial, row.created.replace(tzinfo=UTC))


def _job(row: Row[Any]) -> JobRecord:
    return JobRecord(
        id=row.id,
        state=JobState(row.state),
        workloads=row.workloads,
        options=row.options,
        driver=row.driver,
        started=row.started.replace(tzinfo=UTC),
        ended=row.ended and row.ended.replace(tzinfo=UTC),
        trials=row.total,
        failed=row.total - row.timed,
    )

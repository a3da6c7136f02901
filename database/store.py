"""Tasks, trials, winners and models. Each write is committed before it returns."""

import heapq
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from datetime import UTC, datetime
from typing import Any, Self

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Integer,
    LargeBinary,
    Row,
    Select,
    Text,
    bindparam,
    cast,
    delete,
    func,
    insert,
    select,
    update,
)

from database.engine.connection import Database, reads, writes
from database.engine.dialects import inserting, upserting
from database.engine.interrupts import DeferredInterrupts
from database.engine.location import Location, locate
from database.queue import Queue, advance, extend
from database.records import (
    Best,
    JobState,
    Lease,
    Part,
    Sample,
    StoredModel,
    Task,
    TrialRecord,
    now,
)
from database.schema import DISTURBED, TRIAL_IDENTITY, hardware, models, tasks, trials, winners
from database.versions import open_for_reading, open_for_writing
from search_space.errors import ScheduleError
from search_space.ir.workload import Workload
from search_space.records import Hardware, Outcome, Setting, Status, Trial
from search_space.schedule.schedule import Schedule

Serves = Callable[[str], bool]
"""Says whether schedules of a `Schedule.variant` count."""

TASK_IDENTITY = ("workload_key", "hardware", "target", "threads")

_PAGE = 1000
_FIND_TRIAL = select(trials.c.id).where(*(trials.c[n] == bindparam(n) for n in TRIAL_IDENTITY))
_ADD_TRIAL = insert(trials)
IS_DISTURBED = trials.c.seconds.is_not(None) & trials.c.reason.is_not(None)


def _any(variant: str) -> bool:
    return True


class Store:
    """An open database. `name` shows no password, and `found_revision` is None if it was new."""

    def __init__(self, location: Location, *, writable: bool = False, upgrade: bool = False):
        self.database = database = Database(locate(location))
        self.name, self.queue, self.found_revision = database.name, Queue(database), None
        try:
            if writable or upgrade:
                self.found_revision = open_for_writing(database, upgrade_server=upgrade)
            else:
                open_for_reading(database)
        except BaseException:
            database.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with DeferredInterrupts():
            if isinstance(error, KeyboardInterrupt | SystemExit):
                self.queue.abandon_all()
            self.database.close()

    @writes
    def add_hardware(self, db: Connection, machine: Hardware) -> None:
        add_hardware(db, machine)

    @writes
    def add_task(self, db: Connection, workload: Workload, setting: Setting) -> Task:
        """The task for a workload in a setting, made if it is new."""
        add_hardware(db, setting.hardware)
        values = task_values(workload, setting)
        db.execute(upserting(db, tasks, TASK_IDENTITY, **values))
        return Task(task_number(db, values), workload.key, workload.name, workload.text, setting)

    def add_trial(
        self, lease: Lease, part: Part, task: Task, trial: Trial
    ) -> tuple[TrialRecord, JobState]:
        """Stores a trial that `part` has counted already. The job's state says whether to go on."""
        created = now()
        number, state = self._add_trial(lease, part, task, trial, created)
        return TrialRecord(number, lease.job, task.id, trial, created.replace(tzinfo=UTC)), state

    @writes
    def _add_trial(
        self, db: Connection, lease: Lease, part: Part, task: Task, trial: Trial, created: datetime
    ) -> tuple[int, JobState]:
        state = advance(db, lease, part)
        identity = {"task": task.id, "created": created, "source": trial.source}
        values = {
            "job": lease.job,
            "schedule": trial.schedule.to_json(),
            "variant": trial.schedule.variant,
            "params": trial.params,
            "features": trial.features,
            "feature_version": trial.feature_version,
            "toolchain": trial.toolchain,
        }
        values |= identity | _outcome(trial.outcome)
        if (number := find_trial(db, identity)) is None:
            key = db.execute(_ADD_TRIAL, values).inserted_primary_key
            assert key
            number = int(key.id)
        return number, state

    @writes
    def disqualify(
        self, db: Connection, lease: Lease, record: TrialRecord, failure: Outcome
    ) -> None:
        """Records that a trial which had passed failed a later check."""
        extend(db, lease)
        db.execute(delete(winners).filter_by(task=record.task, trial=record.id))
        db.execute(update(trials).where(trials.c.id == record.id).values(_outcome(failure)))

    @writes
    def set_best(self, db: Connection, lease: Lease, best: Best) -> None:
        """Stores a race's winner. An undisturbed time also replaces its trial's disturbed one."""
        extend(db, lease)
        if not best.disturbed:
            disturbed = update(trials).where(trials.c.id == best.record.id, IS_DISTURBED)
            db.execute(disturbed.values(seconds=best.seconds, reason=None))
        spread = math.inf if best.spread is None else best.spread
        key = {"task": best.record.task, "variant": best.record.trial.schedule.variant}
        values = {"trial": best.record.id, "seconds": best.seconds, "spread": spread}
        db.execute(upserting(db, winners, key, **key, **values))

    @writes
    def set_model(self, db: Connection, machine: Hardware, data: str, last_trial: int) -> None:
        values = {"hardware": machine.name, "data": data, "last_trial": last_trial}
        db.execute(upserting(db, models, ["hardware"], **values))

    @reads
    def model(self, db: Connection, machine: Hardware) -> StoredModel | None:
        # Whatever a damaged row of SQLite's holds comes out, for the caller to judge.
        data = cast(models.c.data, Text().with_variant(LargeBinary, "sqlite"))
        query = select(data, cast(models.c.last_trial, Integer))
        rows = db.execute(query.where(models.c.hardware == machine.name)).all()
        return StoredModel(*rows[0]) if rows else None

    @writes
    def set_features(
        self, db: Connection, version: int, by_trial: Mapping[int, Sequence[float]]
    ) -> None:
        rows = [
            {"trial": number, "features": features, "feature_version": version}
            for number, features in sorted(by_trial.items())
        ]
        db.execute(update(trials).where(trials.c.id == bindparam("trial")), rows)

    @reads
    def hardware(self, db: Connection) -> list[Hardware]:
        found = db.scalars(select(hardware.c.description).order_by(hardware.c.name))
        return [msgspec.convert(description, Hardware) for description in found]

    @reads
    def tasks(
        self, db: Connection, *, workload: Workload | None = None, machine: Hardware | None = None
    ) -> list[Task]:
        query = select(tasks, hardware.c.description).join(hardware).order_by(tasks.c.id)
        if workload:
            query = query.where(tasks.c.workload_key == workload.key)
        if machine:
            query = query.where(tasks.c.hardware == machine.name)
        return [_task(row) for row in db.execute(query)]

    def best(self, task: Task, serves: Serves = _any) -> Best | None:
        """The fastest winner of a race; or if no job got that far, the fastest trial."""
        if found := self.winners(task, serves):
            return found[0]
        for record in self.fastest(task, 1, serves):
            return Best.unraced(record)
        return None

    @reads
    def winners(self, db: Connection, task: Task, serves: Serves = _any) -> list[Best]:
        """The winner of each variant that is served: fastest first, and the disturbed last."""
        columns = winners.c.seconds.label("median"), winners.c.spread
        query = select(trials, *columns).join(winners, winners.c.trial == trials.c.id)
        query = query.where(winners.c.task == task.id).order_by(IS_DISTURBED, winners.c.seconds)
        found = []
        for row in db.execute(query):
            if serves(row.variant) and (record := _trial(row)):
                spread = row.spread if math.isfinite(row.spread) else None
                found.append(Best(record, row.median, spread, record.trial.outcome.disturbed))
        return found

    @reads
    def fastest(
        self, db: Connection, task: Task, count: int, serves: Serves = _any
    ) -> list[TrialRecord]:
        """A task's fastest trials, the disturbed last. It reads a few of each variant by index."""
        passed = select(trials).where(trials.c.task == task.id, trials.c.seconds.is_not(None))
        passed = passed.order_by(trials.c.seconds).limit(count)
        variants, found = list(filter(serves, _variants(db, task))), list[Row[Any]]()
        for query in (passed.where(~IS_DISTURBED), passed.where(IS_DISTURBED)):
            if room := count - len(found):
                rows = [row for v in variants for row in db.execute(query.filter_by(variant=v))]
                found += heapq.nsmallest(room, rows, key=lambda row: (row.seconds, row.id))
        return _readable(found)

    @reads
    def timed(self, db: Connection, task: Task, toolchain: str, source: str) -> TrialRecord | None:
        """The trial of that code, if it passed."""
        query = select(trials).filter_by(task=task.id, toolchain=toolchain, source=source)
        row = db.execute(query.where(trials.c.seconds.is_not(None)).limit(1)).first()
        return _trial(row) if row else None

    @reads
    def newest(self, db: Connection, task: Task, count: int) -> list[TrialRecord]:
        """A task's latest trials, oldest first."""
        return _readable(db.execute(_newest(select(trials), task, count)).all()[::-1])

    @reads
    def samples(self, db: Connection, task: Task, count: int) -> list[Sample]:
        """Training samples from a task's newest trials that were not disturbed."""
        columns = (trials.c[field.name] for field in fields(Sample))
        rows = db.execute(_newest(select(*columns).where(~IS_DISTURBED), task, count)).all()
        return [Sample(tuple(features), *rest) for features, *rest in reversed(rows)]

    @reads
    def settled_sources(self, db: Connection, task: Task, toolchain: str, job: int) -> list[str]:
        """The digests of the code that there is no point in `job` measuring again."""
        lasting = trials.c.status.in_([status for status in Status if status.is_lasting])
        query = select(trials.c.source).where((lasting & ~IS_DISTURBED) | (trials.c.job == job))
        return list(db.scalars(query.filter_by(task=task.id, toolchain=toolchain)))

    @reads
    def trial_counts(self, db: Connection, machine: Hardware) -> dict[int, int]:
        """The number of trials of each task, the most recently tuned first."""
        query = select(trials.c.task, func.count()).where(_on(machine)).group_by(trials.c.task)
        rows = db.execute(query.order_by(func.max(trials.c.created).desc()))
        return {task: count for task, count in rows}  # noqa: C416 (they are not pairs)

    @reads
    def trials_after(self, db: Connection, machine: Hardware, trial: int) -> tuple[int, int]:
        """How many trials the hardware has after this one, and the last one's id."""
        query = select(func.count(), func.max(trials.c.id)).where(_on(machine), trials.c.id > trial)
        count, last = db.execute(query).one()
        return count, last or trial

    @reads
    def fingerprint(self, db: Connection) -> str:
        """Text that changes with the trials, the winners or the models."""
        newest = select(*trials.c["id", "created", "source"]).order_by(trials.c.id.desc()).limit(1)
        won = select(func.count(), func.sum(winners.c.trial))
        learnt = select(*models.c["hardware", "last_trial"]).order_by(models.c.hardware)
        return repr([db.execute(query).all() for query in (newest, won, learnt)])

    def trials_of_job(self, job: int) -> Iterator[TrialRecord]:
        last = 0
        while rows := self._page_of_job(job, last):
            yield from _readable(rows)
            last = rows[-1].id

    @reads
    def _page_of_job(self, db: Connection, job: int, after: int) -> Sequence[Row[Any]]:
        query = select(trials).where(trials.c.job == job, trials.c.id > after)
        return db.execute(query.order_by(trials.c.id).limit(_PAGE)).all()


def add_hardware(db: Connection, machine: Hardware) -> None:
    statement = inserting(db, hardware).values(name=machine.name, description=asdict(machine))
    db.execute(statement.on_conflict_do_nothing())


def task_values(workload: Workload, setting: Setting) -> dict[str, object]:
    identity = workload.key, setting.hardware.name, setting.target, setting.threads
    spelling = {"name": workload.name, "text": workload.text}
    return dict(zip(TASK_IDENTITY, identity, strict=True)) | spelling


def task_number(db: Connection, values: Mapping[str, object]) -> int:
    """The id of the stored task that has these `task_values`."""
    identity = {name: values[name] for name in TASK_IDENTITY}
    return int(db.execute(select(tasks.c.id).filter_by(**identity)).scalar_one())


def find_trial(db: Connection, values: Mapping[str, object]) -> int | None:
    """The id of the trial that has the identity in `values`, if it is stored."""
    number: int | None = db.scalar(_FIND_TRIAL, {name: values[name] for name in TRIAL_IDENTITY})
    return number


def _variants(db: Connection, task: Task) -> Iterator[str]:
    first = select(func.min(trials.c.variant)).where(trials.c.task == task.id)
    variant = db.scalar(first)
    while variant is not None:
        yield variant
        variant = db.scalar(first.where(trials.c.variant > variant))


def _on(machine: Hardware) -> ColumnElement[bool]:
    return trials.c.task.in_(select(tasks.c.id).filter_by(hardware=machine.name))


def _newest(query: Select[Any], task: Task, count: int) -> Select[Any]:
    return query.where(trials.c.task == task.id).order_by(trials.c.created.desc()).limit(count)


def _outcome(outcome: Outcome) -> dict[str, object]:
    return {
        "status": outcome.status,
        "reason": DISTURBED if outcome.disturbed else outcome.reason,
        "seconds": outcome.seconds,
        "details": outcome.details,
    }


def _readable(rows: Sequence[Row[Any]]) -> list[TrialRecord]:
    return [record for row in rows if (record := _trial(row))]


def _task(row: Row[Any]) -> Task:
    setting = Setting(msgspec.convert(row.description, Hardware), row.target, row.threads)
    return Task(row.id, row.workload_key, row.name, row.text, setting)


def _trial(row: Row[Any]) -> TrialRecord | None:
    """A row as a trial, or None if only a later release can read its schedule."""
    try:
        schedule = Schedule.from_json(row.schedule)
    except ScheduleError:
        return None
    status, disturbed = Status(row.status), bool(row.seconds and row.reason)
    reason = None if disturbed else row.reason
    trial = Trial(
        schedule=schedule,
        outcome=Outcome(status, row.seconds, reason, disturbed=disturbed, details=row.details),
        params=row.params,
        features=tuple(row.features),
        feature_version=row.feature_version,
        toolchain=row.toolchain,
        source=row.source,
    )
    return TrialRecord(row.id, row.job, row.task, trial, row.created.replace(tzinfo=UTC))

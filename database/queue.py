"""Jobs: the queue, and the leases by which one driver at a time may write to a job."""

import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, fields
from datetime import UTC
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, case, func, select, update

from database.engine.connection import Database, reads, writes
from database.engine.dialects import clock, inserting
from database.engine.interrupts import DeferredInterrupts
from database.records import JobRecord, JobState, Lease, Part, now
from database.schema import jobs, parts, trials
from search_space.errors import TunerError

_ABANDON_SECONDS = 1.0
_STATE = select(jobs.c.state).where(jobs.c.id == bindparam("job"))
_SAVE_PART = update(parts).where(
    parts.c.job == bindparam("of"), parts.c.position == bindparam("at")
)


class JobEnded(TunerError):
    """The job is no longer this driver's to run."""


class Queue:
    """A database's jobs. It notes each lease that it takes, so that none outlives an interrupt."""

    def __init__(self, database: Database):
        self.database = database
        self._if_abandoned: dict[str, JobState] = {}

    @writes
    def add(
        self,
        db: Connection,
        uid: str,
        workloads: Sequence[Part],
        options: Mapping[str, Any],
        held_by: tuple[str, float] | None = None,
    ) -> int:
        """Adds a job that waits for a server, or that is `held_by` a driver for so many seconds."""
        names = [part.name for part in workloads]
        values = {"uid": uid, "workloads": names, "options": dict(options), "started": now()}
        values |= {"state": JobState.QUEUED, "driver": "", "submitted": not held_by}
        if held_by:
            driver, seconds = held_by
            self._if_abandoned[uid] = JobState.INTERRUPTED
            values |= {"state": JobState.RUNNING, "driver": driver, "holder": uid}
            values |= {"expires": clock(db) + seconds}
        db.execute(inserting(db, jobs).values(values).on_conflict_do_nothing())
        number: int = db.execute(select(jobs.c.id).filter_by(uid=uid)).scalar_one()
        if rows := [asdict(part) | {"job": number} for part in workloads]:
            db.execute(inserting(db, parts).on_conflict_do_nothing(), rows)
        return number

    @writes
    def claim(
        self,
        db: Connection,
        job: JobRecord,
        lease: Lease,
        driver: str,
        options: Mapping[str, Any],
        *,
        holder_is_dead: bool = False,
    ) -> bool:
        """Takes a job, if it is still as it was seen, and nobody's lease on it runs."""
        free = (jobs.c.state == job.state) & jobs.c.holder.is_not_distinct_from(job.holder)
        lapsed = job.state is JobState.RUNNING
        if lapsed and not holder_is_dead:
            free &= jobs.c.expires < clock(db)
        taken = update(jobs).where(jobs.c.id == job.id, free | (jobs.c.holder == lease.token))
        taken = taken.values(state=JobState.RUNNING, holder=lease.token, driver=driver)
        taken = taken.values(expires=clock(db) + lease.seconds, lapses=job.lapses + int(lapsed))
        if not db.execute(taken.values(options=options, ended=None, reason=None)).rowcount:
            return False
        if not lapsed:
            state = job.state
        elif db.scalar(select(jobs.c.submitted).filter_by(id=job.id)):
            state = JobState.QUEUED
        else:
            state = JobState.INTERRUPTED
        self._if_abandoned[lease.token] = state
        return True

    @writes
    def renew(self, db: Connection, lease: Lease) -> None:
        extend(db, lease)

    @writes
    def save_part(self, db: Connection, lease: Lease, part: Part) -> JobState:
        return advance(db, lease, part)

    def release(self, lease: Lease, state: JobState, reason: str | None) -> None:
        """Ends a lease. A job that was cancelled stays so."""
        self._release(lease.token, state, reason)
        self._if_abandoned.pop(lease.token, None)

    def abandon(self, lease: Lease, state: JobState) -> None:
        """Ends a lease after an interrupt, without keeping the user waiting."""
        self._abandon(lease.token, state)

    def abandon_all(self) -> None:
        """Abandons the leases that were taken here and never ended."""
        for token, state in list(self._if_abandoned.items()):
            self._abandon(token, state)

    def _abandon(self, token: str, state: JobState) -> None:
        """Ends a lease, in the background if it must wait. If that fails, the lease lapses."""

        def release() -> None:
            with suppress(TunerError):
                self._release(token, state, None)

        with DeferredInterrupts():
            self._if_abandoned.pop(token, None)
            if sys.is_finalizing():  # No thread can start now, and the lease dies with its driver.
                return
            thread = threading.Thread(target=release, daemon=True)
            thread.start()
            thread.join(_ABANDON_SECONDS)

    @writes
    def _release(self, db: Connection, token: str, state: JobState, reason: str | None) -> None:
        final = case((jobs.c.state == JobState.CANCELLED, jobs.c.state), else_=state.value)
        ended = None if state is JobState.QUEUED else now()
        values = {"state": final, "holder": None, "ended": ended, "reason": reason}
        db.execute(update(jobs).filter_by(holder=token).values(values))

    @writes
    def cancel(self, db: Connection, job: int) -> bool:
        """Cancels a job, or gives False if it had ended. Its driver may still store one trial."""
        ongoing = jobs.c.state.not_in([JobState.DONE, JobState.FAILED])
        statement = update(jobs).where(jobs.c.id == job, ongoing)
        return bool(db.execute(statement.values(state=JobState.CANCELLED, ended=now())).rowcount)

    @reads
    def jobs(self, db: Connection, only: int | None = None) -> list[JobRecord]:
        return _jobs(db, *([] if only is None else [jobs.c.id == only]))

    @reads
    def waiting(self, db: Connection, machine: str) -> list[JobRecord]:
        """Submitted jobs that are queued, whose lease has lapsed, or that run on `machine`."""
        doubtful = (jobs.c.expires < clock(db)) | jobs.c.driver.startswith(machine)
        running = (jobs.c.state == JobState.RUNNING) & doubtful
        return _jobs(db, jobs.c.submitted, (jobs.c.state == JobState.QUEUED) | running)

    @reads
    def parts(self, db: Connection, job: int) -> list[Part]:
        query = select(*(parts.c[field.name] for field in fields(Part))).filter_by(job=job)
        return [Part(*row) for row in db.execute(query.order_by(parts.c.position))]


def extend(db: Connection, lease: Lease, **changes: object) -> JobState:
    """Extends a lease. Every write to a job starts so, which locks its row against a takeover."""
    held = update(jobs).filter_by(id=lease.job, holder=lease.token)
    statement = held.values(expires=clock(db) + lease.seconds, **changes)
    if not db.execute(statement).rowcount:
        raise JobEnded(f"Job {lease.job} has been taken over by another driver.")
    return JobState(db.execute(_STATE, {"job": lease.job}).scalar_one())


def advance(db: Connection, lease: Lease, part: Part) -> JobState:
    """Extends a lease, and saves what has been spent on one of the job's workloads."""
    state = extend(db, lease, lapses=0)
    spent = {name: getattr(part, name) for name in ("trials", "failed", "seconds", "stopped")}
    db.execute(_SAVE_PART, spent | {"of": lease.job, "at": part.position})
    return state


def _jobs(db: Connection, *conditions: ColumnElement[bool]) -> list[JobRecord]:
    counts = func.count(trials.c.id).label("total"), func.count(trials.c.seconds).label("timed")
    query = select(jobs, *counts, (jobs.c.expires - clock(db)).label("lease_left"))
    query = query.outerjoin(trials).where(*conditions).group_by(jobs.c.id).order_by(jobs.c.id)
    return [_job(row) for row in db.execute(query)]


def _job(row: Row[Any]) -> JobRecord:
    converted = {
        "state": JobState(row.state),
        "started": row.started.replace(tzinfo=UTC),
        "ended": row.ended and row.ended.replace(tzinfo=UTC),
        "trials": row.total,
        "failed": row.total - row.timed,
    }
    values = {**row._mapping, **converted}
    return JobRecord(**{field.name: values[field.name] for field in fields(JobRecord)})

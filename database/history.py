"""Many trials at once, in the few columns that a report needs."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from database.engine.connection import reads
from database.records import Task
from database.schema import trials
from database.store import IS_DISTURBED, Store
from search_space.records import Params


class Tally(NamedTuple):
    """How many of a task's trials ended in one way, and the id of the last."""

    task: int
    status: str
    reason: str | None
    trials: int
    last: int


class Timed(NamedTuple):
    """A trial that passed: its time, and what its schedule was like."""

    seconds: float
    params: Params
    features: list[float]
    feature_version: int


class History:
    """The queries that a report makes of a store."""

    def __init__(self, store: Store):
        self.database = store.database

    @reads
    def tallies(self, db: Connection, tasks: Collection[int] | None) -> list[Tally]:
        alike = trials.c["task", "status", "reason"]
        query = select(*alike, func.count(), func.max(trials.c.id)).group_by(*alike)
        query = query if tasks is None else query.where(trials.c.task.in_(tasks))
        return [Tally._make(row) for row in db.execute(query)]

    @reads
    def times(self, db: Connection, task: Task) -> list[float | None]:
        """The seconds of each of a task's trials, oldest first. A failure has None."""
        query = select(trials.c.seconds).filter_by(task=task.id).order_by(trials.c.created)
        return list(db.scalars(query))

    @reads
    def timed(self, db: Connection, task: Task, count: int) -> list[Timed]:
        """A task's newest trials that passed, and were not disturbed."""
        query = select(*trials.c[Timed._fields]).filter_by(task=task.id).where(~IS_DISTURBED)
        query = query.where(trials.c.seconds.is_not(None)).order_by(trials.c.created.desc())
        return [Timed._make(row) for row in db.execute(query.limit(count))]

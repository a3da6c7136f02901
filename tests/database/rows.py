"""Rows for the tests of the database, which all run on SQLite and on PostgreSQL."""

from functools import cache

from sqlalchemy import text

from database import Lease, Part
from database.engine.connection import Database
from database.engine.location import locate
from search_space.records import Hardware, Outcome, Setting, Status, Trial
from tests.support import AVX2_TARGET, sampled, workload

MATMUL = workload("matmul m=8 n=8 k=8")
SETTING = Setting(Hardware("amd", "25", "1", ("avx2", "fma"), (1, 2, 3)), "cpu:avx2", 2)
PART = Part(0, "größe", MATMUL.text)


@cache
def trial(seconds, reason="'); -- \\ %s"):
    outcome = Outcome(Status.OK, seconds) if seconds else Outcome(Status.CRASHED, reason=reason)
    params = {"rows": 6, "threads": True}
    schedule = sampled(MATMUL, AVX2_TARGET)
    return Trial(schedule, outcome, params, (1.5, 2.0), 1, "gcc", f"code {seconds}")


def started(store, token="first", seconds=30):
    """A held job, and a task for it."""
    job = store.queue.add(token, [PART], {"seed": 1}, ("driver", seconds))
    return Lease(job, token, seconds), store.add_task(MATMUL, SETTING)


def add(store, lease, task, *times):
    return [store.add_trial(lease, PART, task, trial(seconds))[0] for seconds in times]


def execute(db, statement):
    """Behind the store's back."""
    database = Database(locate(db))
    if database.file:
        database.file.parent.mkdir(exist_ok=True)
    with database.transaction(None) as connection:
        result = connection.execute(text(statement))
        rows = result.all() if result.returns_rows else None
    database.close()
    return rows

"""Ctrl-C, through the Python API, at any moment of a transaction or of a wait for a lock."""

import itertools
import os
import random
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import event

from database import JobState, Store
from database.engine.connection import Database
from database.engine.interrupts import DeferredInterrupts
from database.engine.location import locate
from tests.commands import wait_for
from tests.database.rows import MATMUL, PART, SETTING, execute, started, trial
from tuner.tuning.leases import HeldJob


@pytest.fixture(autouse=True)
def default_handler():
    """A shell starts background jobs with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def interrupt_after(seconds):
    threading.Timer(seconds, os.kill, [os.getpid(), signal.SIGINT]).start()


def is_locked(db):
    if db.startswith("postgres"):
        return bool(execute(db, "SELECT 1 FROM pg_locks WHERE mode = 'RowExclusiveLock'"))
    with closing(sqlite3.connect(db, timeout=0)) as connection:
        try:
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return True
    return False


@contextmanager
def locked(db):
    other = Database(locate(db))
    with other.transaction("writing") as connection:
        connection.exec_driver_sql("UPDATE jobs SET lapses = 0")
        yield


def states(db):
    return [state for (state,) in execute(db, "SELECT state FROM jobs ORDER BY id")]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize(("fatal_too", "printed"), [(True, b"inside\n"), (False, b"")])
def test_a_fatal_signal_waits_for_the_block_only_on_request(number, fatal_too, printed):
    script = f"""if True:
        import signal
        from database.engine.interrupts import DeferredInterrupts
        signal.signal({number}, signal.SIG_DFL)
        with DeferredInterrupts(fatal_too={fatal_too}):
            signal.raise_signal({number})
            print("inside", flush=True)
        print("after", flush=True)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (done.returncode, done.stdout) == (-number, printed)


@pytest.mark.parametrize("step", range(4))
def test_an_interrupt_between_changes_of_handlers_leaves_none_behind(step, monkeypatch):
    install, calls = signal.signal, itertools.count()
    before = install(signal.SIGTERM, own := lambda *_: None)

    def interrupted(number, handler):
        install(number, handler)
        if next(calls) == step:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(signal, "signal", interrupted)
        with DeferredInterrupts():
            pass
    assert install(signal.SIGTERM, before) is own


@pytest.mark.parametrize("count", [40, pytest.param(2000, marks=pytest.mark.slow)])
def test_random_interrupts_of_a_write_loop_leave_no_lock(db, count):
    rng, held = random.Random(0), 0
    with Store(db, writable=True) as store:
        lease, task = started(store)
        one = trial(1.0)
        for _ in range(count):
            try:
                interrupt_after(rng.uniform(0.001, 0.006))
                end = time.monotonic() + 10
                while time.monotonic() < end:
                    store.add_trial(lease, PART, task, one)
                pytest.fail("the interrupt was lost")
            except KeyboardInterrupt:
                # While the traceback is alive, as it is in a notebook.
                if db.startswith("postgres"):
                    wait_for(lambda: not is_locked(db))
                else:
                    held += is_locked(db)
    assert held == 0


@pytest.mark.parametrize("step", ["checkout", "begin", "after_cursor_execute", "commit", "checkin"])
@pytest.mark.parametrize("claimed", [False, True])
def test_an_interrupt_as_a_job_is_taken_does_not_leave_it_running(db, step, claimed):
    def take():
        with Store(db, writable=True) as store:
            store.queue.add("waits", [PART], {})
            [job] = store.queue.jobs()
            event.listen(
                store.database.engine,
                step,
                lambda *_: signal.raise_signal(signal.SIGINT),
                once=True,
            )
            if claimed:
                HeldJob.claim(store, job, {})
            else:
                HeldJob.start(store, [PART], {})

    with pytest.raises(KeyboardInterrupt):
        take()
    wait_for(lambda: states(db) in ([JobState.QUEUED], [JobState.QUEUED, JobState.INTERRUPTED]))
    wait_for(lambda: not is_locked(db))


def test_an_interrupt_ends_a_wait_for_anothers_lock_and_then_the_job(db):
    def write(held, task):
        with held.running():
            interrupt_after(0.2)
            held.add_trial(PART, task, trial(1.0))

    with Store(db, writable=True) as store:
        held, task = HeldJob.start(store, [PART], {}), store.add_task(MATMUL, SETTING)
        with locked(db):
            start = time.monotonic()
            with pytest.raises(KeyboardInterrupt):
                write(held, task)
            assert time.monotonic() - start < 4
        wait_for(lambda: states(db) == [JobState.INTERRUPTED])

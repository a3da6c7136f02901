from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from database import Best, JobEnded, JobState, Lease, Store
from tests.database.rows import PART, add, execute, started, trial


@pytest.fixture
def store(db):
    with Store(db, writable=True) as opened:
        yield opened


def test_one_of_many_claims_wins(store):
    number = store.queue.add("uid", [PART], {})
    assert store.queue.add("uid", [PART], {}) == number
    [job] = store.queue.waiting("here")

    def claim(n):
        return store.queue.claim(job, Lease(number, f"server {n}", 30), "there", {"pinned": n})

    with ThreadPoolExecutor(8) as threads:
        won = list(threads.map(claim, range(8)))
    assert sum(won) == 1
    assert claim(won.index(True))
    assert store.queue.waiting("here") == []
    [held] = store.queue.waiting("there")
    assert (held.options, held.state) == ({"pinned": won.index(True)}, JobState.RUNNING)
    assert 0 < held.lease_left <= 30.01


def test_a_job_is_taken_over_only_once_its_lease_lapses_and_the_old_holder_is_shut_out(db, store):
    old, task = started(store)
    [record] = add(store, old, task, 1.0)
    new = Lease(old.job, "second", 30)
    assert not store.queue.claim(*store.queue.jobs(), new, "other", {})
    execute(db, "UPDATE jobs SET expires = 0")
    [lapsed] = store.queue.jobs()
    store.queue.renew(old)
    assert not store.queue.claim(lapsed, new, "other", {})
    execute(db, "UPDATE jobs SET expires = 0")
    assert store.queue.claim(lapsed, new, "other", {})

    for write in [
        lambda: add(store, old, task, 2.0),
        lambda: store.set_best(old, Best(record, 0.5, 0.0)),
        lambda: store.disqualify(old, record, trial(None).outcome),
        lambda: store.queue.save_part(old, replace(PART, trials=9)),
        lambda: store.queue.renew(old),
    ]:
        with pytest.raises(JobEnded, match="taken over"):
            write()
    store.queue.release(old, JobState.DONE, None)
    [job] = store.queue.jobs()
    assert (job.state, job.trials, job.lapses) == (JobState.RUNNING, 1, 1)
    assert (store.best(task), store.queue.parts(job.id)) == (Best(record, 1.0, None), [PART])


def test_a_cancelled_job_keeps_the_trial_that_was_under_way_and_stays_cancelled(store):
    lease, task = started(store)
    assert store.queue.cancel(lease.job)
    assert store.add_trial(lease, PART, task, trial(1.0))[1] is JobState.CANCELLED
    store.queue.release(lease, JobState.QUEUED, None)
    assert [(job.state, job.trials) for job in store.queue.jobs()] == [(JobState.CANCELLED, 1)]

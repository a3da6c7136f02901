import sqlite3
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from sqlalchemy import event
from sqlalchemy.exc import OperationalError

import tuner
from database import Best, JobState, Store
from search_space.errors import InputError
from search_space.records import Outcome, Status
from tests.database.rows import MATMUL, PART, SETTING, add, execute, started, trial
from tests.postgres import PASSWORD


@pytest.fixture
def store(db):
    with Store(db, writable=True) as opened:
        yield opened


def test_a_trial_is_readable_by_others_as_soon_as_it_is_added(db, store):
    lease, task = started(store)
    added = add(store, lease, task, 2.0, None)
    with Store(db) as reader:
        assert list(reader.trials_of_job(lease.job)) == reader.newest(task, 9) == added
        assert [sample.seconds for sample in reader.samples(task, 9)] == [2.0, None]
        assert reader.tasks() == [task]
        assert reader.hardware() == [SETTING.hardware]
        assert reader.trial_counts(SETTING.hardware) == {task.id: 2}
        assert reader.trials_after(SETTING.hardware, added[0].id) == (1, added[1].id)
        [job] = reader.queue.jobs()
    assert (job.state, job.trials, job.failed) == (JobState.RUNNING, 2, 1)


def test_a_race_outranks_a_lucky_trial_and_a_failed_check_unseats_it(store):
    lease, task = started(store)
    steady, lucky, _ = add(store, lease, task, 2.0, 1.0, None)
    assert store.best(task) == Best(lucky, 1.0, None)
    for seconds in (9.0, 2.5):
        store.set_best(lease, Best(steady, seconds, 0.1))
    assert store.best(task) == Best(steady, 2.5, 0.1)
    for record in (steady, lucky):
        store.disqualify(lease, record, Outcome(Status.WRONG, reason="NaN\0"))
    assert store.best(task) is None


def test_each_setting_has_a_task_of_its_own(store):
    other = replace(SETTING.hardware, caches=(1, 2, 4))
    settings = [
        SETTING,
        replace(SETTING, threads=1),
        replace(SETTING, target="cpu:portable"),
        replace(SETTING, hardware=other),
    ]
    first, again = ([store.add_task(MATMUL, each).id for each in settings] for _ in range(2))
    assert first == again == [1, 2, 3, 4]


def test_a_model_and_renewed_features_replace_the_old(store):
    lease, task = started(store)
    [record] = add(store, lease, task, 1.0)
    for data in ("old", '{"größe": "\\\\"}'):
        store.set_model(SETTING.hardware, data, record.id)
    assert store.model(SETTING.hardware).data in (data, data.encode())
    store.set_features(7, {record.id: (3.0,)})
    assert [(s.feature_version, s.features) for s in store.samples(task, 1)] == [(7, (3.0,))]


def test_a_job_repeats_none_of_its_trials_and_another_only_the_doubtful(store):
    lease, task = started(store)
    hung = replace(trial(None), outcome=Outcome(Status.TIMED_OUT, reason="slow"))
    store.add_trial(lease, PART, task, hung)
    assert store.settled_sources(task, "gcc", lease.job) == [hung.source]
    assert store.settled_sources(task, "gcc", lease.job + 1) == []


def test_eight_writers_start_together_on_a_new_database(db):
    def write(number):
        with Store(db, writable=True) as store:
            add(store, *started(store, f"job {number}"), *(number + n / 8 for n in range(1, 6)))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(write, range(8)))
    with Store(db) as store:
        assert [job.trials for job in store.queue.jobs()] == [5] * 8
        assert len(store.tasks()) == 1


@pytest.mark.slow
def test_a_commit_whose_answer_is_lost_stores_one_trial(postgres):
    with Store(postgres.new_database(), writable=True) as store:
        lease, task = started(store)

        @event.listens_for(store.database.engine, "commit", once=True)
        def lose_the_answer(connection):
            connection.connection.commit()
            raise OperationalError("COMMIT", None, ConnectionResetError())

        added = add(store, lease, task, 1.0)
        assert list(store.trials_of_job(lease.job)) == added


@pytest.mark.slow
def test_a_query_outlasts_a_restart_and_a_server_that_is_down_is_reported_at_once(postgres):
    with Store(db := postgres.new_database(), writable=True) as store:
        started(store)
    postgres.stop()
    try:
        with pytest.raises(InputError, match="cannot be used") as caught:
            Store(db)
    finally:
        postgres.start()
    assert PASSWORD not in str(caught.value)
    for _ in range(2):
        with Store(db) as store:
            assert len(store.tasks()) == 1
        postgres.stop()
        postgres.start()


def test_a_query_makes_no_file_and_a_job_uses_the_write_ahead_log(tmp_path):
    with Store(db := tmp_path / "missing" / "t.db") as store:
        assert store.queue.jobs() == store.tasks() == []
    assert not list(tmp_path.iterdir())
    with Store(f"sqlite:///{db}", writable=True):
        assert execute(db, "PRAGMA journal_mode") == [("wal",)]


@pytest.mark.parametrize(
    "location",
    [
        "mysql://user:secret@localhost/db",
        "postgresql://user:my@secret@localhost/db",
        "postgresql://user:my@se/cret@localhost/db",
        "postgresql://user:secret/db",
        "postgresql:/user:secret@localhost/db",
        "'postgresql://user:secret@localhost/db'",
        "host=localhost password=secret",
        "postgres://user:secret@/db?host={folder}",
        "postgresql://user@/db?host={folder}&password=secret",
    ],
)
def test_a_password_is_not_repeated(location, tmp_path):
    with pytest.raises(InputError) as caught:
        Store(location.format(folder=tmp_path), writable=True)
    assert "cret" not in str(caught.value)


def test_no_statement_needs_returning_which_sqlite_3_34_lacks(tmp_path):
    statements = []
    with Store(db := tmp_path / "t.db", writable=True) as store:

        @event.listens_for(store.database.engine, "before_cursor_execute")
        def note(connection, cursor, statement, *_):
            statements.append(statement)

        lease, task = started(store)
        store.set_best(lease, Best(*add(store, lease, task, 1.0), 1.0, 0.0))
    tuner.export_database(tmp_path / "rows.jsonl", db=db)
    assert tuner.import_database(tmp_path / "rows.jsonl", db=db).known == 1
    assert statements
    assert [statement for statement in statements if "RETURNING" in statement] == []


def test_too_old_a_sqlite_is_refused_with_the_version_that_is_needed(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    with pytest.raises(InputError, match=r"needs SQLite 3\.24 or later.* has 3\.22\.0"):
        Store(tmp_path / "t.db", writable=True)

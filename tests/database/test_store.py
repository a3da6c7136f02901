import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from database import Best, JobState, Store
from database.migrations import upgrade
from database.schema import REVISION, VERSION_TABLE, metadata
from search_space.errors import InputError
from search_space.records import Hardware, Outcome, Setting, Status, Trial
from tests.support import sampled, workload

MATMUL = workload("matmul m=8 n=8 k=8")
SETTING = Setting(Hardware("amd", "25", "1", ("avx2", "fma"), (1, 2, 3)), "cpu:avx2", 2)


def trial(seconds):
    outcome = Outcome(Status.OK, seconds) if seconds else Outcome(Status.CRASHED, reason="'); --")
    return Trial(
        sampled(MATMUL), outcome, {"rows": 6, "threads": True}, (1.5, 2.0), 1, "gcc", "abc"
    )


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "a b?#%20" / "t.db", writable=True) as opened:
        yield opened


def test_a_trial_is_readable_by_others_as_soon_as_it_is_added(store):
    job, task = store.start_job(["w"], {"seed": 1}, "driver"), store.add_task(MATMUL, SETTING)
    added = [store.add_trial(job, task, trial(seconds)) for seconds in (2.0, None)]
    with Store(store.path) as reader:
        assert list(reader.trials_of_job(job)) == added
        assert reader.tasks() == [task]
        assert reader.hardware() == [SETTING.hardware]
        [record] = reader.jobs()
    assert (record.state, record.trials, record.failed) == (JobState.RUNNING, 2, 1)
    assert execute(store.path, "PRAGMA journal_mode") == [("wal",)]


def test_a_race_outranks_a_lucky_trial_and_a_failed_check_unseats_it(store):
    job, task = store.start_job([], {}, ""), store.add_task(MATMUL, SETTING)
    steady, lucky, _ = (store.add_trial(job, task, trial(s)) for s in (2.0, 1.0, None))
    assert store.best(task) == Best(lucky, 1.0, None)
    store.set_best(Best(steady, 2.5, 0.1))
    assert store.best(task) == Best(steady, 2.5, 0.1)
    for record in (steady, lucky):
        store.disqualify(record, Outcome(Status.WRONG, reason="NaN"))
    assert store.best(task) is None


def test_each_setting_has_a_task_of_its_own(store):
    other = replace(SETTING.hardware, caches=(1, 2, 4))
    settings = [
        SETTING,
        SETTING,
        replace(SETTING, threads=1),
        replace(SETTING, target="cpu:portable"),
        replace(SETTING, hardware=other),
    ]
    assert [store.add_task(MATMUL, setting).id for setting in settings] == [1, 1, 2, 3, 4]


def test_a_query_makes_no_file(tmp_path):
    with Store(tmp_path / "missing" / "t.db") as store:
        assert store.jobs() == store.tasks() == []
    assert not list(tmp_path.iterdir())


def test_a_new_database_is_what_the_migrations_make(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/migrated.db")
    with engine.begin() as connection:
        upgrade(connection)
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []
        assert context.get_current_revision() == REVISION
    engine.dispose()
    with Store(f"sqlite:///{tmp_path}/migrated.db", writable=True) as store:
        assert store.start_job([], {}, "") == 1


@pytest.mark.parametrize("writable", [False, True])
def test_a_file_that_is_not_ours_is_refused_untouched(tmp_path, writable):
    text, foreign, newer = (tmp_path / name for name in ("text", "foreign", "newer"))
    text.write_text("not a database, " * 50)
    execute(foreign, "CREATE TABLE customers (name)")
    with Store(newer, writable=True):
        execute(newer, f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    for path, words in [
        (text, "not a database"),
        (foreign, "another program"),
        (newer, "Upgrade tensor-tuner"),
    ]:
        before = path.read_bytes()
        with pytest.raises(InputError, match=words):
            Store(path, writable=writable)
        assert path.read_bytes() == before


def test_a_password_is_not_repeated():
    with pytest.raises(InputError) as caught:
        Store("mysql://user:secret@localhost/db")
    assert "secret" not in str(caught.value)

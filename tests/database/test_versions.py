import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import tuner
from database import Store
from database.engine.connection import Database
from database.engine.location import locate
from database.migrations import upgrade
from database.schema import REVISION, VERSION_TABLE, metadata
from tests.database.rows import execute

SAVED = sorted((Path(__file__).parent / "saved").glob("*.sql"))


def migrated(db, revision):
    execute(db, "SELECT 1")
    database = Database(locate(db))
    database.run(lambda connection: upgrade(connection, revision), "changing_tables")
    return database


def contents(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.row_factory = sqlite3.Row
        tables = [
            row[0]
            for row in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        ]
        return {t: list(map(dict, connection.execute(f"SELECT * FROM {t}"))) for t in tables}


def test_a_new_database_is_what_the_migrations_make(db):
    with migrated(db, "head").transaction(None) as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []
        assert context.get_current_revision() == REVISION


def test_a_database_of_this_schema_is_saved():
    assert SAVED[-1].stem == REVISION


@pytest.mark.parametrize("saved", SAVED, ids=lambda path: path.stem)
def test_a_saved_database_opens_whole_and_only_a_write_upgrades_it(saved, tmp_path):
    copies = [tmp_path / "first.db", tmp_path / "second.db"]
    for copy in copies:
        with closing(sqlite3.connect(copy)) as connection:
            connection.executescript(saved.read_text())
    db, before, as_saved = copies[0], contents(copies[0]), copies[0].read_bytes()

    def answers():
        with Store(db) as store:
            [hardware] = store.hardware()
            trials = [each for job in store.queue.jobs() for each in store.trials_of_job(job.id)]
        return hardware, trials, tuner.best(hardware=hardware.name, db=db)

    hardware, trials, best = answers()
    assert (len(trials), len(best)) == (len(before["trials"]), 2)
    kernel = tuner.load("matmul m=8 n=16 k=8", target="cpu:portable", hardware=hardware.name, db=db)
    assert (kernel(np.ones((8, 8), "f4"), np.ones((8, 16), "f4")) == 8).all()
    assert db.read_bytes() == as_saved

    assert tuner.upgrade_database(db=db) == (saved.stem, REVISION)
    assert answers() == (hardware, trials, best)
    after = contents(db)
    for table in before.keys() - {VERSION_TABLE}:
        pairs = zip(before[table], after[table], strict=True)
        assert all(old.items() <= new.items() for old, new in pairs)
    tuner.export_database(tmp_path / "rows.jsonl", db=copies[1])
    assert tuner.import_database(tmp_path / "rows.jsonl", db=db).added == 0
    assert len(tuner.jobs(db=db)) == len(before["jobs"])


@pytest.mark.slow
def test_only_the_upgrade_command_upgrades_a_server(postgres):
    migrated(db := postgres.new_database(), "0002")
    execute(db, "INSERT INTO jobs VALUES (1, 'done', '[]', '{}', 'a:1:1', now(), now())")
    for writable in (False, True):
        with pytest.raises(tuner.InputError, match="tuner db upgrade"):
            Store(db, writable=writable)
    assert tuner.upgrade_database(db=db) == ("0002", REVISION)
    assert [job.state for job in tuner.jobs(db=db)] == ["done"]


@pytest.mark.parametrize("mode", [{}, {"writable": True}, {"upgrade": True}], ids=str)
def test_a_database_that_is_newer_or_anothers_is_refused_untouched(db, mode):
    def refused(words):
        file = Path(db)
        before = file.exists() and file.read_bytes()
        with pytest.raises(tuner.InputError, match=words):
            Store(db, **mode)
        assert (file.exists() and file.read_bytes()) == before

    execute(db, "CREATE TABLE customers (name TEXT)")
    refused("another program")
    execute(db, f"CREATE TABLE {VERSION_TABLE} AS SELECT '9999' AS version_num")
    refused("Upgrade tensor-tuner")
    assert execute(db, f"SELECT * FROM {VERSION_TABLE}") == [("9999",)]


@pytest.mark.parametrize("writable", [False, True])
def test_a_file_of_another_kind_is_refused_untouched(tmp_path, writable):
    (path := tmp_path / "text").write_text(text := "not a database, " * 50)
    with pytest.raises(tuner.InputError, match="not a database"):
        Store(path, writable=writable)
    assert path.read_text() == text

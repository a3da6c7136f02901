"""Whether a database is ours and current, and bringing it up to date."""

import time

from sqlalchemy import Connection, inspect, text
from sqlalchemy.exc import DBAPIError, OperationalError

from database.connection import Database
from database.engines import BUSY_SECONDS, scratch_engine
from database.schema import REVISION, VERSION_TABLE, metadata
from search_space.errors import InputError

_SQLITE_BUSY = 5
_READ_VERSION = text(f"SELECT version_num FROM {VERSION_TABLE}")


def open_for_reading(database: Database) -> None:
    """Changes nothing: a missing database reads as an empty one, an older file through a copy."""
    is_missing = database.file and not database.file.exists()
    if (revision := None if is_missing else _revision(database)) == REVISION:
        return
    _require_file_if_old(database, revision)
    original = database.engine
    with database.errors():
        database.engine = scratch_engine(original if revision else None)
    original.dispose()
    database.run(lambda db: _bring_up_to_date(database, db), "changing_tables")


def open_for_writing(database: Database, *, upgrade_server: bool = False) -> str | None:
    """Gives the schema that it had, which is None for a new database."""
    if database.file:
        try:
            database.file.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            message = f"The database {database.name} cannot be made: {error.strerror}."
            raise InputError(message) from None
    revision = _revision(database)
    if not upgrade_server:
        _require_file_if_old(database, revision)
    if database.file:
        database.run(_use_write_ahead_log)
    if revision != REVISION:
        database.run(lambda db: _bring_up_to_date(database, db), "changing_tables")
    return revision


def _require_file_if_old(database: Database, revision: str | None) -> None:
    if revision not in (None, REVISION) and not database.file:
        found = f"{database.name} has schema {revision}, and this release has {REVISION}."
        raise InputError(f"{found} Once its other users are ready, run: tuner db upgrade")


def _revision(database: Database) -> str | None:
    def read(db: Connection) -> str | None:
        try:
            if db.scalar(_READ_VERSION) == REVISION:
                return REVISION
        except DBAPIError as error:
            if error.connection_invalidated:
                raise
        return _checked_revision(database, db)

    revision = database.run(read)
    database.has_answered = True
    return revision


def _checked_revision(database: Database, db: Connection) -> str | None:
    """None for a database with no tables."""
    if not (tables := inspect(db).get_table_names()):
        return None
    if VERSION_TABLE not in tables:
        raise InputError(f"{database.name} is another program's database. Choose another.")
    if (revision := str(db.scalar(_READ_VERSION))) > REVISION:
        found = f"{database.name} has schema {revision}, and this release has {REVISION}."
        raise InputError(f"{found} Upgrade tensor-tuner.")
    return revision


def _bring_up_to_date(database: Database, db: Connection) -> None:
    if (revision := _checked_revision(database, db)) is None:
        # What the migrations would make, as a test shows, without the time to import them.
        metadata.create_all(db)
        db.execute(text(f"CREATE TABLE {VERSION_TABLE} (version_num VARCHAR(32) PRIMARY KEY)"))
        db.execute(text(f"INSERT INTO {VERSION_TABLE} VALUES (:r)"), {"r": REVISION})
    elif revision != REVISION:
        from database.migrations import upgrade

        upgrade(db)


def _use_write_ahead_log(db: Connection) -> None:
    """SQLite does not wait for a lock when it changes the journal's mode, so this does."""
    end = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.exec_driver_sql("PRAGMA journal_mode = WAL")
        except OperationalError as error:
            if getattr(error.orig, "sqlite_errorcode", 0) != _SQLITE_BUSY or time.monotonic() > end:
                raise
            time.sleep(0.01)
        else:
            return

"""Whether a database is ours and current, and bringing it up to date."""

import time
from pathlib import Path

from sqlalchemy import Connection, inspect, text
from sqlalchemy.exc import DBAPIError

from database.engine import wal_files
from database.engine.connection import (
    BUSY_RETRY_SECONDS,
    BUSY_SECONDS,
    Database,
    DatabaseError,
    is_busy,
)
from database.engine.read_only import ReadOnlyFile
from database.schema import REVISION, VERSION_TABLE, metadata
from search_space.errors import InputError

_READ_VERSION = text(f"SELECT version_num FROM {VERSION_TABLE}")


def open_for_reading(database: Database) -> None:
    """Opens a database and changes nothing. A missing one reads as empty, an old file by a copy."""
    is_missing = database.file and not database.file.exists()
    if database.file and not is_missing and not wal_files.can_write_all(database.file):
        database.use_read_only(ReadOnlyFile(database.file))
    if (revision := None if is_missing else _revision(database)) == REVISION:
        return
    _require_file_if_old(database, revision)
    database.use_scratch(copy=revision is not None)
    database.run(lambda db: _bring_up_to_date(database, db), "changing_tables")


def open_for_writing(database: Database, *, upgrade_server: bool = False) -> str | None:
    """Opens a database and updates its schema. Gives the revision that it had, or None if new."""
    if database.file:
        _make_writable(database.file)
    revision = _revision(database)
    if not upgrade_server:
        _require_file_if_old(database, revision)
    if database.file:
        database.run(lambda db: db.exec_driver_sql("PRAGMA journal_mode = WAL").all())
    if revision != REVISION:
        database.run(lambda db: _bring_up_to_date(database, db), "changing_tables")
    return revision


def _make_writable(file: Path) -> None:
    """Runs before SQLite opens the file, which it would quietly do for reading alone."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The database {file} cannot be made: {error.strerror}.") from None
    if not file.exists():
        return
    refusal, log = f"The database {file} cannot be written", wal_files.beside(file, wal_files.LOG)
    if not wal_files.can_write(file):
        raise InputError(f"{refusal}: it is read-only for this user.")
    if not (wal_files.can_write(log.parent) or log.exists()):
        raise InputError(f"{refusal}: its folder is read-only for this user.")
    end = time.monotonic() + BUSY_SECONDS
    try:
        while not wal_files.reclaim(file):
            if time.monotonic() > end:
                raise DatabaseError(f"{refusal}: another user has it open, and owns {log.name}.")
            time.sleep(BUSY_RETRY_SECONDS)
    except OSError as error:
        names = " and ".join(path.name for path in wal_files.blocking(file))
        raise InputError(
            f"{refusal}: this user can neither write to nor replace {names} ({error.strerror}). "
            "Ask their owner for write access."
        ) from None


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
            if error.connection_invalidated or is_busy(error):
                raise
        return _checked_revision(database, db)

    revision = database.run(read)
    database.has_answered = True
    return revision


def _checked_revision(database: Database, db: Connection) -> str | None:
    """The schema's revision, or None if there are no tables. Raises if it is not usable."""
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

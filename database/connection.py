"""Opening a database: where it is, whether it is ours, and whether its schema is current."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import platformdirs
from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from database.schema import REVISION, VERSION_TABLE, metadata
from search_space.errors import InputError, TunerError

_BUSY_SECONDS = 60
_SQLITE_BUSY = 5


def locate(location: str | os.PathLike[str] | None) -> Path:
    """The file that `--db` means. Without one: `TUNER_DB`, or the user's data folder."""
    if location is None:
        default = platformdirs.user_data_path("tensor-tuner") / "tuning.db"
        location = os.environ.get("TUNER_DB") or default
    if isinstance(location, str) and "://" in location:
        try:
            url = make_url(location)
        except (ArgumentError, ValueError):
            raise InputError("The database URL cannot be read. Write sqlite:///PATH.") from None
        if url.get_backend_name() != "sqlite":
            raise InputError(f"'{url.get_backend_name()}' databases are not supported; use SQLite.")
        location = url.database or ""
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"The database is a path or a URL, not {location!r}.")
    path = Path(os.path.expanduser(location)).absolute()  # noqa: PTH111 (Path raises on ~nobody)
    try:
        if str(location) == ":memory:" or path.is_dir():
            raise InputError(f"The database must be a file, and '{location}' is not one.")
    except OSError as error:
        raise InputError(f"The database '{location}' cannot be used: {error.strerror}.") from None
    return path


class Database:
    """A query never creates or migrates anything: a missing file reads as an empty one, and an
    older one as it is. `revision` is that of the tables that can be read.
    """

    def __init__(self, path: Path, *, writable: bool):
        self.path, self.revision = path, REVISION
        self._engine = _engine(path if writable or path.exists() else None)
        try:
            if writable:
                self._prepare_for_writing()
            elif (revision := self._revision()) is None:
                self._engine.dispose()
                self._engine = _engine(None)
                metadata.create_all(self._engine)
            elif revision > REVISION:
                raise self._too_new(revision)
            else:
                self.revision = revision
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._errors(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that holds the write lock from its start, so that it never has to retry."""
        with self._errors(), self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except msgspec.DecodeError as error:
            raise InputError(f"The database {self.path} has a damaged row: {error}.") from None
        except DBAPIError as error:
            # A full or failing disk is not the fault of what the user typed.
            ours = getattr(error.orig, "sqlite_errorname", "").startswith(
                ("SQLITE_FULL", "SQLITE_IOERR")
            )
            kind = TunerError if ours else InputError
            raise kind(f"The database {self.path} cannot be used: {error.orig}.") from None

    def _revision(self, connection: Connection | None = None) -> str | None:
        """None for a database with no tables."""
        if connection is None:
            with self.reading() as fresh:
                return self._revision(fresh)
        if not (tables := inspect(connection).get_table_names()):
            return None
        if VERSION_TABLE not in tables:
            raise InputError(f"{self.path} is another program's database. Choose another file.")
        return str(connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}")))

    def _too_new(self, revision: str) -> InputError:
        found = f"{self.path} has schema {revision}, and this release has {REVISION}."
        return InputError(f"{found} Upgrade tensor-tuner.")

    def _prepare_for_writing(self) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"The database {self.path} cannot be made: {error.strerror}."
            ) from None
        if (revision := self._revision()) and revision > REVISION:
            raise self._too_new(revision)
        with self.reading() as connection:
            _use_write_ahead_log(connection)
        if revision == REVISION:
            return
        with self.writing() as connection:
            if (revision := self._revision(connection)) is None:
                # What the migrations would make, as a test shows, without the time to import them.
                metadata.create_all(connection)
                columns = "version_num VARCHAR(32) NOT NULL PRIMARY KEY"
                connection.execute(text(f"CREATE TABLE {VERSION_TABLE} ({columns})"))
                connection.execute(
                    text(f"INSERT INTO {VERSION_TABLE} VALUES (:r)"), {"r": REVISION}
                )
            elif revision != REVISION:
                from database.migrations import upgrade

                upgrade(connection)


def _engine(path: Path | None) -> Engine:
    url = URL.create("sqlite", database=str(path) if path else None)
    # With no isolation level the driver begins nothing by itself, which leaves that to `writing`.
    engine = create_engine(
        url,
        connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None},
        json_deserializer=msgspec.json.decode,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        connection.execute("PRAGMA foreign_keys = ON")

    return engine


def _use_write_ahead_log(connection: Connection) -> None:
    """SQLite does not wait for a lock when it changes the journal's mode, so this does."""
    end = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        except OperationalError as error:
            if getattr(error.orig, "sqlite_errorcode", 0) != _SQLITE_BUSY or time.monotonic() > end:
                raise
            time.sleep(0.01)
        else:
            return

"""The little that differs between SQLite and PostgreSQL."""

import os
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

import msgspec
import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError

from search_space.errors import InputError, missing_extra

if TYPE_CHECKING:
    from sqlalchemy.dialects.sqlite import Insert

LEAST_SQLITE = (3, 24)
"""The first with `ON CONFLICT`. Nothing later is used: RHEL 9's 3.34 has no `RETURNING`."""
_BUSY_TIMEOUT = 0.1
"""How long SQLite itself waits for a lock. Nothing interrupts that, so `Database` asks again."""
_KEPT_ENGINES = 8
_JSON: dict[str, Any] = {
    "json_serializer": lambda value: msgspec.json.encode(value).decode(),
    "json_deserializer": msgspec.json.decode,
}
_SERVER_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 15,
    "tcp_user_timeout": 30_000,
    "client_encoding": "utf8",
}


@dataclass(frozen=True)
class Dialect:
    """The statements that begin each kind of transaction, and the database's clock in seconds."""

    writing: str
    snapshot: str
    changing_tables: str
    clock: str


_DIALECTS = {
    "sqlite": Dialect(
        writing="BEGIN IMMEDIATE",
        snapshot="BEGIN",
        changing_tables="BEGIN IMMEDIATE",
        clock="((julianday('now') - 2440587.5) * 86400)",
    ),
    "postgresql": Dialect(
        # A driver that freezes in a transaction must not keep its job's row locked.
        writing="BEGIN; SET LOCAL idle_in_transaction_session_timeout = '20s'",
        snapshot="BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        changing_tables="BEGIN; SELECT pg_advisory_xact_lock(hashtext('tensor-tuner'))",
        clock="date_part('epoch', clock_timestamp())",
    ),
}
_engines: dict[sa.URL | bytes, sa.Engine] = {}


def dialect_of(connection: sa.Connection) -> Dialect:
    return _DIALECTS[connection.dialect.name]


def clock(connection: sa.Connection) -> sa.ColumnElement[float]:
    """The database's time in seconds. Leases go by it, so machines' clocks need not agree."""
    return sa.literal_column(dialect_of(connection).clock, sa.Double)


def inserting(connection: sa.Connection, table: sa.Table) -> "Insert":
    """An insert that takes `on_conflict_*`, which the two spell alike."""
    module = import_module(f"sqlalchemy.dialects.{connection.dialect.name}")
    return cast("Insert", module.insert(table))


def upserting(
    connection: sa.Connection, table: sa.Table, key: Iterable[str], **values: object
) -> "Insert":
    """An insert that updates the row instead, if one has the same `key`."""
    key = list(key)
    changed = {name: value for name, value in values.items() if name not in key}
    statement = inserting(connection, table).values(values)
    return statement.on_conflict_do_update(index_elements=key, set_=changed)


def engine_for(url: sa.URL) -> sa.Engine:
    """The engine for a URL, kept with its compiled statements. It begins no transactions itself."""
    # A URL is hashed as UTF-8, which a file's name need not be.
    key = os.fsencode(url.database or "") if url.drivername == "sqlite" else url
    engine = _engines[key] = _engines.pop(key) if key in _engines else _new_engine(url)
    for oldest in list(_engines)[:-_KEPT_ENGINES]:
        _engines.pop(oldest, engine).dispose()
    return engine


class _SqliteConnection(sqlite3.Connection):
    """A connection that ends its transaction when it is closed.

    SQLite would keep the lock until the last cursor is freed, and a traceback can hold one.
    """

    def close(self) -> None:
        with suppress(sqlite3.Error):
            self.rollback()
        super().close()


def connect(name: str, *, uri: bool = False, timeout: float = _BUSY_TIMEOUT) -> sqlite3.Connection:
    connection = _SqliteConnection(
        name, timeout, isolation_level=None, check_same_thread=False, uri=uri
    )
    connection.execute("PRAGMA foreign_keys = ON")
    return connection


def private_copy(original: sqlite3.Connection) -> sqlite3.Connection:
    """A temporary database with the same contents, which goes when it is closed."""
    original.backup(copy := connect(""))
    return copy


def single_connection_engine(creator: Callable[[], sqlite3.Connection]) -> sa.Engine:
    return sa.create_engine("sqlite://", creator=creator, poolclass=sa.StaticPool, **_JSON)


def scratch_engine(original: sa.Connection | None = None) -> sa.Engine:
    """A private SQLite database that is empty, or a copy."""
    if original:
        scratch = private_copy(cast(sqlite3.Connection, original.connection.driver_connection))
    else:
        scratch = connect("")
    return single_connection_engine(lambda: scratch)


def _new_engine(url: sa.URL) -> sa.Engine:
    if url.drivername != "sqlite":
        defaults = {name: v for name, v in _SERVER_DEFAULTS.items() if name not in url.query}
        try:
            return sa.create_engine(url, connect_args={**defaults, "autocommit": True}, **_JSON)
        except ImportError:
            raise missing_extra("PostgreSQL", "postgres") from None
        except ArgumentError:
            raise InputError("The database URL has a host or a port that cannot be read.") from None
    return sa.create_engine(url, creator=lambda: connect(str(url.database)), **_JSON)


def require_sqlite() -> None:
    if sqlite3.sqlite_version_info < LEAST_SQLITE:
        needed, found = (".".join(map(str, v)) for v in (LEAST_SQLITE, sqlite3.sqlite_version_info))
        raise InputError(
            f"A database file needs SQLite {needed} or later, and this Python has {found}. "
            "Use a Python with a newer SQLite, or a PostgreSQL database."
        )


def _forget_connections() -> None:
    for engine in _engines.values():
        engine.dispose(close=False)


os.register_at_fork(after_in_child=_forget_connections)

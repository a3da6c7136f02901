"""Transactions that outlast a restart of the server, and errors that are fit to be shown."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Concatenate, ParamSpec, Protocol, TypeVar

import msgspec
from sqlalchemy import URL, Connection, Engine
from sqlalchemy.exc import DBAPIError, OperationalError

from database.engine import dialects
from database.engine.interrupts import DeferredInterrupts
from database.engine.location import file_of, shown
from database.engine.read_only import ReadOnlyFile
from search_space.errors import InputError, Outage

BUSY_SECONDS = 60.0
BUSY_RETRY_SECONDS = 0.01
OUTAGE_SECONDS = 120.0
_RETRY_SECONDS = 0.25
_PASSING_STATES = ("08", "40", "53", "57P")
"""PostgreSQL's codes for a lost connection, a deadlock, a lack of room, and a shutdown."""
_BUSY_CODES = ("SQLITE_BUSY", "SQLITE_READONLY_RECOVERY", "SQLITE_READONLY_CANTINIT")
"""A lock is held, or a writer has yet to build the log's index."""

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


class DatabaseError(Outage):
    """The disk or the server has failed, through no fault of what the user typed."""


class _FileChanged(Exception):
    """A file was written to while it was read without a lock."""


class Database:
    """A SQLite file or a PostgreSQL server. Once it `has_answered`, an outage is waited out."""

    def __init__(self, url: URL):
        self.file, self.name, self.engine = file_of(url), shown(url), dialects.engine_for(url)
        if self.file:
            dialects.require_sqlite()
        self.has_answered = False
        self._give_up_at: float | None = None
        self._read_only: ReadOnlyFile | None = None

    def close(self) -> None:
        """Closes a file's connections. A server's are kept for the next query."""
        if self.file:
            with DeferredInterrupts():
                self.engine.dispose()

    def use_read_only(self, file: ReadOnlyFile) -> None:
        self._read_only, self.engine = file, dialects.single_connection_engine(file.connect)

    def use_scratch(self, *, copy: bool) -> None:
        """Goes on in a private SQLite database, which is empty or a `copy`."""
        scratch = self.run(_copied, "snapshot") if copy else dialects.scratch_engine()
        self.engine.dispose()
        self._read_only, self.engine = None, scratch

    def run(self, work: Callable[[Connection], Result], kind: str | None = None) -> Result:
        """Does work in one of `Dialect`'s transactions. It may be done again after a commit."""
        attempt = self._on_file if self.file else self._on_server
        end = time.monotonic() + BUSY_SECONDS
        with self.errors():
            while True:
                try:
                    result = attempt(work, kind)
                except (DBAPIError, _FileChanged) as error:
                    if is_busy(error) and time.monotonic() < end:
                        time.sleep(BUSY_RETRY_SECONDS)
                    elif not (isinstance(error, DBAPIError) and self._waits_out(error)):
                        raise
                else:
                    self._give_up_at = None
                    return result

    @contextmanager
    def transaction(self, kind: str | None) -> Iterator[Connection]:
        """A transaction that is tried once, for a long read. Writes go through `run`."""
        if self._read_only:
            self.use_scratch(copy=True)
        with self.engine.connect() as connection, _begun(connection, kind):
            yield connection

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turns the drivers' exceptions into errors that are fit to be shown."""
        try:
            yield
        except msgspec.DecodeError as error:
            raise InputError(f"The database {self.name} has a damaged row: {error}.") from None
        except _FileChanged:
            raise DatabaseError(f"The database {self.name} keeps changing as it is read.") from None
        except DBAPIError as error:
            is_outage = self._is_outage(error) and self.has_answered
            failed = is_outage or _code(error).startswith(("SQLITE_FULL", "SQLITE_IOERR"))
            cause = str(error.orig).partition("\n")[0].rstrip(".")
            kind = DatabaseError if failed or is_busy(error) else InputError
            raise kind(f"The database {self.name} cannot be used: {cause}.") from None

    def _on_file(self, work: Callable[[Connection], Result], kind: str | None) -> Result:
        """One try on SQLite. None waits for long, so an interrupt can wait for its end."""
        with DeferredInterrupts():
            try:
                with self.engine.connect() as connection:
                    result = _transact(connection, work, kind)
            except OSError as error:
                self._require_unchanged()
                cause = f"'{error.filename or self.name}': {error.strerror}"
                raise InputError(f"The database {self.name} cannot be read: {cause}.") from None
            except Exception:
                self._require_unchanged()
                raise
            self._require_unchanged()
            return result

    def _require_unchanged(self) -> None:
        if self._read_only and self._read_only.has_changed():
            self.engine.dispose()
            raise _FileChanged

    def _on_server(self, work: Callable[[Connection], Result], kind: str | None) -> Result:
        """One try on PostgreSQL. An interrupt drops the connection, so the server rolls back."""
        with (
            DeferredInterrupts() as interrupts,
            interrupts.allowing(self.engine.connect) as connection,
        ):
            try:
                return interrupts.allowing(partial(_transact, connection, work, kind))
            finally:
                if interrupts.was_interrupted:
                    connection.invalidate()

    def _is_outage(self, error: DBAPIError) -> bool:
        state = getattr(error.orig, "sqlstate", None) or _PASSING_STATES[0]
        may_pass = isinstance(error, OperationalError) and state.startswith(_PASSING_STATES)
        return not self.file and (error.connection_invalidated or may_pass)

    def _waits_out(self, error: DBAPIError) -> bool:
        # A kept connection may have gone stale before the first answer.
        if not (self._is_outage(error) and (self.has_answered or error.connection_invalidated)):
            return False
        end = self._give_up_at = self._give_up_at or time.monotonic() + OUTAGE_SECONDS
        time.sleep(_RETRY_SECONDS)
        return time.monotonic() < end


@contextmanager
def _begun(connection: Connection, kind: str | None) -> Iterator[None]:
    with connection.begin():
        if kind:
            connection.exec_driver_sql(getattr(dialects.dialect_of(connection), kind))
        yield


def _transact(
    connection: Connection, work: Callable[[Connection], Result], kind: str | None
) -> Result:
    with _begun(connection, kind):
        return work(connection)


def _copied(connection: Connection) -> Engine:
    # A read takes the lock first. The copy itself would wait for one with no limit.
    connection.exec_driver_sql("PRAGMA schema_version").all()
    try:
        return dialects.scratch_engine(connection)
    except sqlite3.Error as error:
        raise OperationalError(None, None, error) from None


def _code(error: Exception) -> str:
    return getattr(getattr(error, "orig", None), "sqlite_errorname", "")


def is_busy(error: Exception) -> bool:
    return isinstance(error, _FileChanged) or _code(error).startswith(_BUSY_CODES)


class _HasDatabase(Protocol):
    """What `reads` and `writes` need of a method's owner."""

    database: Database


Owner = TypeVar("Owner", bound=_HasDatabase)


def reads(
    method: Callable[Concatenate[Owner, Connection, Arguments], Result], kind: str | None = None
) -> Callable[Concatenate[Owner, Arguments], Result]:
    """A decorator that hands a method a connection, as its first argument."""

    @wraps(method)
    def run(self: Owner, /, *given: Arguments.args, **named: Arguments.kwargs) -> Result:
        return self.database.run(lambda db: method(self, db, *given, **named), kind)

    return run


def writes(
    method: Callable[Concatenate[Owner, Connection, Arguments], Result],
) -> Callable[Concatenate[Owner, Arguments], Result]:
    """Like `reads`, in a write transaction. The method may be retried, so must be idempotent."""
    return reads(method, "writing")

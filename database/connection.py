"""Transactions that outlast a restart of the server, and errors that are fit to be shown."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Concatenate, ParamSpec, Protocol, TypeVar

import msgspec
from sqlalchemy import URL, Connection
from sqlalchemy.exc import DBAPIError, OperationalError

from database.engines import dialect_of, engine_for
from database.location import file_of, shown
from search_space.errors import InputError, Outage

OUTAGE_SECONDS = 120.0
_RETRY_SECONDS = 0.25
_PASSING_STATES = ("08", "40", "53", "57P")
"""PostgreSQL's codes for a lost connection, a deadlock, a lack of room, and a shutdown."""

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


class DatabaseError(Outage):
    """The disk or the server has failed, through no fault of what the user typed."""


class Database:
    """Once it `has_answered`, a server that goes away is waited for."""

    def __init__(self, url: URL):
        self.file, self.name, self.engine = file_of(url), shown(url), engine_for(url)
        self.has_answered = False
        self._give_up_at: float | None = None

    def close(self) -> None:
        """A file is let go of. A server's connection is kept for the next query."""
        if self.file:
            self.engine.dispose()

    def run(self, work: Callable[[Connection], Result], kind: str | None = None) -> Result:
        """`kind` is one of `Dialect`'s transactions. The work may be done again after a commit."""
        with self.errors():
            while True:
                try:
                    with self.transaction(kind) as connection:
                        result = work(connection)
                except DBAPIError as error:
                    if not self._waits_out(error):
                        raise
                else:
                    self._give_up_at = None
                    return result

    @contextmanager
    def transaction(self, kind: str | None) -> Iterator[Connection]:
        with self.engine.begin() as connection:
            if kind:
                connection.exec_driver_sql(getattr(dialect_of(connection), kind))
            yield connection

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except msgspec.DecodeError as error:
            raise InputError(f"The database {self.name} has a damaged row: {error}.") from None
        except DBAPIError as error:
            code = getattr(error.orig, "sqlite_errorname", "")
            is_outage = self._is_outage(error) and self.has_answered
            failed = is_outage or code.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_BUSY"))
            cause = str(error.orig).partition("\n")[0].rstrip(".")
            kind = DatabaseError if failed else InputError
            raise kind(f"The database {self.name} cannot be used: {cause}.") from None

    def _is_outage(self, error: DBAPIError) -> bool:
        state = getattr(error.orig, "sqlstate", None) or _PASSING_STATES[0]
        may_pass = isinstance(error, OperationalError) and state.startswith(_PASSING_STATES)
        return not self.file and (error.connection_invalidated or may_pass)

    def _waits_out(self, error: DBAPIError) -> bool:
        # A kept connection may have gone stale before the first answer.
        if not (self._is_outage(error) and (self.has_answered or error.connection_invalidated)):
            return False
        end = self._give_up_at = self._give_up_at or time.monotonic() + OUTAGE_SECONDS
        try:
            time.sleep(_RETRY_SECONDS)
        except KeyboardInterrupt:
            self._give_up_at = -math.inf
            raise
        return time.monotonic() < end


class _HasDatabase(Protocol):
    database: Database


Owner = TypeVar("Owner", bound=_HasDatabase)


def reads(
    method: Callable[Concatenate[Owner, Connection, Arguments], Result], kind: str | None = None
) -> Callable[Concatenate[Owner, Arguments], Result]:
    """Hands a method a connection, as its first argument."""

    @wraps(method)
    def run(self: Owner, /, *given: Arguments.args, **named: Arguments.kwargs) -> Result:
        return self.database.run(lambda db: method(self, db, *given, **named), kind)

    return run


def writes(
    method: Callable[Concatenate[Owner, Connection, Arguments], Result],
) -> Callable[Concatenate[Owner, Arguments], Result]:
    """The same in a transaction. Doing it twice must come to the same as doing it once."""
    return reads(method, "writing")

"""Reading a SQLite file that this user cannot write to, without making any file beside it."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from database.engine.dialects import connect, private_copy
from database.engine.wal_files import INDEX, JOURNAL, LOG, beside

_Stamp = tuple[int, int, int]
"""A file's inode, size and time of change."""


class ReadOnlyFile:
    """A read-only SQLite file, opened in the way that the files beside it allow.

    With a log and its index, SQLite's own locks keep a reader safe from a writer. Otherwise there
    is nothing to lock, and what was read counts only if the files have not changed since.
    """

    def __init__(self, file: Path):
        self._file = file
        self._seen: dict[str, _Stamp] | None = None

    def connect(self) -> sqlite3.Connection:
        self._seen = seen = self._stamps()
        if LOG in seen and os.access(beside(self._file, INDEX), os.R_OK, effective_ids=True):
            return self._with_locks()
        if LOG in seen or JOURNAL in seen:
            return self._recovered([*seen])
        return connect(f"{self._file.as_uri()}?mode=ro&immutable=1", uri=True)

    def has_changed(self) -> bool:
        """Whether a writer may have spoilt what was read since `connect`."""
        return self._seen is not None and self._seen != self._stamps()

    def _with_locks(self) -> sqlite3.Connection:
        # The holder of a lock may be removing the log. After a wait, SQLite would make a new one.
        connection = connect(f"{self._file.as_uri()}?mode=ro&readonly_shm=1", uri=True, timeout=0)
        try:
            connection.execute("PRAGMA schema_version").fetchall()
        except sqlite3.Error:
            connection.close()
            raise
        self._seen = None
        return connection

    def _recovered(self, suffixes: list[str]) -> sqlite3.Connection:
        """A copy with the log or the journal applied, which needs a folder to write in."""
        with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
            copy = Path(folder) / "copy.db"
            for suffix in suffixes:
                shutil.copyfile(beside(self._file, suffix), beside(copy, suffix))
            with closing(connect(str(copy))) as connection:
                return private_copy(connection)

    def _stamps(self) -> dict[str, _Stamp]:
        """The stamps of the files that hold data, by suffix."""
        stamps = {}
        for suffix in ("", LOG, JOURNAL):
            with suppress(FileNotFoundError):
                if (status := beside(self._file, suffix).stat()).st_size:
                    stamps[suffix] = status.st_ino, status.st_size, status.st_ctime_ns
        return stamps

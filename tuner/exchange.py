"""Moving results between databases, and upgrading one."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from database import Location, Store
from database.exporting import write_lines
from database.importing import Imported, Importer, open_lines
from database.schema import REVISION
from search_space.errors import InputError, NotFoundError

File = str | os.PathLike[str]


def export_database(file: File, *, db: Location = None) -> dict[str, int]:
    """Writes tasks, jobs and trials as JSON Lines, and counts them. It replaces only an export."""
    with Store(db) as store:
        if not store.tasks():
            raise NotFoundError(f"Nothing is stored in {store.name}.")
        with _replacing(_path(file)) as output:
            counts = write_lines(store, output)
    return {f"{kind}s": counts[kind] for kind in ("task", "job", "trial")}


def import_database(file: File, *, db: Location = None) -> Imported:
    """Merges an export, with no duplicates. Lines that are damaged are named, and the rest kept."""
    try:
        with _path(file).open("rb") as source:
            lines = open_lines(source, str(file))
            with Store(db, writable=True) as store:
                return Importer(store).merge(lines)
    except OSError as error:
        raise InputError(f"'{file}' cannot be read: {error.strerror}.") from None


def upgrade_database(*, db: Location = None) -> tuple[str | None, str]:
    """Gives the schema that the database had, None if it was new, and the one that it has."""
    with Store(db, upgrade=True) as store:
        return store.found_revision, REVISION


def _path(file: File) -> Path:
    if not (isinstance(file, str | os.PathLike) and os.fspath(file)):
        raise InputError(f"Name a file, not {file!r}.")
    return Path(os.path.expanduser(file))  # noqa: PTH111 (Path raises on ~nobody)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A file appears whole or not at all. A pipe or a device is written to as it is."""
    try:
        if path.exists() and not stat.S_ISREG(path.stat().st_mode):
            with path.open("wb") as stream:
                yield stream
            return
        if path.exists() and path.stat().st_size:
            with path.open("rb") as old:
                try:
                    open_lines(old, str(path))
                except InputError:
                    raise InputError(
                        f"{path} exists, and no export made it. Choose another."
                    ) from None
        partial = (path := path.resolve()).with_name(f".{path.name}.{os.getpid()}")
        try:
            with partial.open("wb") as output:
                yield output
                output.flush()
                os.fsync(output.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"'{path}' cannot be written: {error.strerror}.") from None

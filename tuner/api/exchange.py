"""Moving results between databases, and upgrading one."""

from contextlib import suppress
from typing import BinaryIO

from database import Location, Store
from database.exchange.exporting import write_lines
from database.exchange.importing import Imported, Importer, open_lines
from database.schema import REVISION
from search_space.errors import InputError, NotFoundError
from tuner.options.files import File, path_of, replacing


def export_database(file: File, *, db: Location = None) -> dict[str, int]:
    """Writes tasks, jobs and trials as JSON Lines, and counts them. It replaces only an export."""
    with Store(db) as store:
        if not store.tasks():
            raise NotFoundError(f"Nothing is stored in {store.name}.")
        with replacing(path_of(file), "export", _is_export) as output:
            counts = write_lines(store, output)
    return {f"{kind}s": counts[kind] for kind in ("task", "job", "trial")}


def import_database(file: File, *, db: Location = None) -> Imported:
    """Merges an export, with no duplicates. Lines that are damaged are named, and the rest kept."""
    try:
        with path_of(file).open("rb") as source:
            lines = open_lines(source, str(file))
            with Store(db, writable=True) as store:
                return Importer(store).merge(lines)
    except OSError as error:
        raise InputError(f"'{file}' cannot be read: {error.strerror}.") from None


def upgrade_database(*, db: Location = None) -> tuple[str | None, str]:
    """Gives the schema that the database had, None if it was new, and the one that it has."""
    with Store(db, upgrade=True) as store:
        return store.found_revision, REVISION


def _is_export(file: BinaryIO) -> bool:
    with suppress(InputError):
        return bool(open_lines(file, ""))
    return False

"""The files that SQLite keeps beside a database, and who may write to them.

SQLite makes `-wal` and `-shm` as the user who opens the database, with the database's mode. A user
who cannot write to the database cannot remove them again, and they then block everyone's writes.
"""

import fcntl
import os
import shutil
import stat
import threading
from pathlib import Path

LOG, INDEX, JOURNAL = "-wal", "-shm", "-journal"

_reclaiming = threading.Lock()


def beside(file: Path, suffix: str) -> Path:
    """The path of one of SQLite's own files. It follows symbolic links before adding a suffix."""
    return Path(os.path.realpath(file) + suffix)


def can_write(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=True)


def can_write_all(file: Path) -> bool:
    """Whether this user can write to the database, its folder and the files beside it."""
    return can_write(file) and can_write(beside(file, LOG).parent) and not blocking(file)


def blocking(file: Path) -> list[Path]:
    """The files beside a database that this user cannot write to."""
    paths = beside(file, LOG), beside(file, INDEX)
    # Asked twice, since another process may make or remove the file between two questions.
    return [path for path in paths if not can_write(path) and path.exists() and not can_write(path)]


def reclaim(file: Path) -> bool:
    """Makes the files beside a database writable. False if another process still uses them."""
    with _reclaiming:
        mode = stat.S_IMODE(file.stat().st_mode) | stat.S_IWUSR
        for path in blocking(file):
            if path.stat().st_uid == os.geteuid():
                path.chmod(mode)
        if not blocking(file):
            return True
        with file.open("r+b") as locked:
            try:
                # Every connection holds a shared lock on part of the file while it uses the log.
                fcntl.lockf(locked, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                return False
            for path in blocking(file):
                if path.name.endswith(LOG) and path.stat().st_size:
                    _replace_with_copy(path, mode)
                else:
                    path.unlink()  # SQLite builds the index again from the log.
        return True


def _replace_with_copy(path: Path, mode: int) -> None:
    copy = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with path.open("rb") as source, copy.open("xb") as output:
            copy.chmod(mode)
            shutil.copyfileobj(source, output)
            output.flush()
            os.fsync(output.fileno())
        copy.replace(path)
    finally:
        copy.unlink(missing_ok=True)

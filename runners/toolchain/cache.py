"""The cache of built libraries, each under an identity that names all that went into it.

Only this user's own files count. A file's name hashes its identity with its contents, so one that
is damaged, or was moved from another identity's folder, is never used.
"""

import atexit
import hashlib
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from runners.host.hardware import detect
from search_space.ir.workload import Workload

_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH


def checked_identity(workload: Workload, digest: str) -> object:
    """The identity of a kernel that has passed the full check."""
    return workload.key, digest


def find(identity: object, builder: object = None) -> bytes | None:
    """The cached library that `builder`, such as a compiler, made; or without one, that any did."""
    folder = _folder(identity)
    with suppress(OSError):
        for path in folder.glob(f"{_digest(builder)}-*" if builder else "*-*"):
            content = _own_content(path)
            if content and path.name.endswith(_checksum(folder, content)):
                return content
    return None


def keep(identity: object, content: bytes, builder: object = None) -> None:
    """Stores a library if it can. A cache that cannot be written only costs a build next time."""
    folder = _folder(identity)
    with suppress(OSError):
        write(folder / f"{_digest(builder)}-{_checksum(folder, content)}", content)


def write(path: Path, content: bytes) -> None:
    """Writes a file atomically."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)


def root() -> Path:
    folder = os.environ.get("TUNER_CACHE") or platformdirs.user_cache_path("tensor-tuner")
    return Path(folder).absolute()


def private_folder(name: str) -> Path:
    """A folder that no other user can change: in the cache if that is safe, or else temporary."""
    with suppress(OSError):
        (folder := root() / f"{name}-{os.geteuid()}").mkdir(0o700, parents=True, exist_ok=True)
        folder = folder.resolve()
        if _is_own(folder.stat()) and all(_is_safe_parent(p.stat()) for p in folder.parents):
            return folder
    return _temporary_folder(name)


@cache
def _temporary_folder(name: str) -> Path:
    folder = tempfile.mkdtemp(prefix=f"tensor-tuner-{name}-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _is_own(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & _WRITABLE_BY_OTHERS


def _is_safe_parent(status: os.stat_result) -> bool:
    """Whether no other user can rename what is in a folder."""
    is_closed = status.st_mode & stat.S_ISVTX or not status.st_mode & _WRITABLE_BY_OTHERS
    return status.st_uid in (0, os.geteuid()) and bool(is_closed)


def _own_content(path: Path) -> bytes | None:
    """A file's contents, if it is this user's. It is judged once open, so cannot be swapped."""
    with suppress(OSError), os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) and _is_own(status):
            return file.read()
    return None


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]


def _checksum(folder: Path, content: bytes) -> str:
    return hashlib.sha256(folder.name.encode() + content).hexdigest()[:24]


def _folder(identity: object) -> Path:
    return root() / f"libraries-{os.geteuid()}" / _digest((identity, detect()))

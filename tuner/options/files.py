"""Writing the files that a user has named: each whole or not at all, and several together."""

import errno
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from search_space.errors import InputError

File = str | os.PathLike[str]


def path_of(file: File) -> Path:
    if not (isinstance(file, str | os.PathLike) and os.fspath(file)):
        raise InputError(f"Name a file, not {file!r}.")
    if "\0" in os.fsdecode(file):
        raise InputError(f"A file's name cannot hold a NUL, as {os.fspath(file)[:200]!r} does.")
    return Path(os.path.expanduser(file))  # noqa: PTH111 (Path raises on ~nobody)


@contextmanager
def replacing(path: Path, maker: str, is_ours: Callable[[BinaryIO], bool]) -> Iterator[BinaryIO]:
    """A stream whose contents become the file, which must be new, empty or one that `is_ours`."""
    with _naming(path):
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as old:
                if not is_ours(old):
                    raise InputError(f"{path} exists, and no {maker} made it. Choose another.")
    with _Transaction() as transaction, transaction.open(path) as output:
        yield output


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Writes all of these files, and any folders that they need, or changes nothing."""
    with _Transaction() as transaction:
        for path, data in contents.items():
            transaction.make_folder(path.parent)
            with transaction.open(path) as output:
                output.write(data)


def read_existing(path: Path) -> bytes | None:
    """The contents of a file that is about to be replaced, or None if it is no regular file."""
    with _naming(path):
        return path.read_bytes() if path.is_file() else None


@dataclass(frozen=True)
class _Replacement:
    """One file's change. `target` is where the user's `path` leads, through any symlinks."""

    path: Path
    target: Path
    temporary: Path
    backup: Path

    def apply(self, keep_old: bool) -> None:
        with _naming(self.path):
            if keep_old and self.target.exists():
                try:
                    os.link(self.target, self.backup)
                except OSError:  # Not every file system has hard links.
                    self.target.replace(self.backup)
            self.temporary.replace(self.target)

    def undo(self) -> None:
        with _naming(self.path):
            if self.backup.exists():
                self.backup.replace(self.target)
                _discard(self.backup)  # Renaming one link of a file to another leaves both.
            elif not self.temporary.exists():
                self.target.unlink()


class _Transaction:
    """Files that are written under temporary names, and renamed if the block ends normally."""

    def __init__(self) -> None:
        from database.engine.interrupts import DeferredInterrupts  # SQLAlchemy is slow to import.

        self._interrupts = DeferredInterrupts(fatal_too=True)
        self._replacements: list[_Replacement] = []
        self._new_folders: list[Path] = []

    def __enter__(self) -> "_Transaction":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._interrupts:
            try:
                if error_type is None:
                    self._commit()
            finally:
                self._clean_up()

    def make_folder(self, folder: Path) -> None:
        with _naming(folder):
            self._new_folders += [each for each in (folder, *folder.parents) if not each.exists()]
            folder.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        """A stream for the file's new contents. A pipe or a device is written to as it is."""
        with _naming(path):
            try:
                old = path.stat()
            except FileNotFoundError:
                old = None
            if old and not stat.S_ISREG(old.st_mode):
                with path.open("wb") as stream:
                    yield stream
                return
            if old and not os.access(path, os.W_OK):
                raise PermissionError(errno.EACCES, "it is read-only")
            target, stem = path.resolve(), f".tuner-{os.urandom(8).hex()}"
            temporary, backup = target.with_name(f"{stem}.new"), target.with_name(f"{stem}.old")
            self._replacements.append(_Replacement(path, target, temporary, backup))
            create = partial(os.open, mode=0o600 if old else 0o666)
            with open(temporary, "xb", opener=create) as output:
                if old:
                    _copy_permissions(old, output.fileno())
                yield output
                output.flush()
                os.fsync(output.fileno())

    def _commit(self) -> None:
        # One rename happens or does not, so only several need a way back.
        are_several = len(self._replacements) > 1
        with ExitStack() as rollback:
            for replacement in self._replacements:
                if are_several:
                    rollback.callback(replacement.undo)
                replacement.apply(keep_old=are_several)
            rollback.pop_all()
        self._new_folders.clear()
        for replacement in self._replacements:
            _discard(replacement.backup)

    def _clean_up(self) -> None:
        for replacement in self._replacements:
            _discard(replacement.temporary)
        for folder in self._new_folders:
            with suppress(OSError):
                folder.rmdir()


def _discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _copy_permissions(old: os.stat_result, descriptor: int) -> None:
    """Gives a new file the old one's group, owner and mode, as far as the system lets this user."""
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError):
            os.fchown(descriptor, owner, group)
    with suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Turns the system's errors, which often name no file, into ones that name this."""
    try:
        yield
    except OSError as error:
        raise InputError(f"'{path}' cannot be written: {error.strerror or error}.") from None

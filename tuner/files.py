"""Writing a file that a user has named."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from search_space.errors import InputError

File = str | os.PathLike[str]


def path_of(file: File) -> Path:
    if not (isinstance(file, str | os.PathLike) and os.fspath(file)):
        raise InputError(f"Name a file, not {file!r}.")
    return Path(os.path.expanduser(file))  # noqa: PTH111 (Path raises on ~nobody)


@contextmanager
def replacing(path: Path, maker: str, is_ours: Callable[[BinaryIO], bool]) -> Iterator[BinaryIO]:
    """A file appears whole or not at all. A pipe or a device is written to as it is."""
    try:
        if path.exists() and not stat.S_ISREG(path.stat().st_mode):
            with path.open("wb") as stream:
                yield stream
            return
        if path.exists() and path.stat().st_size:
            with path.open("rb") as old:
                if not is_ours(old):
                    raise InputError(f"{path} exists, and no {maker} made it. Choose another.")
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

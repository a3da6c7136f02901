"""Built libraries, by an identity that names everything that went into them.

A file's name is the hash of its contents, so a damaged one is never loaded.
"""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from runners.cpu.compiler import Compiler
from runners.cpu.hardware import detect
from runners.cpu.source import Source
from search_space.workload import Workload


def vetted(workload: Workload, source: Source, compiler: Compiler) -> object:
    """The identity of a kernel that has passed the full check."""
    return workload.key, source.digest, compiler


def find(identity: object) -> Path | None:
    libraries = _folder(identity).glob("*.so")
    return next((path for path in libraries if _digest(path.read_bytes()) == path.stem), None)


def keep(identity: object, content: bytes) -> None:
    """A cache that cannot be written only costs a build next time."""
    with suppress(OSError):
        write(_folder(identity) / f"{_digest(content)}.so", content)


@contextmanager
def built_once(identity: object, build: Callable[[Path], None]) -> Iterator[Path]:
    if path := find(identity):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="tensor-tuner-") as folder:
        build(path := Path(folder, "library.so"))
        keep(identity, path.read_bytes())
        yield path


def write(path: Path, content: bytes) -> None:
    """Whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
        partial.write(content)
    Path(partial.name).replace(path)


def root() -> Path:
    folder = os.environ.get("TUNER_CACHE") or platformdirs.user_cache_path("tensor-tuner")
    return Path(folder).absolute()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def _folder(identity: object) -> Path:
    return root() / "libraries" / _digest(repr((identity, detect())).encode())

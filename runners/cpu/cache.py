"""Built libraries, by an identity that names everything that went into them.

A file's name is the hash of its contents, so a damaged one is never loaded.
"""

import hashlib
import os
import tempfile
from contextlib import suppress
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


def keep(identity: object, library: Path) -> None:
    """A cache that cannot be written only costs a build next time."""
    folder, content = _folder(identity), library.read_bytes()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as partial:
            partial.write(content)
        Path(partial.name).replace(folder / f"{_digest(content)}.so")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def _folder(identity: object) -> Path:
    root = os.environ.get("TUNER_CACHE") or platformdirs.user_cache_path("tensor-tuner")
    return Path(root, "libraries", _digest(repr((identity, detect())).encode())).absolute()

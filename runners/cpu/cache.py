"""Built kernels that have passed the full check on this kind of machine.

A file's name ends in the hash of its contents, so a damaged one is never loaded.
"""

import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

from runners.cpu.compiler import Compiler
from runners.cpu.hardware import detect
from runners.cpu.source import Source
from search_space.workload import Workload


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def _folder(workload: Workload, source: Source, compiler: Compiler) -> Path:
    root = os.environ.get("TUNER_CACHE") or platformdirs.user_cache_path("tensor-tuner")
    identity = (workload.key, source.digest, compiler, detect().name)
    return Path(root, "kernels", _digest(repr(identity).encode())).absolute()


def find(workload: Workload, source: Source, compiler: Compiler) -> Path | None:
    libraries = _folder(workload, source, compiler).glob("*.so")
    return next((path for path in libraries if _digest(path.read_bytes()) == path.stem), None)


def keep(workload: Workload, source: Source, compiler: Compiler, library: Path) -> Path:
    folder, content = _folder(workload, source, compiler), library.read_bytes()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as partial:
        partial.write(content)
    return Path(partial.name).replace(folder / f"{_digest(content)}.so")

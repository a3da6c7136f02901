"""The worker as Ray holds it."""

import hashlib
import os
import pickle
import pkgutil
from contextlib import suppress
from pathlib import Path

from search_space.errors import TunerError


def code_digest() -> str:
    """Of what workers run. They exchange pickles with their driver, so both need the same."""
    root = Path(__file__).parents[3]
    files = (
        path for package in ("runners", "search_space") for path in (root / package).rglob("*")
    )
    sources = sorted(path for path in files if path.suffix in (".py", ".c", ".h", ".cuh"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sources)).hexdigest()


class Actor:
    def __init__(self, worker_class: str, cores: int, gpu: int | None, digest: str):
        if digest != code_digest():
            raise TunerError("its tensor-tuner is not the same as the driver's")
        with suppress(PermissionError):  # Ray lowers its workers' priority, which would add noise.
            os.setpriority(os.PRIO_PROCESS, 0, 0)
        self._worker = pkgutil.resolve_name(worker_class)(cores, gpu)

    def call(self, payload: bytes) -> bytes:
        method, arguments = pickle.loads(payload)
        try:
            return pickle.dumps((getattr(self._worker, method)(*arguments), None))
        except Exception as error:
            self._worker.close()
            if not (isinstance(error, TunerError) and _travels(error)):
                return pickle.dumps((None, TunerError(f"{type(error).__name__}: {error}")))
            return pickle.dumps((None, error))


def _travels(error: Exception) -> bool:
    with suppress(TypeError):
        return bool(pickle.loads(pickle.dumps(error)))
    return False

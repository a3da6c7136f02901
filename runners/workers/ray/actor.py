"""The worker as Ray holds it."""

import hashlib
import os
import pickle
import pkgutil
from contextlib import suppress
from pathlib import Path

from search_space.errors import TunerError


def code_digest() -> str:
    """A digest of the workers' code. They exchange pickles with a driver, so it must match."""
    root = Path(__file__).parents[3]
    files = [*(root / "runners").rglob("*"), *(root / "search_space").rglob("*")]
    sources = sorted(path for path in files if path.suffix in (".py", ".c", ".h", ".cuh"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sources)).hexdigest()


class Actor:
    """A Ray actor that holds one worker, provided that its code has the driver's `digest`."""

    def __init__(self, worker_class: str, cores: int, gpu: int | None, digest: str):
        if digest != code_digest():
            raise TunerError("its tensor-tuner is not the same as the driver's")
        with suppress(PermissionError):  # Ray lowers its workers' priority, which would add noise.
            os.setpriority(os.PRIO_PROCESS, 0, 0)
        self._worker = pkgutil.resolve_name(worker_class)(cores, gpu)

    def call(self, payload: bytes) -> bytes:
        """Runs a pickled call on the worker. Gives its result and its error, pickled."""
        try:
            return pickle.dumps((pickle.loads(payload)(self._worker), None))
        except Exception as error:
            self._worker.close()
            if not (isinstance(error, TunerError) and _survives_pickling(error)):
                return pickle.dumps((None, TunerError(f"{type(error).__name__}: {error}")))
            return pickle.dumps((None, error))


def _survives_pickling(error: Exception) -> bool:
    with suppress(TypeError):
        return bool(pickle.loads(pickle.dumps(error)))
    return False

"""A built kernel, loaded into this process and called on raw addresses."""

import _ctypes
import ctypes
import os
from collections.abc import Sequence
from pathlib import Path

from runners.cpu.source import Signature

Addresses = ctypes.Array[ctypes.c_void_p]

_forked = False


def _note_fork() -> None:
    """OpenMP's threads do not survive a fork, and a team that waits for them hangs."""
    global _forked
    _forked = True


os.register_at_fork(after_in_child=_note_fork)


def addresses(values: Sequence[int]) -> Addresses:
    return (ctypes.c_void_p * len(values))(*values)


class Library:
    """Each call takes the addresses of the parameters, the prepared constants and the scratch."""

    def __init__(self, path: Path, signature: Signature):
        self.signature = signature
        self._handle = handle = ctypes.CDLL(str(path))
        self._prepare, self._run, self._time = (
            handle.tuner_prepare,
            handle.tuner_run,
            handle.tuner_time,
        )
        self._prepare.restype = self._run.restype = None
        self._time.restype = ctypes.c_double

    def prepare(self, arguments: Addresses) -> None:
        self._prepare(arguments, 1 if _forked else self.signature.threads)

    def run(self, arguments: Addresses) -> None:
        self._run(arguments, 1 if _forked else self.signature.threads)

    def time(self, arguments: Addresses, calls: int) -> float:
        """Mean seconds of one call, measured in C."""
        return float(self._time(arguments, self.signature.threads, ctypes.c_long(calls)))

    def unload(self) -> None:
        """The library must have been linked so that OpenMP's threads outlive it."""
        _ctypes.dlclose(self._handle._handle)  # type: ignore[attr-defined]

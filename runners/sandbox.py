"""A child process for code that may crash, hang or exhaust memory.

It is a fresh interpreter that imports only this package: never the user's main module.
"""

import mmap
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

from search_space.records import Outcome, Status

_POLL_SECONDS = 0.02
_START = "import sys; sys.path[:] = sys.argv[4:]; from runners.sandbox_child import serve; serve()"


class SandboxFailure(Exception):
    def __init__(self, status: Status, reason: str):
        super().__init__(reason)
        self.outcome = Outcome(status, reason=reason)


class Sandbox:
    """Holds one object, and calls its methods. After a `SandboxFailure` the process is gone.

    The child ends, and removes `folder`, when this process does, however that comes about.
    """

    def __init__(self, folder: Path, environment: Mapping[str, str]):
        self._channel, far_end = Pipe()
        lifeline, self._lifeline = os.pipe()
        # Our own root goes first, so that a user's own `runners` cannot stand in for ours.
        path = [str(Path(__file__).parents[1]), *filter(None, sys.path)]
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-c",
                _START,
                str(far_end.fileno()),
                str(lifeline),
                str(folder),
                *path,
            ],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=(far_end.fileno(), lifeline),
            env={**os.environ, **environment},
            start_new_session=True,
        )
        far_end.close()
        os.close(lifeline)

    def send(self, method: str, *arguments: object) -> None:
        """Starts a call. A `method` of the form `module:Class` makes the object to hold."""
        try:
            self._channel.send((method, arguments))
        except ConnectionError:
            raise self._died() from None

    def receive(self, seconds: float, memory: int) -> Any:
        """The result of the oldest call, if it comes within `seconds` and `memory` bytes."""
        # Polls are counted, not the clock, so that a suspended job is not taken for a hung one.
        for _ in range(int(seconds / _POLL_SECONDS) + 1):
            if self._channel.poll(_POLL_SECONDS):
                break
            if self._resident_bytes() > memory:
                raise self._ended(Status.OUT_OF_MEMORY, f"used more than {memory >> 20} MiB")
        else:
            raise self._ended(Status.TIMED_OUT, f"still running after {seconds:.1f} s")
        try:
            succeeded, result = self._channel.recv()
        except (EOFError, ConnectionError):
            raise self._died() from None
        if not succeeded:
            raise self._ended(*result)
        return result

    def close(self) -> None:
        if not self._channel.closed:
            self._process.kill()
            self._process.wait()
            self._channel.close()
            os.close(self._lifeline)

    def _resident_bytes(self) -> int:
        return int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[1]) * mmap.PAGESIZE

    def _ended(self, status: Status, reason: str) -> SandboxFailure:
        self.close()
        return SandboxFailure(status, reason)

    def _died(self) -> SandboxFailure:
        code = self._process.wait()
        how = f"{signal.Signals(-code).name}: {signal.strsignal(-code)}" if code < 0 else None
        return self._ended(Status.CRASHED, how or f"the process exited with status {code}")

"""A child process for code that may crash, hang or exhaust memory."""

import mmap
import os
import queue
import signal
from collections.abc import Mapping
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any, Self

from runners.host.children import start_child
from search_space.errors import TunerError
from search_space.records import Outcome, Status

_POLL_SECONDS = 0.02


class SandboxFailure(Exception):
    def __init__(self, status: Status, reason: str):
        super().__init__(reason)
        self.outcome = Outcome(status, reason=reason)


class SandboxKilled(SandboxFailure):
    """From outside, by a person or by the system: no kernel raises SIGKILL."""

    def __init__(self) -> None:
        super().__init__(Status.OUT_OF_MEMORY, "killed by SIGKILL, as when memory runs out")


class Sandbox:
    """Holds one object, and calls its methods. After a `SandboxFailure` the process is gone.

    The child ends when this process does, however that comes about.
    """

    def __init__(self, environment: Mapping[str, str]):
        self._channel, far_end = Pipe()
        lifeline, self._lifeline = os.pipe()
        descriptors = far_end.fileno(), lifeline
        self._process = start_child(
            "runners.measuring.sandbox_child", descriptors, descriptors, environment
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
        if isinstance(result, TunerError) and not succeeded:
            self.close()
            raise result  # The machine's fault or the job's, so it is no trial's outcome.
        if not succeeded:
            raise self._ended(*result)
        return result

    def kill(self) -> None:
        self._process.kill()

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
        if (code := self._process.wait()) == -signal.SIGKILL:
            self.close()
            return SandboxKilled()
        how = f"{signal.Signals(-code).name}: {signal.strsignal(-code)}" if code < 0 else None
        return self._ended(Status.CRASHED, how or f"the process exited with status {code}")


class SandboxedObject:
    """A bench in a sandbox, made again after each failure. `maker` is its class and arguments.

    Making it may take `seconds`, and it may use `memory` bytes.
    """

    def __init__(
        self, maker: tuple[Any, ...], environment: Mapping[str, str], seconds: float, memory: int
    ):
        self._maker, self._environment = maker, environment
        self._seconds, self._memory = seconds, memory
        self.sandbox: Sandbox | None = None
        self.check_seconds, self._ready, self._retired = 0.0, False, False

    def start(self) -> Sandbox:
        """It works out the reference while the first candidates are made."""
        self.sandbox, self._ready = Sandbox(self._environment), False
        self.sandbox.send(*self._maker)
        return self.sandbox

    def call(self, seconds: float, method: str, *arguments: object) -> Any:
        """A sandbox that is killed from outside says nothing of the kernel, so that goes again."""
        try:
            return self._call_once(seconds, method, *arguments)
        except SandboxKilled:
            return self._call_once(seconds, method, *arguments)

    def retire(self) -> None:
        """Ends a call that another thread is in."""
        self._retired = True
        if sandbox := self.sandbox:
            sandbox.kill()

    def close(self) -> None:
        if self.sandbox:
            self.sandbox.close()
            self.sandbox = None

    def _call_once(self, seconds: float, method: str, *arguments: object) -> Any:
        if self._retired:
            raise SandboxKilled
        sandbox = self.sandbox or self.start()
        try:
            if not self._ready:
                sandbox.receive(self._seconds, self._memory)
                sandbox.send("check_seconds")
                self.check_seconds, self._ready = sandbox.receive(self._seconds, self._memory), True
            sandbox.send(method, *arguments)
            return sandbox.receive(seconds, self._memory)
        except SandboxFailure as failure:
            self.sandbox = None
            if self._ready or isinstance(failure, SandboxKilled):
                raise
            raise TunerError(f"The reference could not be worked out: {failure}") from None
        except TunerError:
            self.sandbox = None
            raise


class SandboxPool:
    """So many of them, each started when it is first needed, for as many threads to call."""

    def __init__(self, count: int, maker: tuple[Any, ...], seconds: float, memory: int):
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
        self.all = [SandboxedObject(maker, environment, seconds, memory) for _ in range(count)]
        self._idle: queue.LifoQueue[SandboxedObject] = queue.LifoQueue()
        for resident in reversed(self.all):
            self._idle.put(resident)

    def __enter__(self) -> Self:
        self.all[0].start()
        return self

    def __exit__(self, *_: object) -> None:
        """Calls that are under way fail, and so do later ones."""
        for resident in self.all:
            resident.retire()
        for resident in [self._idle.get() for _ in self.all]:
            resident.close()
            self._idle.put(resident)

    def call(self, seconds: float, method: str, *arguments: object) -> Any:
        resident = self._idle.get()
        try:
            return resident.call(seconds, method, *arguments)
        finally:
            self._idle.put(resident)

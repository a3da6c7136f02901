"""A child process for code that may crash, hang or exhaust memory."""

import mmap
import os
import queue
import signal
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Pipe
from operator import methodcaller
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar, cast

from runners.host.children import start_child
from search_space.errors import TunerError
from search_space.records import Outcome, Status

_POLL_SECONDS = 0.02


class Sandboxable(Protocol):
    """An object that a sandbox can hold."""

    def check_seconds(self) -> float: ...


Held = TypeVar("Held", bound=Sandboxable, covariant=True)


class SandboxFailure(Exception):
    """A call crashed, hung or ran out of memory, as its `outcome` says."""

    def __init__(self, status: Status, reason: str):
        super().__init__(reason)
        self.outcome = Outcome(status, reason=reason)


class SandboxKilled(SandboxFailure):
    """The sandbox was killed from outside, by a person or the system: no kernel raises SIGKILL."""

    def __init__(self) -> None:
        super().__init__(Status.OUT_OF_MEMORY, "killed by SIGKILL, as when memory runs out")


@dataclass
class _Proxy:
    """Stands for an object in a sandbox, and forwards the calls of its methods."""

    _forward: Callable[[methodcaller], object]

    def __getattr__(self, name: str) -> Callable[..., object]:
        return lambda *arguments, **named: self._forward(methodcaller(name, *arguments, **named))


@dataclass
class Sandbox(Generic[Held]):
    """A child process that holds one object, and is started again after each failure.

    `make` must pickle, and may take `seconds`. The child may use `memory` bytes, and it ends when
    this process does, however that comes about.
    """

    make: Callable[[], Held]
    environment: Mapping[str, str]
    seconds: float
    memory: int
    check_seconds: float = 0.0
    _running: bool = False
    _retired: bool = False

    def start(self) -> None:
        """Starts making the object and returns, so that the caller can work meanwhile."""
        self._channel, far_end = Pipe()
        lifeline, self._lifeline = os.pipe()
        ends, module = (far_end.fileno(), lifeline), "runners.measuring.sandbox_child"
        self._process = start_child(module, ends, ends, self.environment)
        far_end.close()
        os.close(lifeline)
        self._running, self._ready = True, False
        self._send(self.make)

    def proxy(self, seconds: float) -> Held:
        """The object, for calls that raise `SandboxFailure` if they fail or last over `seconds`."""
        return cast(Held, _Proxy(partial(self._call, seconds)))

    def retire(self) -> None:
        """Makes later calls fail, and one that another thread is in."""
        self._retired = True
        if self._running:
            self._process.kill()

    def close(self) -> None:
        if self._running:
            self._running = False
            self._process.kill()
            self._process.wait()
            self._channel.close()
            os.close(self._lifeline)

    def _call(self, seconds: float, request: methodcaller) -> object:
        try:
            return self._call_once(seconds, request)
        except SandboxKilled:  # That says nothing of the kernel, so the call is made again.
            return self._call_once(seconds, request)

    def _call_once(self, seconds: float, request: methodcaller) -> object:
        if self._retired:
            raise SandboxKilled
        try:
            if not self._running:
                self.start()
            if not self._ready:
                self.check_seconds, self._ready = self._receive(self.seconds), True
            self._send(request)
            return self._receive(seconds)
        except (SandboxFailure, TunerError) as failure:
            self.close()
            if self._ready or isinstance(failure, SandboxKilled | TunerError):
                raise
            raise TunerError(f"The reference could not be worked out: {failure}") from None

    def _send(self, request: Callable[..., object]) -> None:
        try:
            self._channel.send(request)
        except ConnectionError:
            raise self._cause_of_death() from None

    def _receive(self, seconds: float) -> Any:
        # Polls are counted, not the clock, so that a suspended job is not taken for a hung one.
        for _ in range(int(seconds / _POLL_SECONDS) + 1):
            if self._channel.poll(_POLL_SECONDS):
                break
            pages = int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[1])
            if pages * mmap.PAGESIZE > self.memory:
                reason = f"used more than {self.memory >> 20} MiB"
                raise SandboxFailure(Status.OUT_OF_MEMORY, reason)
        else:
            raise SandboxFailure(Status.TIMED_OUT, f"still running after {seconds:.1f} s")
        try:
            succeeded, result = self._channel.recv()
        except (EOFError, ConnectionError):
            raise self._cause_of_death() from None
        if succeeded:
            return result
        # A `TunerError` is the machine's fault or the job's, so it is no trial's outcome.
        raise result if isinstance(result, TunerError) else SandboxFailure(*result)

    def _cause_of_death(self) -> SandboxFailure:
        if (code := self._process.wait()) == -signal.SIGKILL:
            return SandboxKilled()
        how = f"{signal.Signals(-code).name}: {signal.strsignal(-code)}" if code < 0 else None
        return SandboxFailure(Status.CRASHED, how or f"the process exited with status {code}")


class SandboxPool(Generic[Held]):
    """Sandboxes of the same object, for as many threads to call. Each starts when first needed."""

    def __init__(self, count: int, make: Callable[[], Held], seconds: float, memory: int):
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
        self.all = [Sandbox(make, environment, seconds, memory) for _ in range(count)]
        self._idle: queue.LifoQueue[Sandbox[Held]] = queue.LifoQueue()
        for sandbox in reversed(self.all):
            self._idle.put(sandbox)

    def __enter__(self) -> Self:
        self.all[0].start()
        return self

    def __exit__(self, *_: object) -> None:
        for sandbox in self.all:
            sandbox.retire()
        for sandbox in [self._idle.get() for _ in self.all]:
            sandbox.close()
            self._idle.put(sandbox)

    def proxy(self, seconds: float) -> Held:
        """Like `Sandbox.proxy`, but each call goes to whichever sandbox is idle."""
        return cast(Held, _Proxy(partial(self._call, seconds)))

    def _call(self, seconds: float, request: methodcaller) -> object:
        sandbox = self._idle.get()
        try:
            return sandbox._call(seconds, request)
        finally:
            self._idle.put(sandbox)

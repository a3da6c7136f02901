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


class Sandbox:
    """A child process that holds one object. After a `SandboxFailure` the process is gone.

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

    def send(self, request: Callable[..., object]) -> None:
        """Starts a call. The first request makes the object, and later ones are applied to it."""
        try:
            self._channel.send(request)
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


@dataclass
class _Proxy:
    """Stands for an object in a sandbox, and forwards the calls of its methods."""

    _forward: Callable[[methodcaller], object]

    def __getattr__(self, name: str) -> Callable[..., object]:
        return lambda *arguments, **named: self._forward(methodcaller(name, *arguments, **named))


@dataclass
class SandboxedObject(Generic[Held]):
    """An object in a sandbox, made again after each failure by `make`, which must pickle.

    Making it may take `seconds`, and it may use `memory` bytes.
    """

    make: Callable[[], Held]
    environment: Mapping[str, str]
    seconds: float
    memory: int
    sandbox: Sandbox | None = None
    check_seconds: float = 0.0
    _ready: bool = False
    _retired: bool = False

    def start(self) -> Sandbox:
        """Starts making the object and returns, so that the caller can work meanwhile."""
        self.sandbox, self._ready = Sandbox(self.environment), False
        self.sandbox.send(self.make)
        return self.sandbox

    def proxy(self, seconds: float) -> Held:
        """The object, for calls that raise `SandboxFailure` if they fail or last over `seconds`."""
        return cast(Held, _Proxy(partial(self._call, seconds)))

    def retire(self) -> None:
        """Ends a call that another thread is in."""
        self._retired = True
        if sandbox := self.sandbox:
            sandbox.kill()

    def close(self) -> None:
        if self.sandbox:
            self.sandbox.close()
            self.sandbox = None

    def _call(self, seconds: float, request: methodcaller) -> object:
        try:
            return self._call_once(seconds, request)
        except SandboxKilled:  # That says nothing of the kernel, so the call is made again.
            return self._call_once(seconds, request)

    def _call_once(self, seconds: float, request: methodcaller) -> object:
        if self._retired:
            raise SandboxKilled
        sandbox = self.sandbox or self.start()
        try:
            if not self._ready:
                self.check_seconds, self._ready = sandbox.receive(self.seconds, self.memory), True
            sandbox.send(request)
            return sandbox.receive(seconds, self.memory)
        except SandboxFailure as failure:
            self.sandbox = None
            if self._ready or isinstance(failure, SandboxKilled):
                raise
            raise TunerError(f"The reference could not be worked out: {failure}") from None
        except TunerError:
            self.sandbox = None
            raise


class SandboxPool(Generic[Held]):
    """Copies of a sandboxed object, for as many threads to call. Each starts when first needed."""

    def __init__(self, count: int, make: Callable[[], Held], seconds: float, memory: int):
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
        self.all = [SandboxedObject(make, environment, seconds, memory) for _ in range(count)]
        self._idle: queue.LifoQueue[SandboxedObject[Held]] = queue.LifoQueue()
        for copy in reversed(self.all):
            self._idle.put(copy)

    def __enter__(self) -> Self:
        self.all[0].start()
        return self

    def __exit__(self, *_: object) -> None:
        """Calls that are under way fail, and so do later ones."""
        for copy in self.all:
            copy.retire()
        for copy in [self._idle.get() for _ in self.all]:
            copy.close()
            self._idle.put(copy)

    def proxy(self, seconds: float) -> Held:
        """Like `SandboxedObject.proxy`, but each call goes to whichever copy is idle."""
        return cast(Held, _Proxy(partial(self._call, seconds)))

    def _call(self, seconds: float, request: methodcaller) -> object:
        copy = self._idle.get()
        try:
            return copy._call(seconds, request)
        finally:
            self._idle.put(copy)

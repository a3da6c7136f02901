"""The driver's side of a Ray cluster."""

import os
import pickle
import shutil
import signal
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Pipe
from operator import methodcaller
from typing import Any

from runners.host.children import start_child
from runners.workers.base import Call, Fleet, WorkerHandle, WorkerLost
from runners.workers.ray.launching import check_address, environment, private_folder
from runners.workers.ray.messages import Joined, Left, Message, Ready, Reply, Request
from runners.workers.worker import Worker
from search_space.errors import InputError, Outage, TunerError

SILENCE_SECONDS = 1800.0
"""A worker that owes an answer for this long is replaced. Its own limits are shorter."""
_START_SECONDS = 120.0
_STRAGGLER_SECONDS = 15.0
_SHOWN_WAIT_SECONDS = 0.5


@dataclass
class _Remote:
    """A worker on the cluster: its `pending` calls, and when it was last `heard` or idle."""

    joined: Joined
    handle: WorkerHandle | None = None
    pending: deque[tuple[str, Call[Any]]] = field(default_factory=deque)
    heard: float = 0.0


class RayFleet(Fleet):
    """A worker on each node of a Ray cluster, reached through the gateway process."""

    is_remote = True

    def __init__(
        self,
        address: str,
        gpus: bool,
        worker_class: str = "runners.workers.worker:Worker",
        copies: int = 1,
    ):
        check_address(address)
        self.name = "This machine" if address == "local" else f"The Ray cluster at {address}"
        self.workers, self._remotes, self._ready = [], dict[int, _Remote](), False
        self._problems: dict[str, str] = {}
        self._folder, self._checked = private_folder(), 0.0
        self._channel, far_end = Pipe()
        with far_end:
            arguments = far_end.fileno(), address, self._folder, worker_class, copies, int(gpus)
            variables = environment(address, self._folder)
            module = "runners.workers.ray.gateway"
            self._gateway = start_child(module, arguments, arguments[:1], variables, self._folder)
        try:
            self._await_first_workers()
        except BaseException:
            self.close()
            raise

    @property
    def problems(self) -> list[str]:  # type: ignore[override]
        return [f"{node}: {problem}" for node, problem in self._problems.items()]

    def wait(self, seconds: float) -> None:
        try:
            while self._channel.poll(min(seconds, _SHOWN_WAIT_SECONDS)):
                self._take(self._channel.recv())
                seconds = 0
        except (EOFError, ConnectionError):
            raise self._gone() from None
        if (now := time.monotonic()) > self._checked + _SHOWN_WAIT_SECONDS:
            self._checked = now
            self._check_silent_workers(now)

    def close(self) -> None:
        self._channel.close()
        try:
            os.waitid(os.P_PID, self._gateway.pid, os.WEXITED | os.WNOWAIT)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self._gateway.pid, signal.SIGKILL)
            self._gateway.wait()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _await_first_workers(self) -> None:
        end = time.monotonic() + _START_SECONDS
        while not self._ready or any(not remote.handle for remote in self._remotes.values()):
            count = len(self.workers)
            self.wait(1.0)
            if len(self.workers) > count:
                end = time.monotonic() + _STRAGGLER_SECONDS
            if time.monotonic() > end:
                if self.workers:
                    return
                raise TunerError(f"{self.name} started no worker within {_START_SECONDS:.0f} s.")

    def _check_silent_workers(self, now: float) -> None:
        for worker, remote in self._remotes.items():
            silence = now - remote.heard if remote.pending else 0
            if silence > SILENCE_SECONDS:
                self._send(Request(worker, None))
            elif (
                silence > _SHOWN_WAIT_SECONDS and remote.pending[0][0] == Worker.begin_turn.__name__
            ):
                self.on_wait()

    def _call(self, worker: int, method: str, *arguments: Any, **options: Any) -> Call[Any]:
        if not (remote := self._remotes.get(worker)):
            return Call(self, True, lost=WorkerLost())
        if not remote.pending:
            remote.heard = time.monotonic()
        self._send(Request(worker, pickle.dumps(methodcaller(method, *arguments, **options))))
        remote.pending.append((method, Call(self)))
        return remote.pending[-1][1]

    def _send(self, request: Request) -> None:
        try:
            self._channel.send(request)
        except ConnectionError:
            raise self._gone() from None

    def _gone(self) -> Outage:
        return Outage(f"{self.name} was lost, or would not have this driver.")

    def _take(self, message: Message) -> None:
        match message:
            case Ready(None):
                self._ready = True
            case Ready(error):
                kind = Outage if self._ready else InputError
                raise kind(f"{self.name} cannot be used: {error}")
            case Joined():
                self._remotes[message.worker] = _Remote(message)
            case Left(worker, reason) if remote := self._remotes.pop(worker, None):
                if remote.handle:
                    self.workers.remove(remote.handle)
                else:
                    self._problems[remote.joined.node] = reason
                for _, call in remote.pending:
                    call.done, call.lost = True, WorkerLost()
            case Reply(worker, payload) if remote := self._remotes.get(worker):
                self._answered(remote, *pickle.loads(payload))

    def _answered(self, remote: _Remote, value: Any, error: TunerError | None) -> None:
        worker, node, is_colocated = remote.joined
        if remote.handle:
            call, remote.heard = remote.pending.popleft()[1], time.monotonic()
            call.done, call.value, call.lost = True, value, WorkerLost(error) if error else None
        elif error:
            self._problems[node] = str(error)
            del self._remotes[worker]
        else:
            remote.handle = WorkerHandle(node, value, is_colocated, partial(self._call, worker))
            self.workers.append(remote.handle)
            self._problems.pop(node, None)

"""The process that is Ray's driver: it keeps an actor on each node, and relays calls to them."""

import itertools
import os
import pickle
import queue
import shutil
import signal
import sys
import threading
import time
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from operator import methodcaller
from typing import Any, NoReturn

from runners.host.hardware import usable_cores
from runners.workers.ray.actor import Actor, code_digest
from runners.workers.ray.messages import Joined, Left, Message, Ready, Reply, Request
from runners.workers.worker import Worker

_POLL_SECONDS = 0.5
_STORE_BYTES = 128 << 20
_LEAVING_SECONDS = 10.0
_LONGEST_REST_SECONDS = 60.0
_DESCRIBE = pickle.dumps(methodcaller(Worker.describe.__name__))


@dataclass
class _Slot:
    """A node's place for one actor. After each failure to start one, it rests for longer."""

    worker: int | None = None
    failures: int = 0
    rests_until: float = 0.0
    actor: Any = None
    pending: deque[Future[bytes]] = field(default_factory=deque)


class Gateway:
    """Keeps so many `copies` of an actor on each node and, with `gpus`, one for each GPU.

    Other threads only queue events, which the main thread runs in order.
    """

    def __init__(
        self, channel: Connection, folder: str, worker_class: str, copies: int, gpus: bool
    ):
        self._channel, self._folder, self._gpus = channel, folder, gpus
        self._worker_class, self._copies, self._digest = worker_class, copies, code_digest()
        self._events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._slots: dict[tuple[str, int], _Slot] = {}
        self._running: dict[int, _Slot] = {}
        self._numbers, self._connected = itertools.count(), False

    def run(self, address: str) -> NoReturn:
        threading.Thread(target=self._listen, daemon=True).start()
        import ray

        try:
            self._connect(address)
            self._fill_slots(ray.nodes())  # type: ignore[no-untyped-call]
            self._send(Ready())
            threading.Thread(target=self._watch, daemon=True).start()
            while event := self._events.get():
                event()
        except Exception as error:
            self._send(Ready(_cause(error)))
        finally:
            try:
                ray.shutdown(wait_for_processes=True)
            finally:
                self._exit()

    def _connect(self, address: str) -> None:
        import ray

        options: dict[str, Any] = {"log_to_driver": False}
        if address == "local":
            options.update(num_cpus=usable_cores(), num_gpus=None if self._gpus else 0)
            options.update(object_store_memory=_STORE_BYTES, _temp_dir=self._folder)
            options.update(include_dashboard=False)
        context = ray.init(address, **options)
        self._own_node = None if "://" in address else context.address_info["node_id"]  # type: ignore[attr-defined]
        self._actor_class, self._connected = ray.remote(Actor), True

    def _listen(self) -> None:
        """Queues the driver's requests until it goes, however that comes about."""
        with suppress(Exception):
            while True:
                self._events.put(partial(self._relay, self._channel.recv()))
        self._events.put(None)
        time.sleep(_LEAVING_SECONDS * self._connected)
        self._exit()

    def _exit(self) -> NoReturn:
        """Ends this process's group, which holds all that Ray started here."""
        shutil.rmtree(self._folder, ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)
        raise SystemExit

    def _watch(self) -> None:
        import ray

        with suppress(Exception):
            while True:
                time.sleep(_POLL_SECONDS)
                self._events.put(partial(self._fill_slots, ray.nodes()))  # type: ignore[no-untyped-call]
        self._events.put(None)

    def _fill_slots(self, nodes: list[dict[str, Any]]) -> None:
        usable = {n["NodeID"]: n for n in nodes if n["Alive"] and n["Resources"].get("CPU", 0) >= 1}
        for (name, _), slot in self._slots.items():
            if name not in usable and slot.worker is not None:
                self._drop(slot.worker, "its node was lost")
        for name, node in usable.items():
            gpus = int(node["Resources"].get("GPU", 0)) if self._gpus else 0
            for number in range(-self._copies, gpus):
                slot = self._slots.setdefault((name, number), _Slot())
                if slot.worker is None and time.monotonic() > slot.rests_until:
                    self._start(slot, node, number if number >= 0 else None)

    def _start(self, slot: _Slot, node: dict[str, Any], gpu: int | None) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        # It reserves nothing: jobs that share a machine take turns, as they do without Ray.
        place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        placed = self._actor_class.options(num_cpus=0, scheduling_strategy=place)
        cores = int(node["Resources"]["CPU"])
        slot.actor = placed.remote(self._worker_class, cores, gpu, self._digest)
        slot.worker = worker = next(self._numbers)
        slot.failures += 1
        self._running[worker] = slot
        name = node["NodeManagerAddress"] + ("" if gpu is None else f", GPU {gpu}")
        self._send(Joined(worker, name, node["NodeID"] == self._own_node))
        self._relay(Request(worker, _DESCRIBE))

    def _relay(self, request: Request) -> None:
        if request.payload is None:
            self._drop(request.worker, "it stopped answering")
        elif slot := self._running.get(request.worker):
            future = slot.actor.call.remote(request.payload).future()
            slot.pending.append(future)
            reply = partial(self._reply, request.worker)
            future.add_done_callback(lambda _: self._events.put(reply))

    def _reply(self, worker: int) -> None:
        while (slot := self._running.get(worker)) and slot.pending and slot.pending[0].done():
            if error := (future := slot.pending.popleft()).exception():
                self._drop(worker, _cause(error))
            else:
                slot.failures = 0
                self._send(Reply(worker, future.result()))

    def _drop(self, worker: int, reason: str) -> None:
        import ray

        if slot := self._running.pop(worker, None):
            rest = min(_LONGEST_REST_SECONDS, 4.0**slot.failures - 1)
            slot.worker, slot.rests_until = None, time.monotonic() + rest
            slot.failures = min(slot.failures, 8)
            slot.pending.clear()
            ray.kill(slot.actor)
            self._send(Left(worker, reason))

    def _send(self, message: Message) -> None:
        with suppress(OSError):
            self._channel.send(message)


def _cause(error: BaseException) -> str:
    """The line of an error that says what happened. Ray's errors hold whole tracebacks."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    has_traceback = any("Traceback" in line or 'File "' in line for line in lines)
    return (lines[-1] if has_traceback else lines[0]).strip()


def serve() -> None:
    channel, address, folder, worker_class, copies, gpus = sys.argv[1:7]
    Gateway(Connection(int(channel)), folder, worker_class, int(copies), gpus == "1").run(address)

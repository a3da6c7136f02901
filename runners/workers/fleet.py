"""The workers that a driver can call, and the simplest such fleet: this machine, in process."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from runners.workers.worker import Machine, Worker
from search_space.errors import InputError, TunerError


class WorkerLost(Exception):
    """A worker went away; or with an `error`, it cannot go on."""

    def __init__(self, error: TunerError | None = None):
        super().__init__(error)
        self.error = error


@dataclass(eq=False)
class Call:
    """A call of a worker's method. A worker takes its calls in order."""

    fleet: "Fleet"
    done: bool = False
    value: Any = None
    lost: WorkerLost | None = None

    def result(self) -> Any:
        while not self.done:
            self.fleet.wait(1.0)
        if self.lost:
            raise self.lost
        return self.value


@dataclass(eq=False)
class WorkerHandle:
    """A driver's hold on one worker. The driver keeps still while one `beside` it is timing."""

    name: str
    machine: Machine
    beside: bool
    call: Callable[..., Call]


class Fleet(ABC):
    """`links` and `problems`, which say why a node has no worker, change while it `wait`s."""

    name: str
    is_remote: bool
    links: list[WorkerHandle]
    problems: list[str]
    on_wait: Callable[[], None] = staticmethod(lambda: None)
    """Called while a worker waits for its machine's turn."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def wait(self, seconds: float) -> None:
        """Returns once something has happened, or after that long."""

    @abstractmethod
    def close(self) -> None: ...


class LocalFleet(Fleet):
    name, is_remote = "This machine", False

    def __init__(self, gpus: bool = False):
        """With `gpus`, it has a worker on the first GPU too."""
        self._workers, self.links, self.problems = [Worker(), *[Worker(gpu=0)] * gpus], [], []
        for worker in self._workers:
            try:
                self.links.append(
                    WorkerHandle(self.name, worker.describe(), True, partial(self._call, worker))
                )
            except InputError as error:
                self.problems.append(str(error))

    def wait(self, seconds: float) -> None:
        """Each call is done by the time that it returns."""

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _call(self, worker: Worker, method: str, *arguments: object) -> Call:
        arguments += (self.on_wait,) * (method == "begin")
        return Call(self, True, getattr(worker, method)(*arguments))


def open_fleet(ray: str | None, gpus: bool) -> Fleet:
    """Without `gpus`, none is looked for, which saves a second."""
    if ray is None:
        return LocalFleet(gpus)
    from runners.workers.ray.ray_fleet import RayFleet

    return RayFleet(ray, gpus)

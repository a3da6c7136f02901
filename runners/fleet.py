"""The workers that a driver can call, and the simplest such fleet: this machine, in process."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from runners.worker import Machine, Worker
from search_space.errors import TunerError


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
class Link:
    """A driver's hold on one worker. The driver keeps still while one `beside` it is timing."""

    name: str
    machine: Machine
    beside: bool
    call: Callable[..., Call]


class Fleet(ABC):
    """`links` and `problems`, which say why a node has no worker, change while it `wait`s."""

    name: str
    is_remote: bool
    links: list[Link]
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

    def __init__(self) -> None:
        self._worker, self.problems = Worker(), []
        self.links = [Link(self.name, self._worker.describe(), True, self._call)]

    def wait(self, seconds: float) -> None:
        """Each call is done by the time that it returns."""

    def close(self) -> None:
        self._worker.close()

    def _call(self, method: str, *arguments: object) -> Call:
        arguments += (self.on_wait,) * (method == "begin")
        return Call(self, True, getattr(self._worker, method)(*arguments))


def open_fleet(ray: str | None) -> Fleet:
    if ray is None:
        return LocalFleet()
    from runners.cluster.fleet import RayFleet

    return RayFleet(ray)

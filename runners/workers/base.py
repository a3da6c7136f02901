"""What every fleet gives a driver: handles on its workers, and typed calls of their methods."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

from runners.workers.worker import Machine, Worker
from search_space.errors import TunerError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class WorkerLost(Exception):
    """A worker went away; or with an `error`, it cannot go on."""

    def __init__(self, error: TunerError | None = None):
        super().__init__(error)
        self.error = error


@dataclass(eq=False)
class Call(Generic[Result]):
    """The future result of a worker's method. A worker takes its calls in order."""

    fleet: "Fleet"
    done: bool = False
    value: Result | None = None
    lost: WorkerLost | None = None

    def result(self) -> Result:
        """Waits for the result. Raises `WorkerLost` if there will be none."""
        while not self.done:
            self.fleet.wait(1.0)
        if self.lost:
            raise self.lost
        return cast(Result, self.value)


@dataclass(eq=False)
class WorkerHandle:
    """A driver's reference to one worker, which `is_colocated` if it is on the driver's machine."""

    name: str
    machine: Machine
    is_colocated: bool
    send: Callable[..., Call[Any]]

    def call(
        self,
        method: Callable[Concatenate[Worker, Arguments], Result],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Call[Result]:
        """Starts a method on the worker, as in `handle.call(Worker.full_check, schedule)`."""
        return self.send(method.__name__, *arguments, **options)


class Fleet(AbstractContextManager["Fleet"]):
    """The workers that a driver can call. They may join and leave while it `wait`s."""

    name: str
    is_remote: bool
    workers: list[WorkerHandle]
    problems: list[str]
    """Why some nodes have no worker."""
    on_wait: Callable[[], None] = staticmethod(lambda: None)
    """Called while a worker waits for its machine's turn."""

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def wait(self, seconds: float) -> None:
        """Returns once something has happened, or after that long."""

    @abstractmethod
    def close(self) -> None: ...

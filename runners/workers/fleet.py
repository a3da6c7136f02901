"""Opens the fleet that a job asks for: this machine's workers in this process, or a Ray cluster."""

from functools import partial
from typing import Any

from runners.workers.base import Call, Fleet, WorkerHandle
from runners.workers.worker import Worker
from search_space.errors import InputError


class LocalFleet(Fleet):
    """A worker for this machine's processor and, with `gpus`, one for its first GPU."""

    name, is_remote = "This machine", False

    def __init__(self, gpus: bool = False):
        self._workers = [Worker(), Worker(gpu=0)] if gpus else [Worker()]
        self.workers, self.problems = [], []
        for worker in self._workers:
            try:
                send = partial(self._send, worker)
                self.workers.append(WorkerHandle(self.name, worker.describe(), True, send))
            except InputError as error:
                self.problems.append(str(error))

    def wait(self, seconds: float) -> None:
        """Returns at once: each call is done by the time that it returns."""

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _send(self, worker: Worker, method: str, *arguments: Any, **options: Any) -> Call[Any]:
        worker.on_wait = self.on_wait
        return Call(self, True, getattr(worker, method)(*arguments, **options))


def open_fleet(ray: str | None, gpus: bool) -> Fleet:
    """The fleet at that Ray address, or else the local one. Looking for `gpus` takes a second."""
    if ray is None:
        return LocalFleet(gpus)
    from runners.workers.ray.ray_fleet import RayFleet

    return RayFleet(ray, gpus)

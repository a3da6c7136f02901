"""Simulates one workload's programs, one on each core."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Self

from runners.cpu import cache
from runners.cpu.hardware import usable_memory
from runners.sandbox import Residents, SandboxFailure
from runners.simulator.source import Source, vetted
from search_space.records import Outcome, Status
from search_space.systolic import Design
from search_space.workload import Workload

_PATIENCE_SECONDS = 900.0


@dataclass(frozen=True)
class Build:
    source: Source
    outcome: Future[Outcome]


class Harness:
    """A build is the whole trial: cycles do not depend on what else the machine is doing."""

    def __init__(self, workload: Workload, design: Design, cores: int):
        self.workload, self._design = workload, design
        maker = "runners.simulator.bench:Bench", workload, design
        self._benches = Residents(cores, maker, _PATIENCE_SECONDS, usable_memory())
        self._threads = ThreadPoolExecutor(cores)

    def __enter__(self) -> Self:
        self._benches.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._benches.__exit__()
        self._threads.shutdown(cancel_futures=True)

    @property
    def vet_seconds(self) -> float:
        return self._benches.all[0].vet_seconds

    def build(self, source: Source) -> Build:
        return Build(source, self._threads.submit(self._call, "trial", source))

    def wait_for(self, builds: Iterable[Build]) -> None:
        wait([build.outcome for build in builds])

    def is_built(self, build: Build) -> bool:
        return True

    def measure(self, build: Build, best: float | None = None) -> Outcome:
        return build.outcome.result()

    def race(self, builds: Sequence[Build], seconds: float) -> list[Outcome]:
        return [build.outcome.result() for build in builds]

    def vet(self, build: Build) -> Outcome:
        if cache.find(vetted(self.workload, self._design, build.source)):
            return Outcome(Status.OK)
        return self._call("vet", build.source)

    def keep(self, build: Build) -> None:
        cache.keep(vetted(self.workload, self._design, build.source), b"passed")

    def discard(self, build: Build) -> None:
        build.outcome.cancel()

    def _call(self, method: str, source: Source) -> Outcome:
        try:
            outcome: Outcome = self._benches.call(_PATIENCE_SECONDS, method, source.program)
        except SandboxFailure as failure:
            return failure.outcome
        return outcome

"""From a stored schedule to a kernel that can be called."""

from runners.cpu import cache
from runners.cpu.compiler import find_compiler
from runners.cpu.library import Library
from runners.cpu.source import Source, loadable_source
from runners.kernel import Kernel
from search_space.errors import TunerError
from search_space.workload import Workload
from tuner.queries import Location, look_up
from tuner.settings import require_runnable, target_of
from tuner.workloads import Argument, read_workload


def load(
    workload: Argument,
    *,
    target: str = "cpu",
    threads: int | None = None,
    hardware: str | None = None,
    db: Location = None,
) -> Kernel:
    """The best stored kernel. Unless this very build has passed the full check, it faces it now."""
    parsed = read_workload(workload)
    setting, schedule = look_up(parsed, target=target, threads=threads, hardware=hardware, db=db)
    require_runnable(setting)
    source = loadable_source(parsed, schedule, target_of(setting))
    if path := cache.find(cache.vetted(parsed, source, find_compiler())):
        return Kernel(parsed, Library(path, source.signature))
    return Kernel(parsed, _build_and_check(parsed, source))


def _build_and_check(workload: Workload, source: Source) -> Library:
    from runners.turns import machine_turn
    from runners.worker import Worker

    with machine_turn(), Worker(workload) as worker:
        build = worker.build(source)
        if reason := worker.vet(build).reason:
            raise TunerError(f"The stored kernel for '{workload.name}' fails here: {reason}")
        worker.keep(build)
        return Library(build.path, source.signature)

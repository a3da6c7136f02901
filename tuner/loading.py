"""From a stored schedule to a kernel that can be called."""

from typing import Unpack

from runners.cpu import cache
from runners.cpu.compiler import find_compiler
from runners.cpu.library import Library
from runners.cpu.source import Source, loadable_source, own_intrinsics
from runners.kernel import Kernel
from runners.linking import note_loading
from search_space.errors import InputError, TunerError
from search_space.schedule import Schedule
from search_space.target import Target
from search_space.workload import Workload
from tuner.queries import Answer, Query, answers
from tuner.settings import require_runnable
from tuner.workloads import Argument, read_workload


def load(workload: Argument, **query: Unpack[Query]) -> Kernel:
    """The best stored kernel. One that uses a plugin's intrinsic needs that plugin.

    With `nearest`, an untuned workload gets a predicted one, which is checked like any other.
    """
    parsed = read_workload(workload)
    [found] = answers([parsed], **query)
    require_runnable(found.setting)
    return checked_kernel(parsed, found.result.schedule, found.target)


def check_if_runnable(workload: Workload, found: Answer) -> bool:
    """Whether this machine can run the kernel. If it can, the kernel must pass the full check."""
    try:
        require_runnable(found.setting)
    except InputError:
        return False
    checked_kernel(workload, found.result.schedule, found.target)
    return True


def checked_kernel(workload: Workload, schedule: Schedule, target: Target) -> Kernel:
    """Unless this very build has passed the full check, it faces it now."""
    source = loadable_source(workload, schedule, target)
    note_loading(own_intrinsics(schedule, target))
    if path := cache.find(cache.vetted(workload, source, find_compiler())):
        return Kernel(workload, Library(path, source.signature))
    return Kernel(workload, _build_and_check(workload, source))


def _build_and_check(workload: Workload, source: Source) -> Library:
    from runners.cpu.harness import Harness, check_size
    from runners.turns import machine_turn

    check_size(workload)
    with machine_turn(), Harness(workload) as harness:
        build = harness.build(source)
        if reason := harness.vet(build).reason:
            raise TunerError(f"The kernel for '{workload.name}' fails here: {reason}")
        harness.keep(build)
        return Library(build.path, source.signature)

"""This machine's processor as a `Backend`. Loading a cached kernel imports little."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runners.cpu.library import Library
from runners.cpu.runtime import runtime_image
from runners.host.thread_counts import callers_thread_counts
from runners.runtime.host_kernel import HostKernel
from runners.runtime.kernel import Kernel
from runners.sources.c_source import CSource, loadable_source, own_intrinsics, readable_source
from runners.toolchain import cache
from runners.toolchain.compiler import installed_compiler
from runners.toolchain.linking import note_loading
from search_space.ir.workload import Workload
from search_space.schedule.schedule import Schedule
from search_space.target import Target

if TYPE_CHECKING:
    from runners.backends import Workplace
    from runners.cpu.harness import Harness
    from runners.sources.standalone import Standalone

readable = readable_source

times_on_host = True


def toolchain(compiler: str) -> str:
    return compiler


def prepare(target: Target, place: Workplace) -> dict[str, str]:
    from runners.cpu.verification import faulty_intrinsics

    place.plugin_files.unpack()
    runtime_image()
    return faulty_intrinsics(target, place.plugin_files)


def source(
    workload: Workload, schedule: Schedule, target: Target, limit_scratch: bool = False
) -> CSource:
    from search_space.targets.cpu.template.staging import too_much_scratch

    made = loadable_source(workload, schedule, target)
    if limit_scratch and (needed := made.signature.scratch_bytes) > target.scratch_limit(workload):
        raise too_much_scratch(needed, target.scratch_limit(workload))
    return made


def harness(workload: Workload, target: Target, place: Workplace) -> Harness:
    from runners.cpu.harness import Harness

    calls_users_code = not all(intrinsic.built_in for intrinsic in target.intrinsics.values())
    thread_counts = place.plugin_files.thread_counts if calls_users_code else None
    return Harness(workload, place.cores, place.plugin_files.relocated, thread_counts)


def checked_kernel(workload: Workload, schedule: Schedule, target: Target) -> Kernel:
    made = loadable_source(workload, schedule, target)
    note_loading(own_intrinsics(schedule, target))
    if image := cache.find(cache.checked_identity(workload, made.digest), installed_compiler()):
        return HostKernel(workload, Library(image, made.signature))
    from runners.cpu.harness import Harness
    from runners.host.turns import machine_turn
    from runners.measuring.harness import check_size

    check_size(workload)
    thread_counts = None if made.generated_only else callers_thread_counts()
    with machine_turn(), Harness(workload, thread_counts=thread_counts) as bench:
        return HostKernel(workload, Library(bench.checked(made), made.signature))


def standalone(workload: Workload, schedule: Schedule, target: Target, name: str) -> Standalone:
    from runners.sources.standalone import standalone

    return standalone(workload, schedule, target, name)

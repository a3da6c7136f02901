"""This machine's processor as a `Backend`. Loading a cached kernel imports little."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runners.cpu import cache
from runners.cpu.compiler import installed_compiler
from runners.cpu.library import Library
from runners.cpu.runtime import runtime_image
from runners.cpu.source import Source, loadable_source, own_intrinsics, readable_source
from runners.host_kernel import HostKernel
from runners.kernel import Kernel
from runners.linking import note_loading
from runners.thread_counts import callers_thread_counts
from search_space.schedule import Schedule
from search_space.target import Target
from search_space.workload import Workload

if TYPE_CHECKING:
    from runners.backends import Workplace
    from runners.cpu.harness import Harness
    from runners.cpu.standalone import Standalone

readable = readable_source


def toolchain(compiler: str) -> str:
    return compiler


def prepare(target: Target, place: Workplace) -> dict[str, str]:
    from runners.verification import faulty_intrinsics

    place.shipment.unpack()
    runtime_image()
    return faulty_intrinsics(target, place.shipment)


def source(workload: Workload, schedule: Schedule, target: Target, frugal: bool = False) -> Source:
    from search_space.templates.staging import too_much_scratch

    made = loadable_source(workload, schedule, target)
    if frugal and (needed := made.signature.scratch_bytes) > target.scratch_limit(workload):
        raise too_much_scratch(needed, target.scratch_limit(workload))
    return made


def harness(workload: Workload, target: Target, place: Workplace) -> Harness:
    from runners.cpu.harness import Harness

    calls_users_code = not all(intrinsic.built_in for intrinsic in target.intrinsics.values())
    thread_counts = place.shipment.thread_counts if calls_users_code else None
    return Harness(workload, place.cores, place.shipment.relocated, thread_counts)


def checked_kernel(workload: Workload, schedule: Schedule, target: Target) -> Kernel:
    made = loadable_source(workload, schedule, target)
    note_loading(own_intrinsics(schedule, target))
    if image := cache.find(cache.vetted(workload, made), installed_compiler()):
        return HostKernel(workload, Library(image, made.signature))
    from runners.cpu.harness import Harness
    from runners.harness import check_size
    from runners.turns import machine_turn

    check_size(workload)
    thread_counts = None if made.generated_only else callers_thread_counts()
    with machine_turn(), Harness(workload, thread_counts=thread_counts) as bench:
        return HostKernel(workload, Library(bench.checked(made), made.signature))


def standalone(workload: Workload, schedule: Schedule, target: Target, name: str) -> Standalone:
    from runners.cpu.standalone import standalone

    return standalone(workload, schedule, target, name)

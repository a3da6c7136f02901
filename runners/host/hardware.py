"""What this machine's processor is, and how much of it this process may use."""

import os
import platform
from functools import cache
from pathlib import Path

from runners.host import cgroups
from search_space.records import Hardware
from search_space.targets.cpu.description import INSTRUCTION_SETS, InstructionSet

_USABLE = {"amx_tile", "sve"}.union(
    *((*isa.features, *isa.extensions) for isa in INSTRUCTION_SETS.values())
)
_VENDORS = {"AuthenticAMD": "amd", "GenuineIntel": "intel"}
_DEFAULT_CACHES = {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}
_THREAD_LIMITS = ("OMP_THREAD_LIMIT", "KMP_ALL_THREADS", "KMP_DEVICE_THREAD_LIMIT")
_BINDING = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"}
_FIRST_PROCESSORS = os.sched_getaffinity(0)


def _read(path: Path) -> str:
    return path.read_text().strip() if path.exists() else ""


@cache
def detect() -> Hardware:
    """This machine's processor, as Linux describes it."""
    with Path("/proc/cpuinfo").open() as lines:
        pairs = (line.partition(":") for line in iter(lambda: lines.readline().strip(), ""))
        info = {key.strip(): value.strip() for key, _, value in pairs}
    caches = dict(_DEFAULT_CACHES)
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        if _read(folder / "type") != "Instruction" and (size := _read(folder / "size")):
            caches[int(_read(folder / "level"))] = int(size.rstrip("K")) << 10
    vendor = info.get("vendor_id", platform.machine())
    flags = info.get("flags", info.get("Features", "")).split()
    return Hardware(
        vendor=_VENDORS.get(vendor, vendor.lower()),
        family=info.get("cpu family", info.get("CPU implementer", "0")),
        model=info.get("model", info.get("CPU part", "0")),
        features=tuple(sorted(_USABLE.intersection(flags))),
        caches=(caches[1], caches[2], caches[3]),
    )


def runnable(hardware: Hardware) -> list[InstructionSet]:
    """The instruction sets that the hardware runs, best first."""
    return [isa for isa in INSTRUCTION_SETS.values() if set(isa.features) <= set(hardware.features)]


def allowed_processors() -> set[int]:
    """The logical processors that this process may run on.

    Where OpenMP is told to bind threads, it pins the first as it loads. That limits no team, so
    the processors from before then count.
    """
    return _FIRST_PROCESSORS if _BINDING & os.environ.keys() else os.sched_getaffinity(0)


def usable_cores() -> int:
    """The cores that this process may use, container quotas counted."""
    return max(1, min([len(allowed_processors()), *cgroups.core_quotas()]))


def usable_threads() -> int:
    """The largest team that a kernel gets: the usable cores, within OpenMP's own limits."""
    settings = (os.environ.get(name, "").strip() for name in _THREAD_LIMITS)
    limits = [int(setting) for setting in settings if setting.isdecimal() and int(setting)]
    if os.environ.get("OMP_MAX_ACTIVE_LEVELS", "").strip() == "0":
        limits.append(1)
    return min([usable_cores(), *limits])


def usable_memory() -> int:
    """Bytes of memory, container limits counted."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *cgroups.memory_limits()])

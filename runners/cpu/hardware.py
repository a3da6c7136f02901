"""What this machine's processor is, and how much of it this process may use."""

import math
import os
import platform
from functools import cache
from pathlib import Path

from search_space.cpu import INSTRUCTION_SETS, InstructionSet
from search_space.errors import InputError, suggest
from search_space.records import Hardware

_USABLE = {"amx_tile", "sve"}.union(
    *((*isa.features, *isa.extensions) for isa in INSTRUCTION_SETS.values())
)
_VENDORS = {"AuthenticAMD": "amd", "GenuineIntel": "intel"}
_USUAL_CACHES = {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}
_CGROUPS = Path("/sys/fs/cgroup")


def _read(path: Path) -> str:
    return path.read_text().strip() if path.exists() else ""


@cache
def detect() -> Hardware:
    with Path("/proc/cpuinfo").open() as lines:
        pairs = (line.partition(":") for line in iter(lambda: lines.readline().strip(), ""))
        info = {key.strip(): value.strip() for key, _, value in pairs}
    caches = dict(_USUAL_CACHES)
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        if _read(folder / "type") != "Instruction" and (size := _read(folder / "size")):
            caches[int(_read(folder / "level"))] = int(size.rstrip("K")) << 10
    vendor = info.get("vendor_id", platform.machine())
    return Hardware(
        vendor=_VENDORS.get(vendor, vendor.lower()),
        family=info.get("cpu family", info.get("CPU implementer", "0")),
        model=info.get("model", info.get("CPU part", "0")),
        features=tuple(
            sorted(_USABLE.intersection(info.get("flags", info.get("Features", "")).split()))
        ),
        caches=(caches[1], caches[2], caches[3]),
    )


def runnable(hardware: Hardware) -> list[InstructionSet]:
    """Best first."""
    return [isa for isa in INSTRUCTION_SETS.values() if set(isa.features) <= set(hardware.features)]


def instruction_set(target: str, hardware: Hardware) -> InstructionSet:
    """What a `--target` means. Plain `cpu` is the best that the hardware runs."""
    if target == "cpu":
        return runnable(hardware)[0]
    if target not in INSTRUCTION_SETS:
        known = ["cpu", *INSTRUCTION_SETS, "cuda", "sim", "sim:gemmini"]
        raise InputError(f"There is no target '{target}'. {suggest(target, known)}")
    return INSTRUCTION_SETS[target]


def _own_cgroups() -> list[Path]:
    """This process's control groups of version 2, whose limits all apply."""
    entries = (line for line in _read(Path("/proc/self/cgroup")).splitlines() if line[:3] == "0::")
    own = Path(next(entries, "0::/")[3:].lstrip("/"))
    return [_CGROUPS / folder for folder in (own, *own.parents)]


def usable_cores() -> int:
    """The cores that this process may run on, container quotas counted."""
    quotas = [_read(folder / "cpu.max").split() for folder in _own_cgroups()]
    quotas.append([_read(_CGROUPS / "cpu" / f"cpu.cfs_{part}_us") for part in ("quota", "period")])
    limits = [math.floor(int(q[0]) / int(q[1])) for q in quotas if q and q[0].isdigit()]
    return max(1, min([len(os.sched_getaffinity(0)), *limits]))


def usable_memory() -> int:
    """Bytes of memory, container limits counted."""
    limits = [_read(folder / "memory.max") for folder in _own_cgroups()]
    limits.append(_read(_CGROUPS / "memory" / "memory.limit_in_bytes"))
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])

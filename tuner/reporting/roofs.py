"""The limits that a roofline draws."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from runners.cpu import limits
from runners.host.hardware import detect
from runners.host.turns import machine_turn
from search_space.errors import TunerError
from search_space.ir.workload import Workload
from search_space.records import Setting
from search_space.target import Target
from search_space.targets.systolic.description import Design
from tuner.options.settings import require_runnable, target_of
from tuner.reporting.findings import Entry

_MEMORY_OVER_CACHE = 4
_MOST_STREAMED = 256 << 20


@dataclass(frozen=True)
class Roofs:
    """By name: `rates` in GFLOP/s, and `bandwidths` in GB/s."""

    rates: dict[str, float]
    bandwidths: dict[str, float]
    origin: str


def intensity(workload: Workload) -> float:
    """Operations for each byte of its inputs and outputs."""
    return workload.operations / sum(t.nbytes for t in (*workload.inputs, *workload.outputs))


def _rates(entries: Sequence[Entry], target: Target) -> dict[str, float]:
    """Each type's peak. A shared machine's speed drifts, so a faster winner raises it."""
    by_type: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.workload.inputs:
            by_type[str(entry.workload.inputs[0].dtype)].append(entry)
    return {
        name: max(limits.peak_for(own[-1].workload, target) / 1e9, *(e.result.gflops for e in own))
        for name, own in by_type.items()
    }


def roofs_of(setting: Setting, entries: Sequence[Entry]) -> Roofs:
    if isinstance(design := (target := target_of(setting)).device, Design):
        clock, cells = design.host.clock_ghz, design.array.rows * design.array.columns
        limit = {"the array": 2 * cells * clock}, {"the DMA": design.dma.bytes_per_cycle * clock}
        return Roofs(*limit, "The roofs are the description's.")
    if setting.hardware == detect():
        with suppress(TunerError), machine_turn():
            require_runnable(setting)
            rates = _rates(entries, target)
            sizes = {
                "second cache": target.threads * target.caches[1] // 2,
                "main memory": min(_MEMORY_OVER_CACHE * max(target.caches), _MOST_STREAMED),
            }
            flows = {
                name: n / limits.streaming_seconds(n, 0, target, 4) / 1e9
                for name, n in sizes.items()
            }
            origin = "The roofs were measured for this page; a faster winner raises its type's."
            return Roofs(rates, flows, origin)
    rate = max(entry.result.gflops for entry in entries)
    flow = max(entry.result.gflops / intensity(entry.workload) for entry in entries)
    origin = (
        "This hardware was not at hand to measure, so the roofs are the most that a winner reached."
    )
    return Roofs({"best seen": rate}, {"best seen": flow}, origin)

"""The limits that a roofline plot draws."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from runners.backends import Roofs, backend_of
from search_space.errors import TunerError
from search_space.ir.workload import Workload
from search_space.records import Setting
from tuner.reporting.findings import Entry

_NOT_MEASURED = (
    "This hardware was not at hand to measure, so the roofs are the most that a winner reached."
)


def intensity(workload: Workload) -> float:
    """Operations for each byte of its inputs and outputs."""
    return workload.operations / sum(t.nbytes for t in (*workload.inputs, *workload.outputs))


def roofs_of(setting: Setting, entries: Sequence[Entry]) -> Roofs:
    """The hardware's own limits if they can be had here, or else the winners' best figures."""
    typed = [(str(e.workload.inputs[0].dtype), e) for e in entries if e.workload.inputs]
    with suppress(TunerError):
        workloads = {dtype: entry.workload for dtype, entry in typed}
        if roofs := backend_of(setting.hardware).roofs(setting, workloads):
            # A shared machine's speed drifts, so a faster winner raises its type's peak.
            rates = {
                name: max([peak, *(e.result.gflops for dtype, e in typed if dtype == name)])
                for name, peak in roofs.rates.items()
            }
            return replace(roofs, rates=rates)
    rate = max(entry.result.gflops for entry in entries)
    bandwidth = max(entry.result.gflops / intensity(entry.workload) for entry in entries)
    return Roofs({"best seen": rate}, {"best seen": bandwidth}, _NOT_MEASURED)

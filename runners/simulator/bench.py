"""Checks and times programs of one workload on the simulator."""

import time
from collections.abc import Iterable
from dataclasses import asdict
from itertools import chain

import numpy as np

from runners.checking.inputs import search_probes, stress_probes
from runners.checking.probe import Probe
from runners.host.arrays import numpy_type
from runners.simulator.model.accesses import Hazards
from runners.simulator.model.commands import CommandError
from runners.simulator.model.functional import Simulator
from runners.simulator.model.timing import profile
from runners.simulator.model.unrolling import copy_constants, unroll
from search_space.ir.workload import Workload
from search_space.lowering.ir import Program
from search_space.records import Outcome, Status
from search_space.targets.systolic.description import Design

_STRESS_COST = 4


class Bench:
    """Checks programs on the functional model, and counts their cycles on the timing model."""

    def __init__(self, workload: Workload, design: Design):
        self._workload, self._design, start = workload, design, time.perf_counter()
        self._probes = search_probes(workload)
        self._setup_seconds = time.perf_counter() - start

    def check_seconds(self) -> float:
        return _STRESS_COST * self._setup_seconds

    def trial(self, program: Program) -> Outcome:
        hazards = Hazards(unroll(program, self._design))
        if fault := self._fault(program, hazards, self._probes):
            return fault
        counts = profile(hazards)
        seconds = counts.cycles / self._design.host.cycles_per_second
        return Outcome(Status.OK, seconds, spread=0.0, details=asdict(counts))

    def full_check(self, program: Program) -> Outcome:
        """The full check that a winner faces."""
        hazards = Hazards(unroll(program, self._design))
        probes = chain(self._probes, stress_probes(self._workload))
        return self._fault(program, hazards, probes) or Outcome(Status.OK)

    def _fault(self, program: Program, hazards: Hazards, probes: Iterable[Probe]) -> Outcome | None:
        try:
            simulator = Simulator(hazards)
        except CommandError as error:
            return Outcome(Status.WRONG, reason=str(error))
        tensors, workload = hazards.stream.tensors, self._workload
        memory = {tensor: np.empty(tensor.nbytes, np.uint8) for tensor in tensors}
        # The program's tensors are those of its own copy of the workload.
        parameters = program.inputs + program.outputs
        pairs = zip(workload.inputs + workload.outputs, parameters, strict=True)
        arrays = {ours: memory[t].view(numpy_type(t.dtype)).reshape(t.shape) for ours, t in pairs}
        for probe in probes:
            for region in memory.values():
                region[:] = 0xFF
            probe.fill(arrays)
            copy_constants(program, memory)
            simulator.run(list(memory.values()))
            if fault := probe.fault(arrays):
                return fault
        return None

"""The simulator as a `Backend`."""

from dataclasses import replace
from importlib.resources import files

from runners.backends import Workplace
from runners.runtime.host_kernel import HostKernel
from runners.runtime.kernel import Kernel
from runners.simulator.bench import Bench
from runners.simulator.description import hardware_of
from runners.simulator.harness import Harness
from runners.simulator.library import Library
from runners.simulator.model.unrolling import unroll
from runners.simulator.source import VERSION, ArraySource, checked_identity, source_of
from runners.sources import standalone as c_files
from runners.sources.standalone import Standalone
from runners.toolchain import cache
from search_space.errors import TunerError
from search_space.ir.workload import Workload
from search_space.schedule.schedule import Schedule
from search_space.target import Target
from search_space.targets.systolic.description import DRIVER_HEADER, Design, design_in

times_on_host = False


def _design(target: Target) -> Design:
    return design_in(target)


def toolchain(compiler: str) -> str:
    return f"simulator {VERSION}"


def prepare(target: Target, place: Workplace) -> None:
    """It needs nothing of the machine."""


def source(
    workload: Workload, schedule: Schedule, target: Target, limit_scratch: bool = False
) -> ArraySource:
    return source_of(workload, schedule, target)


def harness(workload: Workload, target: Target, place: Workplace) -> Harness:
    return Harness(workload, _design(target), place.cores)


def checked_kernel(workload: Workload, schedule: Schedule, target: Target) -> Kernel:
    made, design = source_of(workload, schedule, target), _design(target)
    if not cache.find(identity := checked_identity(workload, design, made)):
        if reason := Bench(workload, design).full_check(made.program).reason:
            raise TunerError(f"The kernel for '{workload.name}' fails on the simulator: {reason}")
        cache.keep(identity, b"passed")
    return HostKernel(workload, Library(made, design))


def readable(workload: Workload, schedule: Schedule, target: Target) -> str:
    stream = unroll(source_of(workload, schedule, target).program, _design(target))
    return "".join(f"{line}\n" for line in stream.lines())


def standalone(workload: Workload, schedule: Schedule, target: Target, name: str) -> Standalone:
    source_of(workload, schedule, target)
    design, own = _design(target), c_files.standalone(workload, schedule, target, name)
    scratchpad, weights, accumulator = design.capacities
    facts = {
        "DESIGN": (digest := f"0x{hardware_of(design).name[-8:]}"),
        "ROWS": design.array.rows,
        "COLUMNS": design.array.columns,
        "WEIGHT_STATIONARY": int(design.holds_weights),
        "INPUT_TYPE": f'"{design.input}"',
        "SCRATCHPAD_BYTES": scratchpad,
        "WEIGHTS_BYTES": weights,
        "ACCUMULATOR_BYTES": accumulator,
    }
    defines = "\n".join(f"#define ARRAY_{fact} {value}" for fact, value in facts.items())
    driver = files(__package__).joinpath(DRIVER_HEADER).read_text().replace("$design", defines)
    guard = f'#if ARRAY_DESIGN != {digest}\n#error "{DRIVER_HEADER} is for another array"\n#endif\n'
    return replace(own, source=f"{own.source}\n{guard}", shared={DRIVER_HEADER: driver})

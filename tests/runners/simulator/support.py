import numpy as np

from runners.simulator.model.accesses import Hazards
from runners.simulator.model.commands import PARAMETERS, Stream, Table
from runners.simulator.model.timing import profile
from runners.simulator.model.unrolling import unroll
from runners.simulator.source import source_of
from search_space.ir.dtypes import DType
from search_space.ir.expr import Tensor
from search_space.targets.built_in import TEMPLATES
from search_space.targets.systolic.description import Design
from search_space.targets.systolic.target import systolic_target
from search_space.templates.choices import RecordedChoices
from tests.support import workload

GEMMINI = Design()
X, Y = 0, 1 << 40
SUMS = 2 << 28
TENSORS = [Tensor("X", DType.I8, (64, 64)), Tensor("Y", DType.I32, (16, 16))]


def stream(*commands, design=GEMMINI):
    """Each command is its name and its arguments."""
    tables = {}
    for name, parameters in PARAMETERS.items():
        rows = [(at, *values) for at, (kind, *values) in enumerate(commands) if kind == name]
        columns = np.array(rows, int).reshape(len(rows), 1 + len(parameters)).T
        tables[name] = Table(**dict(zip(("at", *parameters), columns, strict=True)))
    return Stream(design, TENSORS, frozenset(TENSORS[1:]), tables)


def move_in(tile, memory=X, rows=16, columns=16):
    return "move_in", memory, 64, tile, rows, columns, 0, 16, 256


def move_out(tile=SUMS, memory=Y):
    return "move_out", memory, 16, tile, 16, 16, 0, 16, 0, 0, -1, 0


def preload(tile):
    return "preload", tile, 16, 16, 0


def compute(a, sums=SUMS, rows=16, accumulate=0):
    return "compute", a, sums, rows, 0, 0, accumulate


def stream_of(text, design=GEMMINI, template="tiled", **given):
    parsed, target = workload(text), systolic_target(design)
    choices = RecordedChoices(None, {f"0.{name}": value for name, value in given.items()})
    schedule = TEMPLATES[template](parsed, target, choices)
    return unroll(source_of(parsed, schedule, target).program, design)


def counted(commands):
    return profile(Hazards(commands))

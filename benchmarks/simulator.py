"""The simulator beside Gemmini's RTL and SCALE-Sim, its speed, and whole models tuned on it."""

import math
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass

from benchmarks.command import run, tuner
from benchmarks.layers import BERT, resnet
from benchmarks.published import RTL_CYCLES
from runners.simulator.model.accesses import Hazards
from runners.simulator.model.timing import profile
from runners.simulator.model.unrolling import unroll
from runners.simulator.source import source_of
from search_space.ir.workload import Workload
from search_space.schedule.schedule import Schedule
from search_space.target import Target
from search_space.targets.built_in import TEMPLATES
from search_space.targets.systolic.description import Array, Design, design_in
from search_space.targets.systolic.mappings import products
from search_space.targets.systolic.product import Product, Tiling, array_nest
from search_space.targets.systolic.profile import Profile
from search_space.targets.systolic.target import systolic_target
from search_space.templates.choices import FirstChoices
from tuner.workloads import read_workload

GEMMINI, TRIALS = Design(), 12
_SCALESIM = "build/scalesim/bin/python", "benchmarks/peers/with_scalesim.py"
_SHAPES = [
    *((m, n, k, 16, 16) for m, n, k in [(128, 128, 64), (100, 70, 33), (1, 16, 16), (17, 1, 200)]),
    *((m, n, k, 8, 32) for m, n, k in [(50, 70, 21), (64, 64, 64)]),
    *((m, n, k, 32, 8) for m, n, k in [(200, 9, 100), (3, 50, 50)]),
    (96, 256, 128, 32, 32),
    (128, 768, 768, 16, 16),
]


def product(m: int, n: int, k: int) -> str:
    return f"matmul m={m} n={n} k={k} dtype=i8 out_dtype=i8"


def counts(workload: Workload, schedule: Schedule, target: Target) -> Profile:
    return profile(
        Hazards(unroll(source_of(workload, schedule, target).program, design_in(target)))
    )


def timed(text: str) -> Profile:
    """From the stock template to the cycles."""
    workload, target = read_workload(text), systolic_target(GEMMINI)
    return counts(workload, TEMPLATES["stock"](workload, target, FirstChoices()), target)


def as_scalesim_maps_it(text: str, design: Design) -> Profile:
    """All that can stream past a stationary tile does. The tuner might swap A and B."""
    workload, target = read_workload(text), systolic_target(design)
    ways = products(workload, 0, target, "tile_product")
    way = next(each for each in ways if isinstance(each, Product) and each.binding.operands[0] == 0)
    rows, chunk = (way.tiles(0), 1) if design.holds_weights else (1, way.tiles(2))
    tiling = Tiling(rows=rows, columns=1, chunk=chunk, sum_buffers=1)
    return counts(workload, Schedule((array_nest(way, tiling),)), target)


def beside_the_rtl() -> None:
    for shape, runs in RTL_CYCLES.items():
        cycles, median = timed(product(*shape)).cycles, statistics.median(runs)
        figures = f"{median:,.0f} | {cycles:,} | {cycles / median - 1:+.0%}"
        print(f"| {' x '.join(map(str, shape))} | {figures} |")


def beside_scalesim() -> None:
    for m, n, k, rows, columns in _SHAPES:
        flows = {"ws": "weight-stationary", "os": "output-stationary"}
        for short, flow in list(flows.items())[: 1 + (m * n * k < 10**7)]:
            design = Design(Array(rows, columns, flow, overlap_preloads=False))
            ours = as_scalesim_maps_it(product(m, n, k), design).compute_cycles
            [theirs] = run(*_SCALESIM, m, n, k, rows, columns, short).rows
            print(f"{m} x {n} x {k} on {rows} x {columns} {short}: {ours} and {theirs['cycles']}")
    times = []
    for _ in range(9):
        start = time.perf_counter()
        timed(product(m, n, k))
        times.append(time.perf_counter() - start)
    seconds = statistics.median(times)
    print(f"the last takes {seconds:.3f} s; SCALE-Sim, {theirs['seconds'] / seconds:.0f}x as long")


def two_hundred_trials(db: str) -> None:
    done = tuner(
        "tune", product(128, 768, 768), "--target", "sim:gemmini", "--trials", 200, "--db", db
    )
    print(
        "{trials} checked trials, {failed} failed:".format_map(done.rows[0]),
        f"{done.seconds:.0f} s",
    )


@dataclass
class Layer:
    text: str
    tuned: int
    stock: int
    limit: float


def limit(text: str) -> float:
    """The longer of the array's time for whole tiles, and the DMA's for each tensor once."""
    workload = read_workload(text)
    [statement], side = workload.statements, GEMMINI.array.rows
    a, b = (read.variables for read in statement.term_reads)
    extents = [
        math.prod(
            axis.extent
            for axis in statement.axes
            if (axis in a, axis in b, axis in statement.spatial) == role
        )
        for role in [
            (True, False, True),
            (False, True, True),
            (True, True, False),
            (True, True, True),
        ]
    ]
    tiles = math.prod(-(-extent // side) for extent in extents[:3]) * extents[3]
    return max(tiles * side, sum(t.nbytes for t in workload.tensors) / GEMMINI.dma.bytes_per_cycle)


def model(name: str, texts: list[str], db: str) -> list[Layer]:
    done = tuner(
        "tune", *texts, "--target", "sim:gemmini", "--trials", TRIALS, "--seed", 0, "--db", db
    )
    layers = [
        Layer(r["workload"], r["cycles"], timed(r["workload"]).cycles, limit(r["workload"]))
        for r in done.rows
    ]
    for layer in layers:
        ratios = f"{layer.tuned / layer.limit:5.2f} {layer.stock / layer.tuned:5.2f}x"
        print(f"  {ratios} {layer.tuned:9,} {layer.text[:60]}")
    summarise(f"{name}, tuned in {done.seconds:.0f} s", layers)
    return layers


def summarise(name: str, layers: list[Layer]) -> None:
    tuned, stock, least = (sum(getattr(x, f) for x in layers) for f in ("tuned", "stock", "limit"))
    gains = [layer.stock / layer.tuned for layer in layers]
    print(
        f"{name}: {len(layers)} layers, {tuned:,} cycles, {tuned / least:.3f} of the limit;",
        end=" ",
    )
    print(f"{stock / tuned:.2f}x stock, and at least {min(gains):.2f}x", flush=True)


def main() -> None:
    parts = sys.argv[1:] or ["rtl", "scalesim", "trials", "models"]
    with tempfile.TemporaryDirectory() as folder:
        if "rtl" in parts:
            beside_the_rtl()
        if "scalesim" in parts:
            beside_scalesim()
        if "trials" in parts:
            two_hundred_trials(f"{folder}/trials.db")
        if "models" in parts:
            db = f"{folder}/models.db"
            summarise("both", model("BERT-base", BERT, db) + model("ResNet-50", resnet(), db))


if __name__ == "__main__":
    main()

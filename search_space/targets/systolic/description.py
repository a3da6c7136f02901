"""A systolic array as data, with its scopes and intrinsics. The defaults are Gemmini's."""

from functools import lru_cache
from typing import Annotated, Literal

from msgspec import Meta, Struct

from search_space.intrinsics.intrinsic import Intrinsic, Operand
from search_space.intrinsics.scope import DmaScope, Scope
from search_space.ir.dtypes import DType
from search_space.ir.expr import MEMORY
from search_space.plans.spec import TargetSpec

DRIVER_HEADER = "systolic_driver.h"
CUSTOM = "sim:custom"
ADDRESS_BITS = 28
"""The bits of a local address above these say which memory it is in."""
SCRATCHPAD, WEIGHTS, ACCUMULATOR = range(3)
ROWS, COLUMNS, SUM = range(3)
"""The axes of a tile product."""

Side = Annotated[int, Meta(ge=2, le=256)]
Count = Annotated[int, Meta(ge=1, le=4096)]
Cycles = Annotated[int, Meta(ge=0, le=10**6)]
KiB = Annotated[int, Meta(ge=1, le=1 << 16)]


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of the file that describes an array."""


class Array(Section, frozen=True):
    """The grid of multipliers.

    With `overlap_preloads`, the next stationary tile shifts in while one is used, and a product
    takes at least `least_cycles`. A `transposer` can turn one operand as it is read: either
    if the array is weight-stationary, and otherwise only A.
    """

    rows: Side = 16
    columns: Side = 16
    dataflow: Literal["weight-stationary", "output-stationary"] = "weight-stationary"
    overlap_preloads: bool = True
    least_cycles: Count = 4
    transposer: bool = True


class Types(Section, frozen=True):
    """The element types of the factors and of the sums."""

    input: Literal["i8", "u8", "i16", "f16", "bf16", "f32"] = "i8"
    accumulator: Literal["i32", "f32"] = "i32"


class Memories(Section, frozen=True):
    """The on-chip memories. With no `weights_kib`, both operands share the scratchpad."""

    scratchpad_kib: KiB = 256
    weights_kib: Annotated[int, Meta(ge=0, le=1 << 16)] = 0
    accumulator_kib: KiB = 64


class Dma(Section, frozen=True):
    """The DMA engine. Requests are aligned, and each is in flight for the latency."""

    bytes_per_cycle: Count = 16
    request_bytes: Count = 64
    requests_in_flight: Count = 16
    latency_cycles: Cycles = 100


class Queues(Section, frozen=True):
    """The command queues. A command may pass the `lookahead` before it that wait for a slot."""

    load: Count = 8
    execute: Count = 16
    store: Count = 4
    lookahead: Cycles = 4096


class Host(Section, frozen=True):
    """The processor that calls the array."""

    clock_ghz: Annotated[float, Meta(ge=1e-6, le=1e3)] = 1.0
    call_cycles: Cycles = 1500

    @property
    def cycles_per_second(self) -> float:
        return self.clock_ghz * 1e9


class Design(Section, frozen=True):
    """The whole description of an array."""

    array: Array = Array()
    types: Types = Types()
    memory: Memories = Memories()
    dma: Dma = Dma()
    queues: Queues = Queues()
    host: Host = Host()

    @property
    def holds_weights(self) -> bool:
        return self.array.dataflow == "weight-stationary"

    @property
    def transposable(self) -> tuple[str, ...]:
        """The operands, of "a" and "b", that the array can transpose, one at a time."""
        if not self.array.transposer:
            return ()
        return ("a", "b") if self.holds_weights else ("a",)

    @property
    def input(self) -> DType:
        return DType(self.types.input)

    @property
    def sums(self) -> DType:
        return DType(self.types.accumulator)

    @property
    def capacities(self) -> tuple[int, int, int]:
        """In bytes, of the scratchpad, the weights' own if there is one, and the accumulator."""
        memory = self.memory
        return memory.scratchpad_kib << 10, memory.weights_kib << 10, memory.accumulator_kib << 10

    @property
    def target_name(self) -> str:
        return next((name for name, design in DESIGNS.items() if design == self), CUSTOM)

    def run_cycles(self, length: int, alignment: int) -> float:
        """What the DMA takes, on average, for `length` bytes at a multiple of `alignment`."""

        def crossed(unit: int) -> float:
            grain = min(alignment, unit)
            return (unit - grain + length + -length % grain) / unit

        beats, dma = crossed(self.dma.bytes_per_cycle), self.dma
        waits = crossed(dma.request_bytes) * dma.latency_cycles + beats
        return max(beats, waits / dma.requests_in_flight)


DESIGNS = {
    "sim": Design(memory=Memories(scratchpad_kib=128, weights_kib=128)),
    "sim:gemmini": Design(),
}


def design_in(target: TargetSpec) -> Design:
    """The description of a target of this kind."""
    assert isinstance(target.device, Design)
    return target.device


def memories(design: Design) -> tuple[Scope, Scope, Scope]:
    """The scopes of A, B and the sums. Without a memory for weights, B shares the scratchpad."""
    inputs = _scope(design, "scratchpad", SCRATCHPAD)
    weights = _scope(design, "weights", WEIGHTS) if design.memory.weights_kib else inputs
    return inputs, weights, _scope(design, "accumulator", ACCUMULATOR)


def _scope(design: Design, name: str, number: int) -> DmaScope:
    tile = "$tile, $rows, $columns, $skip, $width, $step"
    return DmaScope(
        name,
        design.capacities[number],
        allocate=f"{number << ADDRESS_BITS} + $offset",
        source=f'#include "{DRIVER_HEADER}"',
        move_in=f"array_move_in($memory, $stride, {tile});",
        move_zeros=f"array_move_zeros({tile});",
        move_out=f"array_move_out($memory, $stride, {tile}, $narrow, $scale, $relu);",
        request_bytes=design.dma.request_bytes,
        narrow=design.input,
    )


def product_name(transposed: str) -> str:
    """The name of the tile product that transposes that operand, or with "", neither."""
    return f"tile_product_{transposed}_transposed" if transposed else "tile_product"


def tile_product(design: Design, transposed: str) -> Intrinsic:
    """The array's intrinsic, which transposes the operand "a" or "b", or with "", neither."""
    rows, columns, scopes = design.array.rows, design.array.columns, memories(design)
    a = ("k, m", "k, i") if transposed == "a" else ("m, k", "i, k")
    b = ("n, k", "j, k") if transposed == "b" else ("k, n", "k, j")
    a_turned, b_turned = int(transposed == "a"), int(transposed == "b")
    if design.holds_weights:
        hold = f"array_preload($B, $nk, $nn, {b_turned});"
        update = f"array_compute($A, $C, $nm, {a_turned}, 0, $accumulate);"
    else:
        hold = "array_preload($C, $nm, $nn, 0);"
        update = f"array_compute($A, $B, $nk, {a_turned}, 0, $accumulate);"

    def sized(dimensions: str) -> str:
        return "n" + dimensions.replace(", ", ", n")

    return Intrinsic(
        product_name(transposed),
        f"""
            nm: size(max={rows}); nk: size(max={rows}); nn: size(max={columns})
            A: {design.input}[{sized(a[0])}]; B: {design.input}[{sized(b[0])}]
            bias: {design.sums}[nm, nn]; C: {design.sums}[nm, nn]
            C[i, j] = sum(A[{a[1]}] * B[{b[1]}]) + bias[i, j]
        """,
        {
            "A": Operand(scopes[0], strides=(rows, 1)),
            "B": Operand(scopes[1], strides=(rows if b_turned else columns, 1)),
            "bias": Operand(strides=("stride", 1)),
            "C": Operand(scopes[2], strides=(columns, 1)),
        },
        preload=f"array_move_in($bias, $stride, $C, $nm, $nn, 0, {columns}, 0);",
        hold=hold,
        update=update,
        fused=design.sums.is_float,
        built_in=True,
    )


@lru_cache(maxsize=64)
def systolic_spec(design: Design) -> TargetSpec:
    """The description of an array."""
    on_chip = {scope.name: scope for scope in memories(design)}
    products = [tile_product(design, transposed) for transposed in ("", *design.transposable)]
    return TargetSpec(
        name=design.target_name,
        threads=1,
        vector_bytes=8,
        vector_operations_per_cycle=1,
        caches=design.capacities,
        scopes={MEMORY: Scope(MEMORY), **on_chip},
        intrinsics={product.name: product for product in products},
        fence="array_fence();",
        buffered_scopes=tuple(on_chip),
        finishing_scopes=tuple(on_chip),
        device=design,
    )

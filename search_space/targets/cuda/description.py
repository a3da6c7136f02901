"""NVIDIA GPUs as targets, and their intrinsics: each is a product that a warp makes together."""

from dataclasses import dataclass
from functools import cache

from search_space.intrinsics.fragment import FRAGMENT, SHARED, Fragment
from search_space.intrinsics.intrinsic import Intrinsic, Operand
from search_space.intrinsics.scope import Scope
from search_space.ir.dtypes import DType
from search_space.ir.expr import MEMORY, REGISTER
from search_space.plans.spec import TargetSpec

LEVELS = BLOCK, WARP, LANE = "block", "warp", "lane"
ASYNC_COPY, LOAD_MATRIX = "cp.async", "ldmatrix"
MAX_REGISTERS, REGISTER_FILE = 255, 1 << 16


@dataclass(frozen=True)
class Gpu:
    """The figures of one GPU. `shared_bytes` is the most that one block may have."""

    architecture: int
    multiprocessors: int
    shared_bytes: int
    l2_bytes: int

    @property
    def target_name(self) -> str:
        return f"cuda:sm_{self.architecture}"


DEFAULT_GPUS = {
    gpu.target_name: gpu
    for gpu in [
        Gpu(80, 108, 163 << 10, 40 << 20),
        Gpu(86, 84, 99 << 10, 6 << 20),
        Gpu(89, 128, 99 << 10, 72 << 20),
        Gpu(90, 132, 227 << 10, 50 << 20),
    ]
}
"""What a target's name stands for where there is no GPU: A100, A40, RTX 4090 and H100."""

_PTX_TYPES = {DType.I8: "s8", DType.U8: "u8", DType.F16: "f16", DType.BF16: "bf16"}
_BYTES = [(DType.I8, DType.I8), (DType.U8, DType.I8), (DType.U8, DType.U8)]


def gpu_in(target: TargetSpec) -> Gpu:
    """The description of a target of this kind."""
    assert isinstance(target.device, Gpu)
    return target.device


def built_in_intrinsics() -> list[Intrinsic]:
    """The tensor cores' products, then those that lanes make with `dp4a` and `fma`."""
    halves = [(DType.F16, DType.F16), (DType.BF16, DType.BF16)]
    return [*(_mma(*pair) for pair in halves + _BYTES), *(_dp4a(*p) for p in _BYTES), _fma()]


def _product(
    name: str,
    types: tuple[DType, DType],
    shape: tuple[int, int, int],
    fragments: tuple[Fragment, Fragment, Fragment],
    update: str,
) -> Intrinsic:
    (m, n, k), sums = shape, types[0].compute
    return Intrinsic(
        name,
        f"""
            a: {types[0]}[{m}, {k}]; b: {types[1]}[{n}, {k}]; c: {sums}[{m}, {n}]
            c[i, j] = sum(a[i, k] * b[j, k])
        """,
        {x: Operand(Scope(FRAGMENT), fragment=f) for x, f in zip("abc", fragments, strict=True)},
        reset=f"#pragma unroll\nfor (int n = 0; n < {fragments[2].slots}; n++) $c[n] = 0;",
        update=update,
        fused=sums.is_float,
        built_in=True,
    )


def _mma(left: DType, right: DType) -> Intrinsic:
    each = 4 // left.size
    within, depth = f"{each} * (lane % 4) + slot % {each}", 8 * each
    a = Fragment(
        4 * each,
        f"lane // 4 + 8 * (slot // {each} % 2)",
        f"{within} + {4 * each} * (slot // {2 * each})",
    )
    b = Fragment(2 * each, "lane // 4", f"{within} + {4 * each} * (slot // {each})")
    c = Fragment(4, "lane // 4 + 8 * (slot // 2)", "2 * (lane % 4) + slot % 2")
    sums, constraint = ("f32", "f") if left.is_float else ("s32", "r")
    outputs = ", ".join(f'"+{constraint}"($c[{n}])' for n in range(4))
    inputs = ", ".join(
        f'"r"(words(${x})[{n}])' for x, count in (("a", 4), ("b", 2)) for n in range(count)
    )
    types = f"{sums}.{_PTX_TYPES[left]}.{_PTX_TYPES[right]}.{sums}"
    opcode = f"mma.sync.aligned.m16n8k{depth}.row.col.{types}"
    registers = "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
    code = f'asm volatile("{opcode} {registers}"\n    : {outputs}\n    : {inputs});'
    return _product(
        f"mma_{_types_name(left, right)}", (left, right), (16, 8, depth), (a, b, c), code
    )


def _by_lanes(name: str, types: tuple[DType, DType], step: str) -> Intrinsic:
    """Each lane makes 4 x 4 sums from 16 bytes of each row, by `step` on one word of each."""
    depth = 16 // types[0].size
    a = Fragment(4 * depth, f"lane // 8 + 4 * (slot // {depth})", f"slot % {depth}")
    b = Fragment(4 * depth, f"4 * (lane % 8) + slot // {depth}", f"slot % {depth}")
    c = Fragment(16, "lane // 8 + 4 * (slot // 4)", "4 * (lane % 8) + slot % 4")
    places = "const int k = n / 16, sum = n % 16, left = sum / 4 * 4 + k, right = sum % 4 * 4 + k;"
    code = f"#pragma unroll\nfor (int n = 0; n < 64; n++) {{\n  {places}\n  {step}\n}}"
    return _product(name, types, (16, 32, depth), (a, b, c), code)


def _fma() -> Intrinsic:
    step = "$c[sum] = fmaf($a[left], $b[right], $c[sum]);"
    return _by_lanes("fma_f32", (DType.F32, DType.F32), step)


def _dp4a(left: DType, right: DType) -> Intrinsic:
    opcode = f"dp4a.{_PTX_TYPES[left][0]}32.{_PTX_TYPES[right][0]}32 %0, %1, %2, %0;"
    step = f'asm("{opcode}" : "+r"($c[sum]) : "r"(words($a)[left]), "r"(words($b)[right]));'
    return _by_lanes(f"dp4a_{_types_name(left, right)}", (left, right), step)


def _types_name(left: DType, right: DType) -> str:
    return "_".join(dict.fromkeys([left, right]))


@cache
def cuda_spec(gpu: Gpu) -> TargetSpec:
    """The description of a GPU."""
    scopes = [
        Scope(MEMORY),
        Scope(REGISTER, 4 * MAX_REGISTERS),
        Scope(SHARED, gpu.shared_bytes, alignment=128),
        Scope(FRAGMENT),
    ]
    return TargetSpec(
        name=gpu.target_name,
        threads=1,
        vector_bytes=8,
        vector_operations_per_cycle=1,
        caches=(gpu.shared_bytes, gpu.l2_bytes, 0),
        scopes={scope.name: scope for scope in scopes},
        intrinsics={intrinsic.name: intrinsic for intrinsic in built_in_intrinsics()},
        levels=LEVELS,
        copies=(ASYNC_COPY, LOAD_MATRIX),
        buffered_scopes=(SHARED,),
        finishing_scopes=(SHARED, FRAGMENT),
        sums_in_registers=True,
        device=gpu,
    )

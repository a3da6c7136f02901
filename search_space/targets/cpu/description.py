"""The CPU targets and their built-in intrinsics."""

from dataclasses import dataclass
from functools import cache

from search_space.intrinsics.intrinsic import Intrinsic, Operand
from search_space.intrinsics.scope import Scope
from search_space.ir.dtypes import DType
from search_space.ir.expr import MEMORY, REGISTER
from search_space.plans.spec import TargetSpec


@dataclass(frozen=True)
class Dot:
    """An instruction that adds to each 32-bit lane the products of the narrow values in it.

    It needs the processor flag `feature` and the compiler's `flag`, unless its set always has it.
    """

    mnemonic: str
    left: DType
    right: DType
    feature: str | None = None
    flag: str | None = None
    accumulates: bool = True


@dataclass(frozen=True)
class InstructionSet:
    """A processor's vector instructions. `features` are the flags that all its code relies on.

    Of `dots` with the same types, the last that the processor has is used.
    """

    name: str
    vector_bytes: int = 16
    registers: int = 16
    features: tuple[str, ...] = ()
    dots: tuple[Dot, ...] = ()

    @property
    def target_name(self) -> str:
        return f"cpu:{self.name}"

    @property
    def flags(self) -> tuple[str, ...]:
        """For the compiler. Every 64-bit Arm compiler has NEON on."""
        return () if self is NEON else tuple(f"-m{feature}" for feature in self.features)

    @property
    def extensions(self) -> frozenset[str]:
        return frozenset(dot.feature for dot in self.dots if dot.feature)


def _x86_dots(feature: str, flag: str) -> tuple[Dot, ...]:
    # Not vpmaddubsw: its 16-bit sums saturate.
    return (
        Dot("vpmaddwd", DType.I16, DType.I16, accumulates=False),
        Dot("vpdpwssd", DType.I16, DType.I16, feature, flag),
        Dot("vpdpbusd", DType.U8, DType.I8, feature, flag),
    )


PORTABLE = InstructionSet("portable")
AVX2 = InstructionSet("avx2", 32, 16, ("avx2", "fma", "f16c"), _x86_dots("avx_vnni", "-mavxvnni"))
AVX512 = InstructionSet(
    "avx512",
    64,
    32,
    (*AVX2.features, "avx512f", "avx512bw", "avx512dq", "avx512vl"),
    (
        *_x86_dots("avx512_vnni", "-mavx512vnni"),
        Dot("vdpbf16ps", DType.BF16, DType.BF16, "avx512_bf16", "-mavx512bf16"),
    ),
)
NEON = InstructionSet(
    "neon",
    16,
    32,
    ("asimd",),
    tuple(
        Dot(mnemonic, dtype, dtype, "asimddp", "-march=armv8.2-a+dotprod")
        for mnemonic, dtype in (("sdot", DType.I8), ("udot", DType.U8))
    ),
)

INSTRUCTION_SETS = {isa.target_name: isa for isa in (AVX512, AVX2, NEON, PORTABLE)}
"""Best first."""


class TwoStepDot(Intrinsic):
    """A dot product whose result is added by a second instruction, so it takes a spare register."""


def built_in_intrinsics(isa: InstructionSet, extensions: frozenset[str]) -> list[Intrinsic]:
    """The multiply-adds, and the dot products that a processor with these `extensions` has."""
    intrinsics = [
        _multiply_add(isa, dtype, broadcast)
        for dtype in (DType.F32, DType.F64)
        for broadcast in (True, False)
    ]
    dots = {(dot.left, dot.right): dot for dot in isa.dots if dot.feature in (None, *extensions)}
    return intrinsics + [
        _dot_product(isa, dot, swapped)
        for dot in dots.values()
        for swapped in ((False,) if dot.left is dot.right else (False, True))
    ]


def _multiply_add(isa: InstructionSet, dtype: DType, broadcast: bool) -> Intrinsic:
    """Adds `a * b` to a vector, where `a` is one number for all lanes, or one for each."""
    lanes = isa.vector_bytes // dtype.size
    vector = f"{dtype}x{lanes}"
    shape, read, value = f"[1, {lanes}]", "a[k, j]", "$a"
    if broadcast:
        shape, read, value = "[1]", "a[k]", f"splat_{vector}($a)"
    return Intrinsic(
        name=f"broadcast_fma_{vector}" if broadcast else f"fma_{vector}",
        pattern=f"""
            a: {dtype}{shape}
            b: {dtype}[1, {lanes}]
            c: {dtype}[{lanes}]
            c[j] = sum({read} * b[k, j])
        """,
        operands=dict.fromkeys("abc", Operand(REGISTER)),
        update=f"add_product_{vector}($c, {value}, $b);",
        thread_safe=True,
        fused=isa is not PORTABLE,
        built_in=True,
    )


def _dot_product(isa: InstructionSet, dot: Dot, swapped: bool) -> Intrinsic:
    """A lane's worth of `a` goes to all lanes. If `swapped`, it is the instruction's right side."""
    lanes, depth, total = isa.vector_bytes // 4, 4 // dot.left.size, dot.left.compute
    order = -1 if swapped else 1
    a, b = (dot.left, dot.right)[::order]
    sides = ", ".join([f"repeat_i32x{lanes}($a)", f"load_i32x{lanes}($b)"][::order])
    return (Intrinsic if dot.accumulates else TwoStepDot)(
        name=f"{'vnni' if dot.mnemonic.startswith('vpdp') else 'dot'}_{a}_{b}x{lanes}",
        pattern=f"""
            a: {a}[{depth}]
            b: {b}[{lanes}, {depth}]
            c: {total}[{lanes}]
            c[j] = sum(a[k] * b[j, k])
        """,
        operands={"c": Operand(REGISTER)},
        update=f"{dot.mnemonic}_{total}x{lanes}($c, {sides});",
        flags=[dot.flag] if dot.flag else [],
        thread_safe=True,
        fused=total.is_float,
        built_in=True,
    )


@cache
def cpu_spec(
    isa: InstructionSet,
    threads: int,
    caches: tuple[int, int, int],
    extensions: frozenset[str] = frozenset(),
) -> TargetSpec:
    """The description of an instruction set, with the `extensions` that the processor has."""
    scopes = [Scope(MEMORY), Scope(REGISTER, isa.registers * isa.vector_bytes)]
    return TargetSpec(
        name=isa.target_name,
        threads=threads,
        vector_bytes=isa.vector_bytes,
        vector_operations_per_cycle=2,
        caches=caches,
        scopes={scope.name: scope for scope in scopes},
        intrinsics={each.name: each for each in built_in_intrinsics(isa, extensions)},
    )

"""The CPU targets and their built-in intrinsics."""

from dataclasses import dataclass
from functools import cache

from search_space.dtypes import DType
from search_space.expr import MEMORY, REGISTER
from search_space.intrinsic import Intrinsic, Operand
from search_space.scope import Scope
from search_space.target import Target


@dataclass(frozen=True)
class InstructionSet:
    """`features` are the processor flags that generated code relies on."""

    name: str
    vector_bytes: int = 16
    registers: int = 16
    features: tuple[str, ...] = ()

    @property
    def target_name(self) -> str:
        return f"cpu:{self.name}"


PORTABLE = InstructionSet("portable")
AVX2 = InstructionSet("avx2", 32, features=("avx2", "fma"))
AVX512 = InstructionSet(
    "avx512", 64, 32, (*AVX2.features, "avx512f", "avx512bw", "avx512dq", "avx512vl")
)

INSTRUCTION_SETS = {isa.target_name: isa for isa in (AVX512, AVX2, PORTABLE)}
"""Best first."""


@cache
def cpu_target(isa: InstructionSet, threads: int, caches: tuple[int, int, int]) -> Target:
    scopes = [Scope(MEMORY), Scope(REGISTER, isa.registers * isa.vector_bytes)]
    intrinsics = [
        _multiply_add(isa, dtype, broadcast)
        for dtype in (DType.F32, DType.F64)
        for broadcast in (True, False)
    ]
    return Target(
        name=isa.target_name,
        threads=threads,
        vector_bytes=isa.vector_bytes,
        vector_operations_per_cycle=2,
        caches=caches,
        scopes={scope.name: scope for scope in scopes},
        intrinsics={intrinsic.name: intrinsic for intrinsic in intrinsics},
    )


def _multiply_add(isa: InstructionSet, dtype: DType, broadcast: bool) -> Intrinsic:
    """Adds `a * b` to a vector, where `a` is one number for all lanes, or one for each."""
    lanes = isa.vector_bytes // dtype.size
    vector = f"{dtype}x{lanes}"
    shape, read, value = f"[1, {lanes}]", "a[k, j]", "$a"
    if broadcast:
        shape, read, value = "[1]", "a[k]", f"splat_{vector}($a)"
    return Intrinsic(
        name=f"{'broadcast_' * broadcast}fma_{vector}",
        pattern=f"""
            a: {dtype}{shape}
            b: {dtype}[1, {lanes}]
            c: {dtype}[{lanes}]
            c[j] = sum({read} * b[k, j])
        """,
        operands=dict.fromkeys("abc", Operand(REGISTER)),
        update=f"add_product_{vector}($c, {value}, $b);",
        thread_safe=True,
        fused="fma" in isa.features,
        built_in=True,
    )

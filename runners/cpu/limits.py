"""This processor's limits, as measured: its arithmetic, and the bytes that it can stream."""

import ctypes
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from string import Template

from runners.backends import Roofs
from runners.codegen.helpers import definitions
from runners.cpu.runtime import load_image
from runners.host.arrays import aligned_bytes
from runners.host.turns import machine_turn
from runners.toolchain.compiler import find_compiler
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.mismatch import Mismatch
from search_space.ir.dtypes import DType
from search_space.ir.workload import Workload
from search_space.target import Target
from search_space.targets.cpu.description import INSTRUCTION_SETS
from search_space.templates.rewriting import adapt

_ROUNDS = 15
_SUMS = 12
_STEPS = 2_000_000
_STREAMED_BYTES = 400 << 20
_MEMORY_OVER_CACHE = 4
_LARGEST_BUFFER = 256 << 20

_peaks: dict[Intrinsic, float] = {}

_SPIN = """
void run(void *memory) {{
  #pragma omp parallel num_threads({threads})
  {{
    {vector} x = load_{vector}(memory), {sums};
    for (long n = 0; n < {steps}; n++) {{ {updates} }}
    store_{vector}((char *)memory + 1024, {total});
  }}
}}"""

# Each thread reads its share in four streams, which the prefetchers serve best, and then writes.
_STREAM = """
int omp_get_thread_num(void);
void run({vector} *memory) {{
  #pragma omp parallel num_threads({threads})
  for (long n = 0; n < {passes}; n++) {{
    volatile {vector} *own = memory + omp_get_thread_num() * (4 * {read} + {written});
    for (long i = 0; i < {read}; i++)
      own[i], own[i + {read}], own[i + 2 * {read}], own[i + 3 * {read}];
    for (long i = 0; i < {written}; i++) own[4 * {read} + i] = ({vector}){{1}};
  }}
}}"""


def _best_seconds(
    code: str, target: Target, size: int, flags: Sequence[str] = (), rounds: int = _ROUNDS
) -> float:
    isa, memory = INSTRUCTION_SETS[target.name], aligned_bytes(size)
    memory[:] = 0
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "limit.so"), "\n".join([*definitions(code, isa.name), code])
        options = ["-O2", "-funroll-loops", "-fopenmp", *isa.flags, *flags]
        find_compiler().build(source, options, library, quick=False)
        run: Callable[[object], None] = load_image(library.read_bytes()).run
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        run(ctypes.c_void_p(memory.ctypes.data))
        times.append(time.perf_counter() - start)
    return min(times)


def peak(intrinsic: Intrinsic, target: Target) -> float:
    """Operations a second of a built-in intrinsic on registers alone, on all threads.

    It is the best of this measurement and all before, since a busy neighbour can spoil one.
    """
    statement, sums = intrinsic.statement, [f"s{n}" for n in range(_SUMS)]
    vector = f"{statement.output.dtype}x{statement.output.shape[0]}"
    # Each sum is a factor of its own product, so that no compiler can lift that out of the loop.
    in_registers, update = statement.axes[-1].extent == 1, Template(intrinsic.update or "")
    factors = [(s, "x") if in_registers else ("&x", "&x") for s in sums]
    updates = (update.substitute(a=a, b=b, c=s) for (a, b), s in zip(factors, sums, strict=True))
    code = _SPIN.format(
        threads=target.threads,
        vector=vector,
        sums=", ".join(f"{s} = x + {n}" for n, s in enumerate(sums)),
        steps=_STEPS,
        updates=" ".join(updates),
        total=" + ".join(sums),
    )
    seconds = _best_seconds(code, target, 4096, intrinsic.flags)
    rate = statement.operations * _SUMS * _STEPS * target.threads / seconds
    _peaks[intrinsic] = max(rate, _peaks.get(intrinsic, 0))
    return _peaks[intrinsic]


def peak_for(workload: Workload, target: Target) -> float:
    """The peak rate of the quickest intrinsic that fits, or else of a plain multiply-add."""
    intrinsics = target.intrinsics.values()
    main = max(range(len(workload.statements)), key=lambda n: workload.statements[n].points)
    fitting = [
        each
        for each in intrinsics
        if each.statement.axes[-1].extent > 1
        and not isinstance(adapt(workload, main, each), Mismatch)
    ]
    dtype = DType.F64 if any(tensor.dtype.size == 8 for tensor in workload.inputs) else DType.F32
    plain = next(  # It works lane by lane: no operand is broadcast.
        each
        for each in intrinsics
        if all(a.dtype is dtype and a.tensor.nbytes == target.vector_bytes for a in each.accesses)
    )
    return max(peak(each, target) for each in [plain, *fitting])


def streaming_seconds(read: int, written: int, target: Target, rounds: int = _ROUNDS) -> float:
    """The time of one of many passes that read and write so many bytes."""
    unit, passes = target.vector_bytes * target.threads, _STREAMED_BYTES // (read + written) + 1
    code = _STREAM.format(
        vector=f"i32x{target.vector_bytes // 4}",
        threads=target.threads,
        passes=passes,
        read=read // (4 * unit),
        written=written // unit,
    )
    return _best_seconds(code, target, read + written, rounds=rounds) / passes


def measure_roofs(target: Target, workloads: Mapping[str, Workload]) -> Roofs:
    """The peak rate for each workload, and the bandwidths of the second cache and of memory."""
    sizes = {
        "second cache": target.threads * target.caches[1] // 2,
        "main memory": min(_MEMORY_OVER_CACHE * max(target.caches), _LARGEST_BUFFER),
    }
    with machine_turn():
        return Roofs(
            {name: peak_for(workload, target) / 1e9 for name, workload in workloads.items()},
            {name: n / streaming_seconds(n, 0, target, 4) / 1e9 for name, n in sizes.items()},
            "The roofs were measured for this page; a faster winner raises its type's.",
        )

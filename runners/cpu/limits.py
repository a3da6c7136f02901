"""This processor's limits, as measured: its arithmetic, and the bytes that it can stream."""

import ctypes
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from string import Template

from runners.codegen.helpers import definitions
from runners.cpu.runtime import load_image
from runners.host.arrays import aligned_bytes
from runners.toolchain.compiler import find_compiler
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.mismatch import Mismatch
from search_space.ir.workload import Workload
from search_space.target import Target
from search_space.targets.cpu.description import INSTRUCTION_SETS
from search_space.templates.rewriting import adapt

_ROUNDS = 15
_SUMS = 12
_STEPS = 2_000_000
_STREAMED_BYTES = 400 << 20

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
    """That of the quickest intrinsic that fits, or else that of f32."""
    intrinsics = [each for each in target.intrinsics.values() if "broadcast" not in each.name]
    main = max(range(len(workload.statements)), key=lambda n: workload.statements[n].points)
    fitting = [
        each
        for each in intrinsics
        if each.statement.axes[-1].extent > 1
        and not isinstance(adapt(workload, main, each), Mismatch)
    ]
    plain = intrinsics[any(tensor.dtype.size == 8 for tensor in workload.inputs)]
    return max(peak(each, target) for each in [plain, *fitting])


def streaming_seconds(read: int, written: int, target: Target, rounds: int = _ROUNDS) -> float:
    """To read and to write so many bytes, repeatedly."""
    unit, passes = target.vector_bytes * target.threads, _STREAMED_BYTES // (read + written) + 1
    code = _STREAM.format(
        vector=f"i32x{target.vector_bytes // 4}",
        threads=target.threads,
        passes=passes,
        read=read // (4 * unit),
        written=written // unit,
    )
    return _best_seconds(code, target, read + written, rounds=rounds) / passes

"""The machine's limit in f32: multiply-adds on registers alone, on all cores."""

import ctypes
import tempfile
import time
from pathlib import Path

from runners.c.helpers import definitions
from runners.cpu.compiler import find_compiler
from runners.cpu.hardware import detect, runnable, usable_cores

_SUMS = 12
_STEPS = 10_000_000


def peak_gflops() -> float:
    isa, cores = runnable(detect())[0], usable_cores()
    lanes, sums = isa.vector_bytes // 4, [f"s{n}" for n in range(_SUMS)]
    vector = f"f32x{lanes}"
    code = f"""
    void spin(volatile float *x) {{
      #pragma omp parallel num_threads({cores})
      {{
        {vector} a = splat_{vector}(*x), {", ".join(f"{s} = splat_{vector}(*x)" for s in sums)};
        for (long n = 0; n < {_STEPS}; n++) {{
          {" ".join(f"add_product_{vector}({s}, a, a);" for s in sums)}
        }}
        *x = sum_lanes_{vector}({" + ".join(sums)});
      }}
    }}"""
    flags = ["-O2", "-fopenmp", *(f"-m{feature}" for feature in isa.features)]
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "peak.so")
        find_compiler().build("\n".join([*definitions(code, isa.name), code]), flags, library)
        spin, times = ctypes.CDLL(str(library)).spin, []
    for _ in range(20):
        start = time.perf_counter()
        spin(ctypes.byref(ctypes.c_float(0)))
        times.append(time.perf_counter() - start)
    return 2 * lanes * _SUMS * _STEPS * cores / min(times) / 1e9

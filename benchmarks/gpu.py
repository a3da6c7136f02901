"""Tuned CUDA kernels beside cuBLAS, through PyTorch, and Triton. It needs PyTorch for CUDA.

Triton's kernels are those that `torch.compile` tunes from its templates, epilogues fused.
"""

import statistics
import tempfile
from collections.abc import Callable
from functools import partial

import torch

import tuner as api
from benchmarks.command import tuner

LAYERS = [
    *((4096, 4096, 4096, dtype, False, 60) for dtype in ("f16", "bf16")),
    (16, 4096, 4096, "f16", False, 15),
    (64, 11008, 4096, "bf16", False, 15),
    (128, 3072, 768, "f16", True, 15),
    (2048, 3072, 768, "bf16", True, 15),
]
"""M, N, K, the type, whether a bias and GELU follow, and the seconds of tuning."""
_TYPES = {"f16": torch.float16, "bf16": torch.bfloat16}
_ROUNDS, _CALLS = 15, 20
_ONLY_TRITON = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON"}

Call = Callable[[], torch.Tensor]


def _layer(x: torch.Tensor, weights: torch.Tensor, *bias: torch.Tensor) -> torch.Tensor:
    product = torch.nn.functional.linear(x, weights, *bias)
    return torch.nn.functional.gelu(product) if bias else product


def _seconds(call: Call) -> float:
    """Between events, with the calls queued behind a wait, so that Python's time is left out."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(2 * 10**7)
    start.record()
    for _ in range(_CALLS):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / _CALLS


def race(m: int, n: int, k: int, dtype: str, fused: bool, seconds: int, db: str) -> str:
    text = f"matmul {m=} {n=} {k=} dtype={dtype} transpose_b const"
    text += " bias activation=gelu" if fused else ""
    tuner("tune", text, "--target", "cuda", "--seconds", seconds, "--db", db)
    shapes = [(m, k), (n, k), (n,)] if fused else [(m, k), (n, k)]
    x, *constants = (torch.randn(s, dtype=_TYPES[dtype], device="cuda") / 4 for s in shapes)
    named = dict(zip(("B", "bias"), constants, strict=False))
    compiled = torch.compile(_layer, dynamic=False, options=_ONLY_TRITON)
    rivals: dict[str, Call] = {
        "tuned": partial(api.load(text, target="cuda", db=db).bind(**named), x),
        "cuBLAS": partial(_layer, x, *constants),
        "Triton": partial(compiled, x, *constants),
    }
    wanted = _layer(x.double(), *(each.double() for each in constants))
    for call in rivals.values():
        torch.testing.assert_close(call().double(), wanted, rtol=2**-6, atol=2**-4)
    rounds = [[_seconds(call) for call in rivals.values()] for _ in range(_ROUNDS)]
    ours, *theirs = times = list(map(statistics.median, zip(*rounds, strict=True)))
    rates = (f"{2 * m * n * k / time / 1e12:.1f}" for time in times)
    return f"| {' | '.join([f'`{text}`', *rates, *(f'{time / ours:.2f}' for time in theirs)])} |"


def main() -> None:
    print(f"{torch.cuda.get_device_name()}. Rates are in TFLOP/s.")
    print(f"| Workload | Tuned | cuBLAS | Triton | x cuBLAS | x Triton |\n{'|---' * 6}|")
    for layer in LAYERS:
        with tempfile.TemporaryDirectory() as folder:
            print(race(*layer, f"{folder}/empty.db"), flush=True)


if __name__ == "__main__":
    main()

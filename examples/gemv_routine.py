"""Use my own GEMV routine: first by hand, then with the tuner choosing the loops around it."""

import tempfile

import numpy as np

import tuner

SOURCE = """
void gemv_update(float *y, const float *x, const float *m, int rows, int columns, int stride) {
  const float *aligned = __builtin_assume_aligned(m, 64);
  for (int i = 0; i < rows; i++) {
    float sum = 0;
    #pragma omp simd reduction(+ : sum)
    for (int k = 0; k < columns; k++) sum += x[k] * aligned[i * stride + k];
    y[i] += sum;
  }
}
void gemv_reset(float *y, int rows) {
  for (int i = 0; i < rows; i++) y[i] = 0;
}
"""
PRODUCT = "matmul m=1024 n=512 k=64 transpose_b"

gemv = tuner.Intrinsic(
    "gemv",
    """
    rows: size(max=16)
    x: f32[16]; M: f32[rows, 16]; y: f32[rows]
    y[i] = sum(x[k] * M[i, k])
    """,
    {"M": tuner.Operand(strides=("stride", 1), alignment=64)},
    reset="gemv_reset($y, $rows);",
    update="gemv_update($y, $x, $M, $rows, 16, $stride);",
    source=SOURCE,
    thread_safe=True,
)


def tune(db):
    result = tuner.tune(PRODUCT, intrinsic=gemv, seconds=3, db=db)
    print(f"{result.gflops:.0f} GFLOP/s through {result.intrinsic}, after {result.trials} trials")
    return tuner.load(PRODUCT, intrinsic=gemv, db=db)


whole_gemv = tuner.Intrinsic(
    "whole_gemv",
    """
    rows: size(max=16)
    x: f32[64]; M: f32[rows, 64]; y: f32[rows]
    y[i] = sum(x[k] * M[i, k])
    """,
    {"M": tuner.Operand(alignment=64)},
    body="gemv_reset($y, $rows); gemv_update($y, $x, $M, $rows, 64, 64);",
    source=SOURCE,
    thread_safe=True,
)


def by_hand():
    """Each step, by a title."""
    plain = tuner.draft(PRODUCT)
    rows = plain.split("j", 16)
    both = rows.split("k", 16).reorder("k0", "j1")
    return {
        "The plain loops": plain,
        "Sixteen rows of B at a time": rows,
        "One call covers the whole of K": rows.tensorize(whole_gemv),
        "K is split too": both,
        "A reset, then updates with B's own row stride": both.tensorize(gemv),
    }


if __name__ == "__main__":
    a, b = (np.random.default_rng(n).integers(-9, 9, (n, 64)).astype("f4") for n in (1024, 512))
    for title, step in by_hand().items():
        print(f"# {title}\n{step}")
        if step.schedule.intrinsic:
            np.testing.assert_array_equal(tuner.build(step)(a, b), a @ b.T)
    with tempfile.TemporaryDirectory() as folder:
        np.testing.assert_array_equal(tune(f"{folder}/tuning.db")(a, b), a @ b.T)
    print("All results equal NumPy's.")

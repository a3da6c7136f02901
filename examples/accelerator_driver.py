"""Map a quantised layer to a systolic array. C stands in for the hardware and its driver."""

import tempfile

import numpy as np

import tuner

DRIVER = """
#include <stdint.h>
#include <string.h>

enum { SCRATCHPAD, WEIGHTS, ACCUMULATOR };
static _Alignas(64) char banks[3][16384];  // Addresses are offsets into these, not pointers.

static void move_in(int bank, uint32_t to, const void *from, int rows, int bytes,
                    long step, long stride) {
  for (int r = 0; r < rows; r++)
    memcpy(banks[bank] + to + r * step, (const char *)from + r * stride, bytes);
}
static void move_out(void *to, uint32_t from, int rows, int bytes, long stride, long step) {
  for (int r = 0; r < rows; r++)
    memcpy((char *)to + r * stride, banks[ACCUMULATOR] + from + r * step, bytes);
}
static void multiply(uint32_t sums, uint32_t inputs, uint32_t weights) {
  int32_t *c = (int32_t *)(banks[ACCUMULATOR] + sums);
  const int8_t *a = (int8_t *)banks[SCRATCHPAD] + inputs, *b = (int8_t *)banks[WEIGHTS] + weights;
  for (int i = 0; i < 16; i++)
    for (int k = 0; k < 16; k++)
      for (int j = 0; j < 16; j++) c[16 * i + j] += a[16 * i + k] * b[16 * k + j];
}
"""
LAYER = """
A: i8[128, 256]
B: const[i8[256, 64]]
bias: i32[128, 64]
C: i32[128, 64]
C[i, j] = sum(A[i, k] * B[k, j]) + bias[i, j]
"""


def _bank(name, **more):
    rows = "$rows, $columns * $element_bytes"
    strides = "$tile_stride * $element_bytes, $memory_stride * $element_bytes"
    move_in = f"move_in({name.upper()}, $tile, $memory, {rows}, {strides});"
    return tuner.Scope(name, 16384, copy_in=move_in, alignment=16, source=DRIVER, **more)


scratchpad, weights = _bank("scratchpad"), _bank("weights")
accumulator = _bank(
    "accumulator",
    copy_out="move_out($memory, $tile, $rows, 4 * $columns, 4 * $memory_stride, 4 * $tile_stride);",
)

tile_product = tuner.Intrinsic(
    "tile_product",
    """
    A: i8[16, 16]; B: i8[16, 16]; bias: i32[16, 16]; C: i32[16, 16]
    C[i, j] = sum(A[i, k] * B[k, j]) + bias[i, j]
    """,
    {
        "A": tuner.Operand(scratchpad),
        "B": tuner.Operand(weights),
        "bias": tuner.Operand(strides=("bias_stride", 1)),
        "C": tuner.Operand(accumulator),
    },
    preload="move_in(ACCUMULATOR, $C, $bias, 16, 64, 64, 4 * $bias_stride);",
    update="multiply($C, $A, $B);",
)


def tiled(layer=LAYER, depth=16):
    draft = tuner.draft(layer).split("i", 16).split("j", 16).split("k", depth)
    return draft.reorder("i0", "j0", "k0", "i1", "j1", "k1")


def staged(draft):
    draft = draft.stage("A", at="i0", scope=scratchpad).stage("B", scope=weights)
    return draft.stage("C", at="j0", scope=accumulator)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-128, 128, shape, np.int8) for shape in [(128, 256), (256, 64)])
    bias = rng.integers(-9999, 9999, (128, 64), np.int32)
    wanted = a.astype(np.int32) @ b + bias

    try:
        tiled().tensorize(tile_product)
    except tuner.ScheduleError as slip:
        print(f"# Without stages\n{slip}\n")
    mapped = staged(tiled()).tensorize(tile_product)
    print(f"# With them\n{mapped}")
    np.testing.assert_array_equal(tuner.build(mapped)(a, b, bias), wanted)

    with tempfile.TemporaryDirectory() as folder:
        options = {"intrinsic": tile_product, "db": f"{folder}/tuning.db"}
        result = tuner.tune(LAYER, trials=12, **options)
        np.testing.assert_array_equal(tuner.load(LAYER, **options)(a, b, bias), wanted)
    print(f"The tuner's own schedule takes {result.latency_us:.0f} us. Both equal NumPy's result.")

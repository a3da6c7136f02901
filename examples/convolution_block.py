"""Hand a block of a convolution to an accelerator. C stands in for its three commands."""

import numpy as np

import tuner

DRIVER = """
static float window[128][3][38], sums[16][36];

static void dma_read(const float *x, long channel_stride, long row_stride) {
  for (int c = 0; c < 128; c++)
    for (int r = 0; r < 3; r++)
      for (int w = 0; w < 38; w++) window[c][r][w] = x[c * channel_stride + r * row_stride + w];
}
static void multiply_accumulate(const float *weights) {
  for (int o = 0; o < 16; o++) {
    for (int w = 0; w < 36; w++) sums[o][w] = 0;
    for (int tap = 0; tap < 128 * 9; tap++)
      for (int w = 0; w < 36; w++)
        sums[o][w] += window[tap / 9][tap / 3 % 3][w + tap % 3] * weights[o * 128 * 9 + tap];
  }
}
static void dma_write(float *y, long channel_stride) {
  for (int o = 0; o < 16; o++)
    for (int w = 0; w < 36; w++) y[o * channel_stride + w] = sums[o][w];
}
"""
CONVOLUTION = "conv2d c=128 o=64 h=38 w=38 kernel=3"
PATTERN = """
X: f32[128, 3, 38]; W: f32[16, 128, 3, 3]; Y: f32[16, 36]
Y[o, w] = sum(X[c, r, w + s] * W[o, c, r, s])
"""

strided_block = tuner.Intrinsic(
    "strided_block",
    PATTERN,
    {
        "X": tuner.Operand(strides=("x_channel", "x_row", 1)),
        "Y": tuner.Operand(strides=("y_channel", 1)),
    },
    body="""
        dma_read($X, $x_channel, $x_row);
        multiply_accumulate($W);
        dma_write($Y, $y_channel);
    """,
    source=DRIVER,
)
compact_block = tuner.Intrinsic(
    "compact_block",
    PATTERN,
    {"Y": tuner.Operand(strides=("y_channel", 1))},
    body="dma_read($X, 3 * 38, 38); multiply_accumulate($W); dma_write($Y, $y_channel);",
    source=DRIVER,
)


def blocked(pixels=36):
    draft = tuner.draft(CONVOLUTION).fuse("h", "w").split("hw", pixels).split("o", 16)
    return draft.reorder("o0", "hw0", "o1", "hw1")


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-3, 4, s).astype("f4") for s in [(1, 128, 38, 38), (64, 128, 3, 3)])
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(2, 3))
    wanted = np.einsum("nchwrs,ocrs->nohw", windows, w, optimize=True)

    for title, attempt in {
        "An intrinsic that takes strides": lambda: blocked().tensorize(strided_block),
        "One that wants a compact tile": lambda: blocked().tensorize(compact_block),
        "The same, with the stage that it asks for": lambda: (
            blocked().stage("X", at="hw0", form="region").tensorize(compact_block)
        ),
        "A block that crosses rows": lambda: blocked(72).tensorize(strided_block),
    }.items():
        try:
            print(f"# {title}\n{(draft := attempt())}")
            np.testing.assert_array_equal(tuner.build(draft)(x, w), wanted)
        except tuner.ScheduleError as refusal:
            print(f"# {title}\n{refusal}\n")
    print("All results equal NumPy's.")

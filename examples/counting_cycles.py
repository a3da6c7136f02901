"""Map a quantised layer and a convolution to the simulated systolic array, and count cycles."""

import tempfile

import numpy as np

import tuner

LAYER = """
A: i8[128, 256]
B: const[i8[256, 64]]
bias: i32[128, 64]
C: i32[128, 64]
C[i, j] = sum(A[i, k] * B[k, j]) + bias[i, j]
"""
CONVOLUTION = "conv2d c=128 o=64 h=38 w=38 kernel=3 dtype=i8"


def layer():
    draft = tuner.draft(LAYER, target="sim").split("i", 16).split("j", 16).split("k", 16)
    draft = draft.reorder("i0", "j0", "k0", "i1", "j1", "k1")
    draft = draft.stage("A", at="i0", scope="scratchpad", buffers=2).stage("B", scope="weights")
    return draft.stage("C", at="j0", scope="accumulator", buffers=2).tensorize("tile_product")


def convolution(pixels=36):
    """A block of 16 channels by `pixels`: the DMA gathers its windows, across rows if need be."""
    draft = tuner.draft(CONVOLUTION, target="sim").fuse("h", "w").fuse("c", "r", "s")
    draft = draft.split("hw", pixels).split("hw1", 16).split("o", 16).split("crs", 16)
    draft = draft.reorder("hw0", "o0", "crs0", "hw1", "o1", "hw2", "crs1")
    draft = draft.stage("X", at="hw0", scope="weights").stage("W", scope="scratchpad")
    return draft.stage("Y", at="o0", scope="accumulator", buffers=2).tensorize("tile_product")


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    shapes = (128, 256), (256, 64), (1, 128, 38, 38), (64, 128, 3, 3)
    a, b, x, w = (rng.integers(-128, 128, shape, np.int8) for shape in shapes)
    bias = rng.integers(-9999, 9999, (128, 64), np.int32)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(float), (3, 3), axis=(2, 3))
    convolved = np.einsum("nchwrs,ocrs->nohw", windows, w, optimize=True)

    for text, draft, inputs, wanted in [
        (LAYER, layer(), (a, b, bias), a.astype(np.int32) @ b + bias),
        (CONVOLUTION, convolution(), (x, w), convolved),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            db = f"{folder}/tuning.db"
            by_hand = tuner.measure(draft, db=db)
            tuned = tuner.tune(text, target="sim", trials=6, db=db)
            np.testing.assert_array_equal(tuner.load(text, target="sim", db=db)(*inputs), wanted)
        print(f"{by_hand.cycles:,} cycles by hand, and {tuned.cycles:,} tuned.")
    print("Both equal NumPy's results.")

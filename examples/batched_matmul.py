"""Tile a batched matmul that adds into C, and see at each level that it is still right."""

import numpy as np

import tuner

PRODUCT = """
A: f32[1, 50, 16]
B: f32[1, 16, 32]
C: f32[1, 50, 32]
C[b, i, j] += sum(A[b, i, k] * B[b, k, j])
"""


def tiled():
    draft = tuner.draft(PRODUCT).split("b", 1).split("i", 25).split("j", 8).split("k", 4)
    return draft.reorder("b0", "i0", "j0", "k0", "b1", "i1", "j1", "k1")


def split_k():
    return tuner.draft(PRODUCT).split_reduction("k", 4).parallel("k_part")


if __name__ == "__main__":
    print(f"# By tiles\n{tiled().format(tiles=True)}")
    print(f"# By elements\n{tiled()}")
    print(f"# Split-K, by tiles\n{split_k().format(tiles=True)}")

    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-9, 9, s).astype("f4") for s in [(1, 50, 16), (1, 16, 32), (1, 50, 32)])
    for draft in (tiled(), split_k()):
        np.testing.assert_array_equal(tuner.build(draft)(a, b, out=c.copy()), c + a @ b)
    print("C's old contents count once in both.")

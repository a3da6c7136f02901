"""Permute a tile in a GPU's shared memory, and count the bank conflicts of a tensor-core kernel."""

import numpy as np

import tuner


def _chunks(i, j):
    q = 4 * i + j // 16
    row = 2 * (q >> 2 & 1) + (q & 1)
    return row, 16 * (4 * (q >> 1 & 1) + (q // 8 ^ row)) + j % 16


def _rows(i, j):
    t = 2 * i + j // 16
    return 8 * (i // 8) + t % 8, j % 16 + 16 * (t // 8 % 2)


LAYOUTS = {"B": tuner.Layout((8, 64), _chunks), "A": tuner.Layout((16, 32), _rows)}
PRODUCT = "matmul m=32 n=24 k=192 dtype=i8 transpose_b"


def tensor_cores(tensor, layout):
    """One warp makes 16 x 8 sums at a time. One factor's tiles pass through the layout."""
    draft = tuner.draft(PRODUCT, target="cuda:sm_80")
    draft = draft.split("i", 16).split("j", 8).split("k", layout.shape[1]).split("k1", 32)
    draft = draft.reorder("i0", "j0", "k0", "k1", "i1", "j1", "k2")
    draft = draft.bind("i0", "block").bind("j0", "block").unroll("k1")
    for name in "AB":
        own = layout if name == tensor else None
        draft = draft.stage(name, at="k0", scope="shared", form="region", layout=own, buffers=2)
        draft = draft.stage(name, at="k1", scope="fragment")
    return draft.stage("C", at="j0", scope="fragment").tensorize("mma_i8")


if __name__ == "__main__":
    for tensor, layout in LAYOUTS.items():
        plain = tuner.Layout(layout.shape, lambda i, j: (i, j))
        print(f"# {tensor}: {layout.shape} to {layout.stored_shape}")
        print("permuted:", (draft := tensor_cores(tensor, layout)).bank_conflicts()[tensor])
        print("plain:   ", tensor_cores(tensor, plain).bank_conflicts()[tensor])
    print(draft)
    try:
        tuner.Layout((8, 64), lambda i, j: (i, j ^ j >> 1 & 62 | 1))
    except tuner.ScheduleError as collision:
        print(f"# A layout that loses elements\n{collision}")
    try:
        kernel = tuner.build(draft)
    except tuner.InputError as no_gpu:
        print(no_gpu)
    else:
        rng = np.random.default_rng(0)
        a, b = (rng.integers(-128, 128, (rows, 192), np.int8) for rows in (32, 24))
        np.testing.assert_array_equal(kernel(a, b), a.astype(np.int32) @ b.T)
        print("The result equals NumPy's.")

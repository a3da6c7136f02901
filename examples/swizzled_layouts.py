"""Permute a staged tile, count its bank conflicts, and run a kernel through it."""

import numpy as np

import tuner


def _chunks(i, j):
    q = 4 * i + j // 16
    row = 2 * (q >> 2 & 1) + (q & 1)
    return row, 16 * (4 * (q >> 1 & 1) + (q // 8 ^ row)) + j % 16


def _rows(i, j):
    t = 2 * i + j // 16
    return 8 * (i // 8) + t % 8, j % 16 + 16 * (t // 8 % 2)


LAYOUTS = {
    "8 x 64 to 4 x 128": tuner.Layout((8, 64), _chunks),
    "16 x 32 to itself": tuner.Layout((16, 32), _rows),
}
PRODUCT = "matmul m=32 n=128 k=48 dtype=i8"


def staged_through(layout):
    """A product whose tiles of B pass through the layout."""
    rows, columns = layout.shape
    draft = tuner.draft(PRODUCT).split("k", rows).split("j", columns)
    draft = draft.reorder("j0", "k0", "i", "k1", "j1").vectorize("j1")
    return draft.stage("B", at="k0", layout=layout)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-128, 128, shape, np.int8) for shape in [(32, 48), (48, 128)])
    for title, layout in LAYOUTS.items():
        plain = tuner.Layout(layout.shape, lambda i, j: (i, j))
        print(f"# {title}\n{layout.bank_conflicts('i8')}; plain: {plain.bank_conflicts('i8')}")
        print(draft := staged_through(layout))
        np.testing.assert_array_equal(tuner.build(draft)(a, b), a.astype(np.int32) @ b)
    try:
        tuner.Layout((8, 64), lambda i, j: (i, j ^ j >> 1 & 62 | 1))
    except tuner.ScheduleError as collision:
        print(f"# A layout that loses elements\n{collision}")
    print("All results equal NumPy's.")

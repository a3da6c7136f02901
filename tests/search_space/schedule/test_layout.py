import pytest

from search_space.drafts.draft import Draft
from search_space.drafts.user_layout import BankConflicts, Layout
from search_space.errors import ScheduleError
from tests.support import TARGET, assert_right, workload


@pytest.mark.parametrize(
    ("pitch", "bits", "shift", "ways"),
    [(32, 1, 3, 2), (64, 2, 3, 4), (128, 3, 3, 8), (256, 3, 4, 8)],
)
def test_a_swizzle_removes_the_conflicts_of_a_plain_tile(pitch, bits, shift, ways):
    def swizzled(i, j):
        offset = pitch * i + 2 * j
        return (offset ^ (offset >> shift & (1 << bits) - 1 << 4)) // 2

    shape = 16, pitch // 2
    assert Layout(shape, lambda i, j: (i, j)).bank_conflicts("f16") == BankConflicts(1, ways)
    assert Layout(shape, swizzled).bank_conflicts("f16") == BankConflicts(1, 1)


def test_any_elements_can_be_counted_and_a_shared_word_is_no_conflict():
    plain = Layout((32, 32), lambda i, j: (i, j))
    padded = Layout((32, 32), lambda i, j: 33 * i + j)
    column = [(i, 0) for i in range(32)]
    assert (plain.ways("f32", column), padded.ways("f32", column)) == (32, 1)
    assert plain.ways("i8", [(0, j) for j in range(4)]) == 1


def test_a_kernel_runs_through_any_index_function():
    functions = [
        lambda i, j: (j & ~3 | (i + j) % 4, 7 - i),
        lambda i, j: (i, (j << i % 3 | j >> 4 - i % 3) & 15),
        lambda i, j: (i, j * (2 * i + 1) % 16, 8 // (i + 1)),
    ]
    draft = Draft(workload("matmul m=3 n=30 k=13"), TARGET).split("j", 16).split("k", 8)
    draft = draft.reorder("k0", "k1", "j1").vectorize("j1")
    drafts = [draft.stage("B", at="k0", layout=Layout((8, 16), f)) for f in functions]
    assert_right(draft.workload, [each.schedule for each in drafts])


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda i, j: (i, j & 6), "(0, 0) and (0, 1) both go to (0, 0)"),
        (lambda i, j: (i, j - 1), "below zero"),
        (lambda i, j: (i, j if i < 2 else 7 - j), "no branches"),
        (lambda i, j: (i, j if i == 2 else 7 - j), "branches at (2, 0)"),
        (lambda i, j: (i, j / 1), "integer arithmetic"),
        (lambda i: i, "one argument for each dimension"),
    ],
)
def test_a_bad_layout_is_explained(function, words):
    with pytest.raises(ScheduleError) as caught:
        Layout((4, 8), function)
    assert words in str(caught.value)


def test_a_layout_is_not_stretched_over_a_larger_tile():
    draft = Draft(workload("matmul m=8 n=8 k=8"), TARGET)
    with pytest.raises(ScheduleError, match=r"tile of \(4, 4\), but that of 'B' is \(8, 8\)"):
        draft.stage("B", layout=Layout((4, 4), lambda i, j: (i, j ^ i)))

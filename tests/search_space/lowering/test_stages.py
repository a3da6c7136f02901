"""The addresses that stages give to an intrinsic, and to its scope's copies."""

from dataclasses import replace

import numpy as np
import pytest

import tuner
from runners.cpu.verification import IntrinsicError, verify_intrinsics
from runners.host.arrays import aligned_bytes
from search_space.intrinsics.intrinsic import Intrinsic, Operand
from search_space.schedule.schedule import Schedule
from tests.stand_ins import DEVICE, MOVE, TILE
from tests.support import TARGET, assert_right, sampled, workload

PRODUCT = "A: f32[4, 4]; B: f32[4, 8]; C: f32[4, 8]; C[i, j] = sum(A[i, k] * B[k, j])"
TERMS = "for (int i = 0; i < 4; i++) for (int j = 0; j < 8; j++) for (int k = 0; k < 4; k++)"


def on_device(assumed, scope_alignment=1, operand_alignment=1):
    """A product whose copies round each row's address down to a multiple of `assumed`."""
    row = f"(void *)((unsigned long)($memory + r * $memory_stride) & -{assumed}L)"
    scope = replace(
        DEVICE,
        copy_in=MOVE.format(TILE, row),
        copy_out=MOVE.format(row, TILE),
        alignment=scope_alignment,
    )
    a, b, c = (f"((float *)(device + ${name}))" for name in "ABC")
    return Intrinsic(
        "on_device",
        PRODUCT,
        dict.fromkeys("ABC", Operand(scope, alignment=operand_alignment)),
        reset="__builtin_memset(device + $C, 0, 128);",
        update=f"{TERMS} {c}[8 * i + j] += {a}[4 * i + k] * {b}[8 * k + j];",
    )


def in_memory(strides=(8, 1), alignment=1, b="$B"):
    c = f"$C[{strides[0]} * i + {strides[1]} * j]"
    return Intrinsic(
        "in_memory",
        PRODUCT,
        {"B": Operand(alignment=alignment), "C": Operand(strides=strides)},
        update=f"{TERMS} {c} += $A[4 * i + k] * {b}[8 * k + j];",
    )


def verify(intrinsic):
    verify_intrinsics(TARGET.extended([intrinsic]), [intrinsic.name])


def assert_draft_is_right(draft):
    assert_right(draft.workload, [draft.schedule], draft.target)


def tiled(text="matmul m=8 n=16 k=4", tail="mask"):
    draft = tuner.draft(text).split("i", 4, tail).split("j", 8, tail).split("k", 4, tail)
    return draft.reorder("i0", "j0", "k0", "i1", "j1", "k1")


def four_bytes_in(array):
    moved = aligned_bytes(array.nbytes + 4)[4:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


@pytest.mark.parametrize(("scope", "operand"), [(16, 16), (64, 1), (1, 32)])
def test_a_scopes_copies_get_aligned_rows_whatever_the_callers_arrays(scope, operand):
    intrinsic = on_device(max(scope, operand), scope, operand)
    draft, device = tiled(), intrinsic.scopes[0]
    for name, loop in [("A", "i0"), ("B", "k0"), ("C", "j0")]:
        draft = draft.stage(name, at=loop, scope=device)
    kernel = tuner.build(draft.tensorize(intrinsic))
    a, b = np.arange(32, dtype="f4").reshape(8, 4), np.arange(64, dtype="f4").reshape(4, 16)
    out = four_bytes_in(np.zeros((8, 16), "f4"))
    assert np.array_equal(kernel(four_bytes_in(a), four_bytes_in(b), out=out), a @ b)


@pytest.mark.parametrize(
    "text",
    [
        "matmul m=9 n=19 k=7 const bias",
        "A: f32[8, 9]; B: f32[8, 18]; C: f32[8, 16]; k: range(8); "
        "C[i, j] = sum(A[i, k + 1] * B[k, j + 2])",
    ],
)
def test_rows_that_no_array_could_align_go_through_a_buffer(text):
    intrinsic, parsed = on_device(64, 64), workload(text)
    target = TARGET.extended([intrinsic]).requiring(intrinsic.name)
    assert_right(parsed, [sampled(parsed, target, seed) for seed in range(2)], target)


@pytest.mark.parametrize(
    "intrinsic",
    [
        on_device(assumed=8),
        on_device(assumed=16, scope_alignment=8),
        in_memory(alignment=64, b="((float *)((unsigned long)$B & -128L))"),
    ],
)
def test_code_that_assumes_more_alignment_than_it_declares_fails_the_check(intrinsic):
    with pytest.raises(IntrinsicError, match="disagrees with its pattern"):
        verify(intrinsic)


def columns_first(**stage):
    return tiled().reorder("j1", "i1").stage("B").stage("C", at="j0", **stage)


@pytest.mark.parametrize(
    "stage", [{"form": "region"}, {"layout": tuner.Layout((4, 8), lambda i, j: (i, j))}]
)
def test_an_outputs_region_is_in_the_tensors_order(stage):
    assert "C_region: f32[4, 8]" in str(columns_first(**stage))
    assert_draft_is_right(columns_first(**stage).tensorize(in_memory()))


def test_a_saved_schedule_that_needs_its_region_in_the_loops_order_still_runs():
    transposing = columns_first(form="region").tensorize(in_memory(strides=(1, 4)))
    assert_draft_is_right(transposing)
    saved = """{"version": 1, "nests": [{
        "loops": [{"axes": [1]}, {"axes": [0]}, {"axes": [2]}],
        "writes": [{"depth": 0, "form": "region", "layout": ["d0", "d1 ^ d0 % 4"], "shape": [8, 4]}]
    }]}"""
    assert_right(workload(PRODUCT), [Schedule.from_json(saved)])


WINDOW = Intrinsic(
    "window",
    "X: f32[2, 6]; W: f32[2, 3]; Y: f32[4]; Y[w] = sum(X[c, w + s] * W[c, s])",
    update=";",
)


def windows(**stage):
    text = "X: f32[2, 10]; W: f32[2, 3]; Y: f32[8]; Y[w] = sum(X[c, w + s] * W[c, s])"
    return tuner.draft(text).split("w", 4).stage("X", **stage).tensorize(WINDOW)


def transposed_into_a_scope():
    intrinsic, draft = on_device(1), tiled("matmul m=8 n=16 k=4 transpose_b")
    for name in "ABC":
        draft = draft.stage(name, at="j0", scope=intrinsic.scopes[0])
    return draft.stage("B", form="region").tensorize(intrinsic)


@pytest.mark.parametrize(
    ("attempt", "fix"),
    [
        (
            lambda: columns_first(form="region").tensorize(in_memory(strides=(9, 1))),
            "change the stage of 'C' in 'memory' to form='packed'",
        ),
        (
            lambda: (
                tiled()
                .stage("B", layout=tuner.Layout((4, 16), lambda k, j: (j, k)))
                .tensorize(in_memory())
            ),
            "to form='packed' with no layout",
        ),
        (windows, "change the stage of 'X' in 'memory' to form='region'"),
        (lambda: windows(form="region"), "move the stage of 'X' to at='w0'"),
        (transposed_into_a_scope, "change the stage of 'B' in 'memory' to form='packed'"),
    ],
)
def test_a_fix_changes_the_stage_that_is_there(attempt, fix):
    with pytest.raises(tuner.ScheduleError) as caught:
        attempt()
    assert fix in str(caught.value)
    assert "add stage" not in str(caught.value)


@pytest.mark.parametrize(
    ("strides", "tile"),
    [
        ((15, "s", "t"), "f32[2, 15]"),
        ((17, "s", "t"), "f32[2, 17]"),
        ((5, "s", "t"), "f32[3, 2, 5]"),
        (("s", 10, "t"), "f32[3, 10]"),
        ((15, "s", 1), "f32[2, 15]"),
        ((30, 1, "t"), "f32[2, 30]"),
    ],
)
@pytest.mark.parametrize("order", ["i, j, k", "k, j, i"])
def test_named_strides_fill_the_gaps_that_fixed_ones_leave(strides, tile, order):
    steps = [f"${stride}" if isinstance(stride, str) else stride for stride in strides]
    element = "((float *)(device + $X))[n / 15 * {} + n / 5 % 3 * {} + n % 5 * {}]".format(*steps)
    intrinsic = Intrinsic(
        "copy",
        "X: f32[2, 3, 5]; Y: f32[2, 3, 5]; Y[i, j, k] = X[i, j, k] * 2",
        {"X": Operand(DEVICE, strides=strides)},
        body=f"for (int n = 0; n < 30; n++) $Y[n] = {element} * 2;",
    )
    shape = [2, 3, 5] if order == "i, j, k" else [5, 3, 2]
    draft = tuner.draft(f"X: f32{shape}; Y: f32[2, 3, 5]; Y[i, j, k] = X[{order}] * 2")
    if 1 in strides:
        draft = draft.stage("X")
    draft = draft.stage("X", scope=DEVICE).tensorize(intrinsic)
    assert f"X_device: {tile}" in str(draft)
    assert_draft_is_right(draft)

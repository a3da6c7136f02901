from dataclasses import replace

import pytest

from search_space.errors import InputError
from search_space.intrinsics.intrinsic import Intrinsic, Operand
from search_space.intrinsics.matcher import match
from search_space.intrinsics.scope import Scope
from search_space.templates.exercises import exercises
from search_space.templates.fits import require_fit
from tests.search_space.schedule.six_schedules import with_dot_product
from tests.stand_ins import DEVICE
from tests.support import TARGET, assert_right, sampled, workload

DOT = "a: f32[4]; b: f32[4]; c: f32; c = sum(a[k] * b[k])"
ROWS = "n: size(max=4); a: f32[2, n]; c: f32[2]; c[i] = sum(a[i, k])"


def assert_serves(intrinsic, text, target=TARGET):
    parsed, target = workload(text), target.extended([intrinsic]).requiring(intrinsic.name)
    require_fit(parsed, target, intrinsic.name)
    schedules = [sampled(parsed, target, seed) for seed in range(3)]
    assert all(intrinsic.name in schedule.intrinsic for schedule in schedules)
    assert_right(parsed, schedules, target)


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: Intrinsic("a b", DOT, body=";"), "cannot be a name"),
        (lambda: Intrinsic("x", DOT), "needs a body, or an update"),
        (lambda: Intrinsic("x", DOT + " + d", body=";"), "pattern of 'x', line 1, column 54"),
        (lambda: Intrinsic("x", DOT + " * 2", body=";"), "a sum plus one tensor"),
        (lambda: Intrinsic("x", DOT.replace("b[k]", "b[3 - k]"), body=";"), "only add up indices"),
        (lambda: Intrinsic("x", DOT.replace("=", "+="), body=";"), "a body overwrites"),
        (lambda: Intrinsic("x", DOT, update=";", preload=";"), "must add a tensor"),
        (lambda: Intrinsic("x", DOT, body="f($A);"), "Did you mean 'a'?"),
        (lambda: Intrinsic("x", DOT, body="f($);"), "each '$' starts a name"),
        (lambda: Intrinsic("x", DOT, update=";", reset="f($a);"), "reset of 'x' has $a"),
        (lambda: Intrinsic("x", DOT, {"B": Operand()}, body=";"), "Did you mean 'b'?"),
        (lambda: Intrinsic("x", DOT, {"a": Operand("shared")}, body=";"), "or a Scope"),
        (lambda: Intrinsic("x", DOT, {"a": Operand("register")}, body=";"), "in a register only"),
        (lambda: Intrinsic("x", DOT, {"a": Operand(strides=(4, 1))}, body=";"), "needs 1 stride"),
        (lambda: Intrinsic("x", DOT, {"a": Operand(strides=["b"])}, body=";"), "for two things"),
        (lambda: Intrinsic("x", DOT, {"a": Operand(alignment=24)}, body=";"), "power of two"),
        (lambda: Intrinsic("x", DOT, body=";", link="lib.so"), "takes a list"),
        (lambda: Intrinsic("x", DOT, [Operand()], body=";"), "as a dictionary"),
        (lambda: Intrinsic("x", DOT, {"a": Operand(strides=1)}, body=";"), "needs 1 stride"),
        (lambda: Intrinsic("x", ROWS, body=";"), "strides=('a_stride0', 1)"),
        (lambda: Scope("s", 0), "capacity"),
        (lambda: Scope("s", copy_in="f($row);"), "Did you mean 'rows'?"),
        (lambda: TARGET.extended([Intrinsic("x", DOT, body=c) for c in ";:"]), "Two different"),
    ],
)
def test_a_bad_declaration_is_explained(declare, words):
    with pytest.raises(InputError) as caught:
        declare()
    assert words in str(caught.value)


def test_a_window_is_proved_by_its_coefficients():
    pattern = "x: f32[6]; t: f32[3]; y: f32[4]; y[w] = sum(x[w + s] * t[s])"
    window = Intrinsic("window", pattern, body=";")
    text = "X: f32[99]; T: f32[3]; Y: f32[8]; Y[p] = sum(X[{}] * T[q])"
    assert len(match(workload(text.format("2*p + 2*q")).statements[0], window)) == 1
    assert "step differently" in str(match(workload(text.format("2*p + q")).statements[0], window))


def test_a_window_is_never_padded():
    window = Intrinsic(
        "window", "x: f32[6]; t: f32[3]; y: f32[4]; y[w] += sum(x[w + s] * t[s])", update=";"
    )
    parsed = workload("X: f32[12]; T: f32[5]; Y: f32[8]; Y[p] = sum(X[p + q] * T[q])")
    with pytest.raises(InputError, match="whole windows of 3"):
        require_fit(parsed, TARGET.extended([window]), "window")


@pytest.mark.parametrize(
    "types", ["dtype=i8", "dtype=u8 weight_dtype=i8", "dtype=i8 weight_dtype=u8 const"]
)
def test_signs_are_changed_by_exact_offsets_to_suit_a_dot_product(types):
    target = with_dot_product(TARGET)
    assert_serves(
        target.intrinsics["dot_u8_i8"],
        f"conv2d c=3 o=19 h=5 w=6 kernel=3 padding=1 {types}",
        target,
    )


def test_an_elementwise_routine_and_a_maximum_serve_parts_of_a_workload():
    text = "X: f32[7, 21]; M: f32[7]; Y: f32[7, 21]; M[i] = max(X[i, j]); Y[i, j] = X[i, j] - M[i]"
    subtract = Intrinsic(
        "subtract",
        "x: f32[8]; m: f32; y: f32[8]; y[j] = x[j] - m",
        body="for (int j = 0; j < 8; j++) $y[j] = $x[j] - *$m;",
    )
    largest = Intrinsic(
        "largest",
        "n: size(max=8); x: f32[n]; m: f32; m = max(x[j])",
        update="for (int j = 0; j < $n; j++) if ($x[j] > *$m || $x[j] != $x[j]) *$m = $x[j];",
    )
    assert_serves(subtract, text)
    assert_serves(largest, text)


def test_a_scope_may_hand_out_pointers_and_free_them():
    copy = """for (int r = 0; r < $rows; r++)
        memcpy($tile + r * $tile_stride, $memory + r * $memory_stride, 4 * $columns);"""
    heap = Scope(
        "heap",
        copy_in=copy,
        allocate="(float *)malloc($bytes)",
        release="free($tile);",
        source="#include <stdlib.h>\n#include <string.h>",
    )
    dot = Intrinsic(
        "dot",
        DOT,
        {"a": Operand(heap), "b": Operand(heap)},
        update="for (int k = 0; k < 4; k++) *$c += $a[k] * $b[k];",
    )
    assert_serves(dot, "matmul m=5 n=6 k=19")


def test_a_bounded_size_shrinks_until_its_tile_fits():
    small = replace(DEVICE, capacity=64)
    pattern = "n: size(max=256); a: f32[n]; c: f32; c = sum(a[k])"
    update = "for (int k = 0; k < $n; k++) *$c += ((float *)(device + $a))[k];"
    total = Intrinsic("total", pattern, {"a": Operand(small)}, update=update)
    assert len(list(exercises(total, TARGET.extended([total])))) == 5
    assert_serves(total, "X: f32[3, 256]; Y: f32[3]; Y[i] = sum(X[i, k])")

"""The jobs in `examples/`: what users come to do, and the slips that they make on the way."""

import inspect
import runpy
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import tuner
from tests.support import ROOT, TARGET, assert_right, sampled, workload
from tests.test_docs import blocks

SCRIPTS = sorted((ROOT / "examples").glob("*.py"))
JOBS = {path.stem: SimpleNamespace(**runpy.run_path(str(path))) for path in SCRIPTS}
gemv, array, block = JOBS["gemv_routine"], JOBS["accelerator_driver"], JOBS["convolution_block"]


def refusal(attempt):
    with pytest.raises(tuner.ScheduleError) as caught:
        attempt()
    return str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_script_runs_from_any_folder_and_its_page_quotes_it(script, tmp_path):
    printed = subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True)
    quoted = blocks(ROOT / "docs" / "guide" / f"{script.stem}.md")
    assert {kind for kind, _ in quoted} == {"python", "text"}
    for kind, code in quoted:
        whole = script.read_text() if kind == "python" else printed
        assert " ".join(code.split()) in " ".join(whole.split())


def test_declaring_a_routine_and_tuning_with_it_takes_25_lines():
    text = inspect.getsource(gemv.tune)
    script = SCRIPTS[list(JOBS).index("gemv_routine")].read_text()
    declared = script[script.index("PRODUCT = ") : script.index(text) + len(text)]
    assert len(["import tuner", *filter(str.strip, declared.splitlines())]) <= 25


def test_a_declared_alignment_is_enforced():
    strict = replace(gemv.gemv, update=f"if ((long)$M % 64) __builtin_trap(); {gemv.gemv.update}")

    def split(k):
        draft = (
            tuner.draft(f"matmul m=2 n=20 k={k} transpose_b").split("j", 1).split("k", 16, "pad")
        )
        return draft.reorder("k0", "j1")

    narrow = tuner.Intrinsic(
        "narrow",
        "x: f32[4]; M: f32[4]; y: f32; y = sum(x[k] * M[k])",
        {"M": tuner.Operand(alignment=64)},
        update=";",
    )
    message = refusal(
        lambda: tuner.draft("matmul m=2 n=2 k=8 transpose_b").split("k", 4).tensorize(narrow)
    )
    assert (
        "wanted: tiles aligned to 64 bytes\n  found:  tiles that start at multiples of 16"
        in message
    )

    a, memory = np.ones((2, 32), "f4"), np.ones(20 * 32 + 16, "f4")
    kernel = tuner.build(split(32).tensorize(strict))
    for start in range(16):
        assert (kernel(a, memory[start : start + 640].reshape(20, 32)) == 32).all()


@pytest.mark.parametrize(
    "text",
    [
        "matmul m=19 n=37 k=21",
        "batch_matmul b=3 m=5 n=18 k=33 transpose_a",
        "einsum aebf,fdec->abcd a=3 b=4 c=5 d=6 e=7 f=3",
        "conv2d c=5 o=18 h=9 w=8 kernel=3 stride=2 padding=1 const bias activation=relu",
        "conv2d c=6 o=32 h=5 w=5 kernel=3 groups=2",
        "conv2d c=5 o=18 h=9 w=8 kernel=3x2 dilation=2 layout=nhwc",
    ],
)
@pytest.mark.slow
def test_an_intrinsic_alone_serves_products_einsums_and_convolutions(text):
    zeroing = replace(array.tile_product, reset="memset(banks[ACCUMULATOR] + $C, 0, 1024);")
    for intrinsic, options in [
        (gemv.gemv, ""),
        (gemv.whole_gemv, " dtype=bf16"),
        (zeroing, " dtype=i8"),
    ]:
        parsed, target = (
            workload(text + options),
            TARGET.extended([intrinsic]).requiring(intrinsic.name),
        )
        schedules = [sampled(parsed, target, seed) for seed in range(2)]
        assert {schedule.intrinsic for schedule in schedules} == {intrinsic.name}
        assert_right(parsed, schedules, target)


def changed(old, new, **more):
    assert old in array.tile_product.pattern
    return replace(array.tile_product, pattern=array.tile_product.pattern.replace(old, new), **more)


def mapped(intrinsic=array.tile_product, **tiling):
    return array.staged(array.tiled(**tiling)).tensorize(intrinsic)


def with_scopes(a, b):
    draft = array.tiled().stage("A", scope=a).stage("B", at="k0", scope=b)
    return draft.stage("C", at="j0", scope=array.accumulator).tensorize(array.tile_product)


TRANSPOSED = changed(
    "B[k, j]",
    "B[j, k]",
    update="""
        for (int n = 0; n < 4096; n++)
          ((int *)(banks[ACCUMULATOR] + $C))[n / 16] +=
              (int8_t)banks[SCRATCHPAD][$A + n / 256 * 16 + n % 16]
              * (int8_t)banks[WEIGHTS][$B + n % 256];
    """,
)
SLIPS = {
    "transposed": (
        lambda: mapped(TRANSPOSED),
        "operand 'B'",
        "B[j, k]",
        "B[k, j]",
        "stage('B') in memory",
    ),
    "narrow sums": (
        lambda: mapped(changed("C: i32", "C: i8")),
        "accumulator 'C'",
        "sums in i8",
        "sums in i32",
        "declare 'C' as i32",
    ),
    "bias in the workload's sum": (
        lambda: array.tiled(array.LAYER.replace(") + bias[i, j]", " + bias[i, j])")).tensorize(
            array.tile_product
        ),
        "operand 'bias'",
        "added once",
        "workload's sum, added 256 times",
        "sum(A[i, k] * B[k, j]) + bias[i, j]",
    ),
    "bias in the pattern's sum": (
        lambda: mapped(changed(") + bias[i, j]", " + bias[i, j])", preload=None)),
        "operand 'bias'",
        "added once",
        "pattern's sum, added 16 times",
        "sum(A[i, k] * B[k, j]) + bias[i, j]",
    ),
    "no start": (
        lambda: mapped(replace(array.tile_product, preload=None)),
        "output 'C'",
        "start the sum",
        "only an update",
        "a reset, or a preload",
    ),
    "wrong scope": (
        lambda: with_scopes(array.weights, array.weights),
        "operand 'A'",
        "scope 'scratchpad'",
        "scope 'weights'",
        "stage 'A' in 'scratchpad'",
    ),
    "too large": (
        lambda: with_scopes(array.scratchpad, array.weights),
        "operand 'A'",
        "16384 free bytes of 'scratchpad'",
        "32768 bytes",
        "deeper loop",
    ),
    "short loops": (
        lambda: mapped(depth=8),
        "loops i1, j1, k1",
        "16 x 16 x 16",
        "16 x 16 x 8",
        "split 'k' by 16",
    ),
    "outer loops": (
        lambda: array.tiled().reorder("i1", "k0").tensorize(array.tile_product, "i1", "j1", "k1"),
        "loops i1, j1, k1",
        "innermost",
        "i0, j0, i1, k0, j1, k1",
        "reorder",
    ),
}


@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_names_the_operand_what_was_wanted_what_was_found_and_the_fix(slip):
    attempt, *words = SLIPS[slip]
    lines = refusal(attempt).splitlines()
    assert [line.split()[0] for line in lines[1:]] == ["wanted:", "found:", "fix:"]
    assert lines[0].startswith("tensorize('tile_product'")
    assert [wanted for wanted, line in zip(words, lines, strict=True) if wanted not in line] == []


def test_a_slip_that_shows_in_the_pattern_alone_is_named_when_it_is_declared():
    assert "fix:    declare 'C' as i32" in refusal(lambda: changed("i32", "i8"))
    assert "added 16 times" in refusal(lambda: changed(") + bias[i, j]", " + bias[i, j])"))


def test_a_transposed_operand_is_repaired_by_the_stage_that_the_message_asks_for():
    by_hand = array.staged(array.tiled()).stage("B").tensorize(TRANSPOSED)
    parsed, target = by_hand.workload, by_hand.target.requiring(TRANSPOSED.name)
    assert_right(parsed, [by_hand.schedule, sampled(parsed, target)], target)


def test_the_bias_starts_the_sum_and_nothing_else_touches_it():
    loops = str(mapped())
    assert "preload(C=&C_accumulator[0, 0], bias=&bias[16*i0, 16*j0]" in loops
    assert " = " not in loops
    assert "+=" not in loops


@pytest.mark.parametrize("pixels", [32, 72])
def test_a_block_that_crosses_rows_is_refused_even_if_its_size_is_allowed(pixels):
    pattern = "n: size(max=72)\n" + block.PATTERN.replace("38]", "74]").replace("36]", "n]")
    message = refusal(
        lambda: block.blocked(pixels).tensorize(replace(block.strided_block, pattern=pattern))
    )
    assert "operand 'X'" in message
    assert "crosses rows" in message


@pytest.mark.slow
def test_the_template_finds_the_convolutions_block_by_itself():
    parsed = workload(block.CONVOLUTION + " padding=1")
    for intrinsic in (block.strided_block, block.compact_block):
        target = TARGET.extended([intrinsic]).requiring(intrinsic.name)
        assert_right(parsed, [sampled(parsed, target)], target)


def test_both_layouts_move_what_they_are_said_to():
    chunks, rows = JOBS["swizzled_layouts"].LAYOUTS.values()
    assert (chunks.stored_shape, rows.stored_shape) == ((4, 128), (16, 32))
    assert chunks(5, 50) == (3, 16 * (4 + (2 ^ 3)) + 2)  # Chunk 23 is 10111.
    assert rows(13, 20) == (8 + 3, 4 + 16)  # t is 27.


def test_old_contents_count_once_however_often_a_schedule_was_timed():
    job = JOBS["batched_matmul"]
    tuner.measure(job.split_k())
    tuner.tune(job.PRODUCT, trials=2)
    a, b, c = (np.ones(shape, "f4") for shape in [(1, 50, 16), (1, 16, 32), (1, 50, 32)])
    assert (tuner.load(job.PRODUCT)(a, b, out=c) == 17).all()


@pytest.mark.parametrize("tensor", "AB")
def test_both_layouts_stage_a_processors_kernel_too(tensor):
    layout = JOBS["swizzled_layouts"].LAYOUTS[tensor]
    draft = tuner.draft("matmul m=32 n=128 k=48 dtype=i8")
    draft = draft.split("k", layout.shape[0]).split("j", layout.shape[1])
    draft = draft.reorder("j0", "k0", "i", "k1", "j1").vectorize("j1")
    assert_right(draft.workload, [draft.stage("B", at="k0", layout=layout).schedule], draft.target)

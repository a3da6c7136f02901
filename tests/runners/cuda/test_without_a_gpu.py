"""What can be known of CUDA kernels with compilers alone."""

import itertools
import re
import subprocess
from importlib.resources import files
from pathlib import Path

import pytest

import tuner
from cost_model.analytic.gpu import NAMES, features
from runners.cuda import compiler
from runners.cuda.codegen.source import source_of, standalone
from search_space.errors import ScheduleError
from search_space.schedule.banks import BankConflicts
from search_space.target import validate
from search_space.targets.cuda.shared_tile import (
    LAYOUTS,
    enumerated_tile,
    named_layout,
    shared_tile,
)
from tests.commands import rows, run
from tests.runners.cuda.support import SM_80, SM_90, assert_right, default, sampled
from tests.support import workload
from tests.test_examples import JOBS

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
INSTRUCTIONS = [
    ("matmul m=4096 n=4096 k=4096 dtype=f16", "HMMA.16816.F32 "),
    ("matmul m=127 n=509 k=251 dtype=bf16 bias activation=gelu", "HMMA.16816.F32.BF16"),
    ("matmul m=512 n=512 k=512 dtype=i8 transpose_b", "IMMA.16832.S8.S8"),
    ("conv2d c=64 o=64 h=56 w=56 kernel=3 padding=1 layout=nhwc dtype=f16", "LDSM"),
    ("matmul m=1024 n=1024 k=1024", "LDGSTS"),
    ("X: f64[99, 77]; Y: f16[99]; Y[i] = sum(tanh(X[i, k]))", "DADD"),
]


@pytest.mark.slow
@pytest.mark.parametrize("target", [SM_80, SM_90], ids=lambda target: target.name)
@pytest.mark.parametrize(("text", "instruction"), INSTRUCTIONS)
def test_nvcc_builds_exports_with_their_instructions_and_no_spills(
    text, instruction, target, tmp_path
):
    parsed = workload(text)
    first = default(parsed, target)
    alike = target.requiring(first.intrinsic) if first.intrinsic else target
    for schedule in (first, sampled(parsed, len(target.name + text), alike)):
        exported = standalone(parsed, schedule, target, "layer")
        (tmp_path / "layer.h").write_text(exported.header)
        (tmp_path / "layer.cu").write_text(exported.source)
        kind = "-c --keep" if schedule is first else "-cubin"
        command = [
            "nvcc",
            *kind.split(),
            *exported.flags,
            "-Xptxas=-v",
            "-Werror=all-warnings",
            "layer.cu",
        ]
        built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert built.returncode == 0, built.stderr
        if schedule is first:
            assert set(re.findall(r"(\d+) bytes spill", built.stderr)) == {"0"}
        [cubin] = tmp_path.glob("*.cubin")
        disassembler = next(Path(files("nvidia") / "cu13").glob("bin/nvdisasm"))
        machine_code = subprocess.check_output([disassembler, cubin], text=True)
        cubin.unlink()
        assert instruction in machine_code or (schedule is not first and "MMA" not in instruction)
        assert "TF32" not in machine_code


@pytest.mark.slow
@pytest.mark.parametrize("text", [text for text, _ in INSTRUCTIONS])
def test_the_workers_compiler_builds_them_too(text):
    parsed = workload(text)
    code = source_of(parsed, sampled(parsed), SM_90).code
    assert compiler.compiled(code, "sm_90").startswith(b"\x7fELF")


@pytest.mark.parametrize(("pitch", "ways"), [(32, 2), (64, 4), (128, 8), (256, 8)])
def test_plain_rows_conflict_by_their_pitch_and_swizzled_ones_never(pitch, ways):
    parsed = workload("matmul m=256 n=256 k=2048 dtype=f16 transpose_b")

    def conflicts(layout):
        choices = {"through": "mma_f16", "step_bytes": pitch, "mma_f16.parts": 1}
        schedule = sampled(parsed, layout=layout, **choices)
        return set(tuner.draft(parsed, schedule, target="cuda:sm_90").bank_conflicts().values())

    assert conflicts("plain") == {BankConflicts(stores=1, loads=ways)}
    assert conflicts("swizzled") == {BankConflicts(stores=1, loads=1)}
    assert {each.loads for each in conflicts("padded")} == {1}


def test_the_estimate_prefers_a_layout_without_conflicts():
    parsed = workload("matmul m=2048 n=2048 k=2048 dtype=f16")

    def described(layout):
        schedule = sampled(parsed, layout=layout, through="mma_f16", step_bytes=128)
        return dict(zip(NAMES, features(validate(parsed, schedule, SM_90)), strict=True))

    plain, swizzled = described("plain"), described("swizzled")
    assert (plain["a_load_conflicts"], swizzled["a_load_conflicts"]) == (8, 1)
    assert swizzled["log_cycles"] < plain["log_cycles"]


@pytest.mark.slow
@pytest.mark.parametrize("tensor", "AB")
def test_a_users_layouts_feed_tensor_cores(tensor):
    job = JOBS["swizzled_layouts"]
    draft = job.tensor_cores(tensor, job.LAYOUTS[tensor])
    assert_right(draft.workload, [draft.schedule])


def test_offsets_past_32_bits_are_computed_in_64():
    small, large = (workload(f"matmul m={m} n=64 k=65536 dtype=f16") for m in (64, 40000))
    assert "i64x1 " not in source_of(small, default(small), SM_90).code
    assert "const i64x1 " in source_of(large, default(large), SM_90).code


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (lambda d: d.bind("i", "lane"), "take 64, and the limit is 32"),
        (lambda d: d.parallel("i"), "bound to a block, warp or lane"),
        (lambda d: d.bind("k", "block"), "Use split_reduction first"),
        (lambda d: d.reorder("k", "j").bind("j", "block"), "'j' is bound, so reorder it outside"),
        (lambda d: d.stage("A", at="i", scope="shared"), "With no intrinsic"),
    ],
)
def test_what_a_gpu_cannot_run_is_refused(steps, words):
    start = tuner.draft("matmul m=64 n=64 k=64 dtype=f16", target="cuda:sm_80")
    with pytest.raises(ScheduleError, match=words):
        source_of(start.workload, steps(start).schedule, start.target)


def test_intrinsics_are_listed_but_nothing_is_tuned_or_stored():
    product = "matmul m=64 n=64 k=64 dtype=bf16"
    for target in ("cuda:sm_80", "cuda:sm_90"):
        listed = rows("intrinsics", product, "--target", target, **NO_GPU)
        assert {row["intrinsic"] for row in listed if row["fits"]} == {"mma_bf16", "fma_f32"}
    assert "Found no GPU" in run("tune", product, "--target", "cuda", status=2, **NO_GPU).stderr
    assert tuner.jobs() == []


@pytest.mark.parametrize(("name", "size"), list(itertools.product(LAYOUTS, (1, 2, 4))))
def test_the_built_in_layouts_are_what_enumeration_finds(name, size):
    for shape, along in itertools.product(itertools.product((8, 16, 32, 128), repeat=2), (0, 1)):
        layout = named_layout(name, shape, along, size)
        known, found = (make(layout, shape, size) for make in (shared_tile, enumerated_tile))
        assert (known.layout.shape, known.along, known.run) == (
            found.layout.shape,
            found.along,
            found.run,
        )

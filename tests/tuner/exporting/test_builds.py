"""Exported and shown source builds and stays right, whatever its names, flags and processor."""

import platform
import subprocess

import pytest

import tuner
from runners.codegen.names import EXPORT_SUFFIXES
from runners.sources.c_source import loadable_source, readable_source
from search_space.targets.cpu.description import AVX2, AVX512, NEON, PORTABLE
from search_space.targets.cpu.target import cpu_target
from tests.stand_ins import DEVICE
from tests.support import CACHES, TARGET, sampled, workload
from tests.tuner.exporting.test_export import STRICT, written

DOT = "a: f32[4]; b: f32[4]; c: f32; c = sum(a[k] * b[k])"
TWICE = "X: f32[64]; Y: f32[64]; Y[i] = 2 * X[i]"
ASK = '#include "layer.h"\nint main(void) { return 10 + layer_supported(); }'
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="It needs a compiler for x86.")


def build(folder, *command):
    subprocess.run(command, cwd=folder, check=True)


def test_one_guard_serves_loaded_shown_and_exported_source(tmp_path):
    case = (parsed := workload(TWICE)), sampled(parsed), TARGET
    texts = loadable_source(*case).code, readable_source(*case), written(*case, tmp_path).source
    for text in texts:
        for option in ("no-tree-loop-if-convert", "fp-contract=off", "wrapv", "no-strict-aliasing"):
            assert text.count(f'"{option}"') == 1


@on_x86
@pytest.mark.slow
def test_gcc_neither_widens_nor_fuses_in_shown_source():
    text = "X: f32[61]; Y: f32[64]; Y[i] = pad(X[i - 2], 0) * pad(X[i], 0) + 1"
    source = tuner.draft(text, target="cpu:avx512").source()
    command = ["gcc", "-O3", *AVX512.flags, "-S", "-fdump-tree-optimized=stdout", "-xc", "-"]
    tree = subprocess.check_output([*command, "-o", "/dev/null"], input=source, text=True)
    assert "kernel_run" in tree
    assert "MASK_LOAD" not in tree
    assert "FMA" not in tree


@on_x86
@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("isa", "more", "answers"),
    [
        (PORTABLE, [], {"qemu64": 1}),
        (PORTABLE, ["-march=haswell"], {"Nehalem": 0, "Haswell": 1}),
        (AVX2, [], {"qemu64": 0, "SandyBridge": 0, "Haswell,-xsave": 0, "Haswell": 1}),
        (AVX2, ["-O0"], {"Nehalem": 0, "Haswell,-f16c": 0, "Haswell,-fma": 0}),
        (AVX2, ["-mavxvnni"], {"Haswell": 0}),
        (AVX512, ["-O3", "-march=sapphirerapids"], {"qemu64": 0, "Haswell": 0}),
    ],
)
def test_supported_is_right_on_older_processors(tmp_path, compiler, isa, more, answers):
    parsed, target = workload(TWICE), cpu_target(isa, 1, CACHES)
    code = written(parsed, sampled(parsed, target), target, tmp_path)
    (tmp_path / "ask.c").write_text(ASK)
    build(tmp_path, compiler, *STRICT, "-c", *code.flags, "-fno-openmp", *more, "layer.c")
    build(tmp_path, compiler, "ask.c", "layer.o")
    for processor, answer in answers.items():
        command = ["qemu-x86_64", "-cpu", processor, tmp_path / "a.out"]
        assert subprocess.run(command, capture_output=True).returncode == 10 + answer, processor


def test_a_build_for_this_processor_is_supported(tmp_path):
    parsed = workload(TWICE)
    code = written(parsed, sampled(parsed), TARGET, tmp_path)
    (tmp_path / "ask.c").write_text(ASK)
    build(tmp_path, "cc", *code.flags, "-march=native", "ask.c", "layer.c")
    assert subprocess.run([tmp_path / "a.out"]).returncode == 11


@pytest.mark.slow
def test_supported_knows_arms_dot_product(tmp_path):
    parsed = workload("matmul m=4 n=8 k=8 dtype=i8")
    target = cpu_target(NEON, 1, CACHES, NEON.extensions)
    code = written(parsed, sampled(parsed, target, through="dot_i8_i8x4"), target, tmp_path)
    (tmp_path / "ask.c").write_text(ASK)
    build(tmp_path, "aarch64-linux-gnu-gcc", "-c", *STRICT, *code.flags, "-fno-openmp", "layer.c")
    build(tmp_path, "aarch64-linux-gnu-gcc", "-static", "ask.c", "layer.o")
    for processor, answer in {"cortex-a53": 0, "max": 1}.items():
        command = ["qemu-aarch64", "-cpu", processor, tmp_path / "a.out"]
        assert subprocess.run(command).returncode == 10 + answer


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda:sm_90", marks=pytest.mark.slow)])
def test_no_tensors_name_clashes(tmp_path, target):
    names = ["H", "run_", "x", "__builtin_x", "new", "NULL", *(s[1:] for s in EXPORT_SUFFIXES)]
    text = "".join(f"{name}: f32[4]\n" for name in [*names, "int"])
    text += f"int[this] = {' + '.join(f'{name}[this]' for name in names)}"
    [made] = tuner.export(text, tmp_path, name="T", target=target, nearest=True)
    build(tmp_path, made.compiler, "-c", *made.flags, made.source)
    build(tmp_path, "c++", "-fsyntax-only", "-xc++", made.header)


@pytest.mark.parametrize("name", ["array", "pthread", "call", "systolic_driver", "SYSTOLIC_DRIVER"])
def test_no_workloads_name_clashes(tmp_path, name):
    (file := tmp_path / f"{name}.tune").write_text(workload("matmul m=4 n=4 k=4 dtype=i8").text)
    [made] = tuner.export(file, tmp_path, target="sim", nearest=True)
    included = "-include", "pthread.h", "-include", "threads.h"
    build(tmp_path, "cc", "-fsyntax-only", *STRICT, "-I.", *included, made.source)
    if made.name != name:
        with pytest.raises(tuner.InputError, match="already in use"):
            tuner.export(file, tmp_path, name=name, target="sim", nearest=True)


@pytest.mark.slow
def test_no_name_clashes_with_an_intrinsics_own(tmp_path):
    source = """
        #define T_A 4
        static float dot_0(float a, float b) { return a * b; }
        static float device_run(float a) { return a; }
    """
    update = "for (int k = 0; k < T_A; k++) *$c += device_run(dot_0($a[k], $b[k]));"
    dot = tuner.Intrinsic("dot", DOT, update=update, source=source)
    file = tmp_path / "device.tune"
    file.write_text("A: f32[3, 4]; B: f32[4]; C: f32[3]; C[dot] = sum(A[dot, k] * B[k])")
    draft = tuner.draft(file).tensorize(dot)
    [made] = tuner.export(draft, tmp_path)
    assert (made.name, made.checked) == ("layer_device", True)
    (tmp_path / "shown.c").write_text(draft.source())
    build(tmp_path, "cc", "-c", *made.flags, made.source, "shown.c")


THREADS = """
#include <pthread.h>
#include "one.h"
#include "two.h"

int inside, overlaps;

static void *call(void *second) {
  float a[16] = {0}, b[16] = {0}, c[4];
  for (int n = 0; n < 500; n++) (second ? two_once : one_once)(a, b, c);
  return 0;
}

int main(void) {
  pthread_t threads[4];
  for (long n = 0; n < 4; n++) pthread_create(&threads[n], 0, call, (void *)(n % 2));
  for (int n = 0; n < 4; n++) pthread_join(threads[n], 0);
  return overlaps != 0;
}
"""


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_kernels_share_a_scopes_lock_with_and_without_openmp(tmp_path, compiler):
    update = """
        if (__atomic_fetch_add(&inside, 1, __ATOMIC_SEQ_CST)) overlaps = 1;
        sched_yield();
        for (int k = 0; k < 4; k++) *$c += ((float *)(device + $a))[k] * $b[k];
        __atomic_fetch_sub(&inside, 1, __ATOMIC_SEQ_CST);
    """
    source = "#include <sched.h>\n__attribute__((weak)) int inside, overlaps;"
    dot = tuner.Intrinsic("dot", DOT, {"a": tuner.Operand(DEVICE)}, update=update, source=source)
    draft = tuner.draft("matmul m=2 n=2 k=4 transpose_b", target="cpu:portable", threads=1)
    draft = draft.stage("A", at="i", scope=DEVICE).tensorize(dot)
    for name in ("one", "two"):
        tuner.export(draft, tmp_path, name=name)
    (tmp_path / "main.c").write_text(THREADS)
    build(tmp_path, compiler, "-c", "-O2", *STRICT, "one.c")
    for openmp in ([], ["-fopenmp"]):
        build(tmp_path, compiler, "-O2", "-pthread", *openmp, "main.c", "one.o", "two.c")
        build(tmp_path, "./a.out")


@pytest.mark.slow
def test_a_draft_for_a_gpu_is_shown_and_exported_without_one(tmp_path):
    draft = tuner.draft(TWICE, target="cuda:sm_90").split("i", 32)
    draft = draft.bind("i0", "block").on("Y").bind("i1", "lane")
    assert "__global__" in draft.source()
    [made] = tuner.export(draft, tmp_path, name="layer")
    (tmp_path / "ask.cu").write_text(ASK)
    build(tmp_path, "nvcc", "-Werror=all-warnings", *made.flags, "layer.cu", "ask.cu")
    assert subprocess.run([tmp_path / "a.out"]).returncode == 10 + made.checked


def test_every_draft_has_source_and_its_own_target(tmp_path):
    start = tuner.draft("matmul m=4 n=4 k=8")
    draft = tuner.Draft(start.workload, start.target).split_reduction("k", 2).on("C").split("i", 2)
    assert isinstance(draft, tuner.Draft)
    assert "kernel_run" in draft.unroll("i1").source()
    with pytest.raises(tuner.InputError, match="its own target"):
        tuner.export(draft, tmp_path, threads=1)
    assert tuner.export(draft, tmp_path / "out")[0].checked
    assert not (tmp_path / "default.db").exists()


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_90"])
def test_a_header_builds_under_macros_named_like_its_tensors(target, tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.exporting.export.check_if_runnable", lambda *_: False)
    text = "A: f32[8]; a: f32[8]; T_a: f32[8]; int: f32[8]; C: f32[8]\n"
    text += "C[i] = A[i] + a[i] + T_a[i] + int[i]"
    [files] = tuner.export(text, tmp_path, target=target, nearest=True)
    assert "*T_int," in files.header.read_text()
    subprocess.run(["cc", "-fsyntax-only", "-DA=1", "-Da=2", "-DC=3", files.header], check=True)

"""Code for processors and compilers other than the one at hand."""

import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from runners.cpu.compiler import find_compiler
from runners.cpu.source import loadable_source, readable_source
from runners.worker import Worker
from search_space.cpu import AVX512, cpu_target
from search_space.records import Status
from tests.support import CACHES, TARGET, TARGETS, assert_right, sampled, suite, workload

WIDE = cpu_target(AVX512, 2, CACHES)
ON_X86 = pytest.mark.skipif(len(TARGETS) == 1, reason="needs an x86 compiler and processor")
RAGGED = [
    "matmul m=29 n=83 k=37 bias activation=gelu",
    "matmul m=29 n=83 k=37 dtype=f64 transpose_b",
    "matmul m=29 n=83 k=37 dtype=u8 weight_dtype=i8 out_dtype=bf16",
    "conv2d c=5 o=35 h=9 w=21 kernel=3 padding=1",
    "X: f16[7, 53]; Y: f32[7]; Y[i] = max(sqrt(abs(X[i, k])))",
]

# What the masked moves of AVX-512 do, by Intel's description of them.
EMULATION = """
#define MASKED(mask, step) for (int n = 0; n < 16; n++) if ((mask) >> n & 1) step
#define LOAD(p, zero, mask) ({ __typeof__(zero) r = zero; MASKED(mask, r[n] = (p)[n]); r; })
#define STORE(p, v, mask) MASKED(mask, (p)[n] = (v)[n])
#define __builtin_ia32_loadups512_mask LOAD
#define __builtin_ia32_loadupd512_mask LOAD
#define __builtin_ia32_storeups512_mask STORE
#define __builtin_ia32_storeupd512_mask STORE
"""


@ON_X86
@pytest.mark.parametrize("text", RAGGED)
def test_avx512_source_builds_and_is_right_with_its_instructions_emulated(text):
    parsed = workload(text)
    source = loadable_source(parsed, sampled(parsed, WIDE, vectors=2, rows=4, unroll=1), WIDE)
    code = re.sub(r'__asm__\("vfmadd231.*', "((c) += (a) * (b))", source.code)
    flags = tuple(flag for flag in source.flags if "avx512" not in flag)
    with Worker(parsed) as worker:
        assert worker.build(source).error.result() is None
        outcome = worker.vet(worker.build(replace(source, code=EMULATION + code, flags=flags)))
    assert outcome.status is Status.OK, outcome


@ON_X86
@pytest.mark.slow
def test_an_avx512_tile_stays_in_its_registers(tmp_path):
    parsed = suite("bert_projection")
    choices = {"intrinsic": "broadcast_fma_f32x16@1", "vectors": 4, "rows": 6, "unroll": 1}
    schedule = sampled(parsed, WIDE, reduction_block=0, row_tiles=1, band=0, **choices)
    source = loadable_source(parsed, schedule, WIDE)
    find_compiler().build(source.code, source.flags, tmp_path / "kernel.so")
    listing = subprocess.check_output(["objdump", "-d", tmp_path / "kernel.so"], text=True)
    loops = [part for part in re.split(r"\tj\w+ ", listing) if part.count("vfmadd231ps %zmm") == 24]
    assert loops
    for loop in loops:
        assert not re.search(r"\(%r[sb]p\).*zmm|zmm.*\(%r[sb]p\)", loop[loop.index("vfmadd") :])


@pytest.mark.slow
@pytest.mark.parametrize("text", RAGGED)
def test_clang_builds_right_kernels(text, monkeypatch, tmp_path):
    assert shutil.which("clang")
    monkeypatch.setenv("CC", "clang")
    parsed = workload(text)
    for target in TARGETS:
        assert_right(parsed, [sampled(parsed, target, seed) for seed in range(2)], target)
    if len(TARGETS) > 1:
        wide = loadable_source(parsed, sampled(parsed, WIDE), WIDE)
        find_compiler().build(wide.code, wide.flags, tmp_path / "wide.so")


def test_shown_source_builds_with_the_flags_that_it_names(tmp_path):
    parsed = workload(
        "int: f32[9, 9]; größe: const[f32[9, 9]]; gr__e: f32; main: f32[9, 9]\n"
        "main[for_, threads] = sum(int[for_, _] * größe[_, threads]) + gr__e"
    )
    text = readable_source(parsed, sampled(parsed), TARGET)
    flags = re.search("Build with: (.*)", text)[1].split()
    command = [
        *find_compiler().command,
        "-x",
        "c",
        "-",
        "-shared",
        "-fPIC",
        *flags,
        "-o",
        tmp_path / "k.so",
    ]
    subprocess.run(command, input=text, text=True, check=True)
    assert text.isascii()

"""Code for processors and compilers other than the one at hand."""

import re
import subprocess

import pytest

from runners.codegen.helpers import definitions
from runners.sources.c_source import loadable_source, readable_source
from runners.toolchain.compiler import find_compiler
from search_space.targets.cpu.description import AVX2, AVX512, INSTRUCTION_SETS
from search_space.targets.cpu.target import cpu_target
from tests.emulation import assert_right_emulated
from tests.support import CACHES, TARGET, TARGETS, sampled, suite, workload

WIDE = cpu_target(AVX512, 2, CACHES, AVX512.extensions)
AVX_VNNI = cpu_target(AVX2, 2, CACHES, AVX2.extensions)
ON_X86 = pytest.mark.skipif(len(TARGETS) == 1, reason="needs an x86 compiler and processor")
RAGGED = [
    "matmul m=29 n=83 k=37 bias activation=gelu",
    "matmul m=29 n=83 k=37 dtype=f64 transpose_b",
    "matmul m=29 n=83 k=37 dtype=u8 weight_dtype=i8 out_dtype=bf16",
    "conv2d c=5 o=35 h=9 w=21 kernel=3 padding=1",
    "conv2d c=6 o=20 h=9 w=37 kernel=3 stride=2 groups=2 dtype=i8 out_dtype=u8",
    "X: f16[7, 53]; Y: f32[7]; Y[i] = max(sqrt(abs(X[i, k])))",
]


@ON_X86
@pytest.mark.parametrize("text", RAGGED)
def test_avx512_source_builds_and_is_right_with_its_instructions_emulated(text):
    parsed = workload(text)
    tile = {"rows": 4, "unroll": 1} if len(parsed.inputs) > 1 else {}
    assert_right_emulated(parsed, sampled(parsed, WIDE, vectors=2, **tile), WIDE)


@ON_X86
@pytest.mark.parametrize(
    ("target", "types", "route", "instruction"),
    [
        (WIDE, "dtype=u8 weight_dtype=i8", "vnni_u8_i8x16", "vpdpbusd"),
        (WIDE, "dtype=i8", "vnni_i8_u8x16", "vpdpbusd"),
        (WIDE, "dtype=i16", "vnni_i16_i16x16", "vpdpwssd"),
        (WIDE, "dtype=bf16", "dot_bf16_bf16x16", "vdpbf16ps"),
        (AVX_VNNI, "dtype=i8 const", "vnni_u8_i8x8", "vpdpbusd"),
        (AVX_VNNI, "dtype=u8", "vnni_u8_i8x8", "vpdpbusd"),
    ],
)
def test_dot_products_build_and_are_right_emulated(target, types, route, instruction):
    parsed = workload(f"matmul m=13 n=37 k=45 {types}")
    schedule = sampled(parsed, target, through=route, vectors=2, rows=4, unroll=1)
    assert f"{instruction}_" in loadable_source(parsed, schedule, target).code
    assert_right_emulated(parsed, schedule, target)


@ON_X86
@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("target", "ours", "theirs"),
    [
        (WIDE, "vpdpbusd_i32x16", "_mm512_dpbusd_epi32(c, a, b)"),
        (WIDE, "vpdpwssd_i32x16", "_mm512_dpwssd_epi32(c, a, b)"),
        (WIDE, "vdpbf16ps_f32x16", "_mm512_dpbf16_ps((__m512)c, (__m512bh)a, (__m512bh)b)"),
        (AVX_VNNI, "vpdpbusd_i32x8", "_mm256_dpbusd_avx_epi32(c, a, b)"),
    ],
)
def test_an_instruction_is_encoded_as_the_compilers_own_intrinsic(compiler, target, ours, theirs):
    isa, kind = INSTRUCTION_SETS[target.name], f"__m{8 * target.vector_bytes}i"
    flags = [*isa.flags, *(dot.flag for dot in isa.dots if dot.flag)]

    def instruction(body):
        code = f"{kind} f({kind} c, {kind} a, {kind} b) {{ {body} }}"
        text = "\n".join(["#include <immintrin.h>", *definitions(code, isa.name), code])
        command = [compiler, "-O2", *flags, "-S", "-o", "-", "-x", "c", "-"]
        listing = subprocess.check_output(command, input=text, text=True)
        return re.search(r"({vex})?\s+vp?dp\w+\s+(%\w+,? ?)+", listing)[0].split()

    assert instruction(f"{ours}(c, a, b); return c;") == instruction(f"return ({kind}){theirs};")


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

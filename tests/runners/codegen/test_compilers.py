"""Generated code under the compilers at both ends of the supported range.

`OLDEST_GCC` and `NEWEST_CLANG` name them, and `.ci/run` installs them.
"""

import os
import re
import subprocess
from dataclasses import replace

import pytest

from runners.cpu.harness import Harness
from runners.sources.c_source import loadable_source
from runners.toolchain.compiler import find_compiler
from search_space.ir.dtypes import DType
from search_space.records import Status
from search_space.schedule.schedule import Loop, Nest, Schedule
from search_space.targets.cpu.description import NEON
from search_space.targets.cpu.target import cpu_target
from tests.runners.codegen.test_portability import AVX_VNNI, ON_X86, RAGGED, WIDE
from tests.support import AVX2_TARGET, CACHES, TARGETS, sampled, workload

COMPILERS = {
    "oldest-gcc": os.environ.get("OLDEST_GCC", "gcc"),
    "newest-clang": os.environ.get("NEWEST_CLANG", "clang"),
}
ONLY_BUILT = [t for t in (WIDE, AVX_VNNI) if len(TARGETS) > 1 and t not in TARGETS]
FUNCTIONS = [
    *(f"{name}(@)" for name in ("exp", "tanh", "sigmoid", "gelu", "relu", "abs")),
    *("sqrt(abs(@))", "log(abs(@) + 1)", "clip(@, -1, 2)"),
]
ELEMENTWISE = {
    **{f"from-{source}": (source, [(kind, "@") for kind in DType]) for source in DType},
    **{f"{kind}-functions": (kind, [(kind, f) for f in FUNCTIONS]) for kind in ("f32", "f64")},
    "indexing": ("i32", [("i32", "abs(@) + pad(X[(i - 3) // 2], 0) + X[(i - 1) % 2]")]),
    "strides": ("f32", [("f32", "pad(X[2 * i], 0)")]),
}
REDUCTIONS = [
    f"X: {dtype}[3, 53]; S: {dtype}[3]; L: {dtype}[3]; H: {dtype}[3]\n"
    "S[i] = sum(X[i, k]); L[i] = min(X[i, k]); H[i] = max(X[i, k])"
    for dtype in ("f32", "f64", "i32")
]


@pytest.fixture(params=COMPILERS)
def compiler(request, monkeypatch):
    monkeypatch.setenv("CC", COMPILERS[request.param])
    return find_compiler()


def elementwise(source, results, loop="vectorized"):
    """A workload with a statement for each type and value, and its schedule."""
    lines = [f"X: {source}[37]", *(f"Y{n}: {kind}[37]" for n, (kind, _) in enumerate(results))]
    lines += [f"Y{n}[i] = {value.replace('@', 'X[i]')}" for n, (_, value) in enumerate(results)]
    nest = Nest((Loop((0,), 1, loop),))
    return workload("\n".join(lines)), Schedule((nest,) * len(results))


def assert_right_on_every_target(parsed, sources_for, compiler, folder):
    """Code for a target that this processor lacks is only built."""
    with Harness(parsed) as harness:
        builds = [harness.build(s) for target in TARGETS for s in sources_for(target)]
        for build in builds:
            outcome = harness.full_check(build)
            assert outcome.status is Status.OK, outcome
    for target in ONLY_BUILT:
        for source in sources_for(target):
            compiler.build(source.code, source.flags, folder / "kernel.so")


@pytest.mark.slow
@pytest.mark.parametrize("case", ELEMENTWISE)
def test_every_conversion_and_function_is_right(case, compiler, tmp_path):
    parsed, vectorised = elementwise(*ELEMENTWISE[case])
    _, scalar = elementwise(*ELEMENTWISE[case], "serial")

    def sources_for(target):
        schedules = [vectorised, scalar] if target is TARGETS[0] else [vectorised]
        return [loadable_source(parsed, schedule, target) for schedule in schedules]

    assert_right_on_every_target(parsed, sources_for, compiler, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("text", RAGGED + REDUCTIONS)
def test_products_and_reductions_are_right(text, compiler, tmp_path):
    parsed = workload(text)

    def sources_for(target):
        return [loadable_source(parsed, sampled(parsed, target, unroll=1), target)]

    assert_right_on_every_target(parsed, sources_for, compiler, tmp_path)


@ON_X86
@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "types", "route"),
    [
        (AVX2_TARGET, "dtype=i16", "dot_i16_i16x8"),
        (AVX_VNNI, "dtype=i16", "vnni_i16_i16x8"),
        (AVX_VNNI, "dtype=u8 weight_dtype=i8", "vnni_u8_i8x8"),
        (WIDE, "dtype=i16", "vnni_i16_i16x16"),
        (WIDE, "dtype=u8 weight_dtype=i8", "vnni_u8_i8x16"),
        (WIDE, "dtype=bf16", "dot_bf16_bf16x16"),
    ],
)
def test_dot_products_build(target, types, route, compiler, tmp_path):
    parsed = workload(f"matmul m=13 n=37 k=45 {types}")
    schedule = sampled(parsed, target, through=route, vectors=2, rows=4, unroll=1)
    source = loadable_source(parsed, schedule, target)
    compiler.build(source.code, source.flags, tmp_path / "kernel.so")


@pytest.mark.slow
@pytest.mark.parametrize("text", [*RAGGED, "matmul m=13 n=37 k=45 dtype=i8"])
def test_the_newest_clang_builds_for_neon(text, tmp_path):
    parsed, target = workload(text), cpu_target(NEON, 2, CACHES, NEON.extensions)
    source = loadable_source(parsed, sampled(parsed, target, unroll=1), target)
    command = [COMPILERS["newest-clang"], "--target=aarch64-linux-gnu", *source.flags, "-c"]
    output = tmp_path / "kernel.o"
    subprocess.run([*command, "-xc", "-", "-o", output], input=source.code, text=True, check=True)


@ON_X86
@pytest.mark.parametrize("target", [AVX2_TARGET, WIDE], ids=lambda target: target.name)
def test_code_is_right_when_every_x86_builtin_is_gone(target, tmp_path):
    parsed, schedule = elementwise("f32", [("f64", "@"), ("f32", "gelu(@) + sqrt(abs(@))")])
    source = loadable_source(parsed, schedule, target)
    code = source.code.replace("TUNER_HAS_BUILTIN(name) 1", "TUNER_HAS_BUILTIN(name) 0")
    code, count = re.subn("__builtin_ia32_", "__builtin_gone_", code)
    assert count
    with Harness(parsed) as harness:
        build = harness.build(replace(source, code=code))
        assert build.error.result() is None
        if target.name in {runnable.name for runnable in TARGETS}:
            assert harness.full_check(build).status is Status.OK

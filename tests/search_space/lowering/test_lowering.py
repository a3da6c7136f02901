import random
import re
import subprocess
from contextlib import suppress
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runners.sources.c_source import emit_for, host_of, readable_source
from search_space.errors import ScheduleError
from search_space.ir.dtypes import DType
from search_space.ir.expr import REGISTER
from search_space.lowering.ir import For, Invoke, Let, statements
from search_space.lowering.text import format_loops
from search_space.notation import parse
from search_space.schedule.schedule import (
    Binding,
    Copy,
    Loop,
    Nest,
    Place,
    Prefetch,
    Read,
    Schedule,
    SplitReduction,
    Stage,
    Widen,
)
from search_space.target import lower
from search_space.targets.cpu.description import INSTRUCTION_SETS
from search_space.targets.cpu.target import cpu_target
from tests.generators import any_schedule, random_schedule, random_workload
from tests.search_space.schedule import six_schedules as six
from tests.support import (
    AVX2_TARGET,
    CACHES,
    SUITE,
    TARGET,
    TARGETS,
    assert_right,
    examples,
    sampled,
    suite,
    workload,
)

I, J, K = (0,), (1,), (2,)  # noqa: E741


def blocked_product(lanes, block=256):
    loops = (
        Loop(J, 16 * lanes, "parallel"),
        Loop(K, block),
        Loop(J, 2 * lanes, tail="peel"),
        Loop(I, 4, tail="peel"),
        Loop(K),
        Loop(I, 1, "unrolled"),
        Loop(J, lanes, "unrolled", "peel"),
        Loop(J, 1, "vectorized"),
    )
    reads = (Read(1, (Stage(3, copy=Copy(lanes)),)),)
    fma = Binding(f"broadcast_fma_f32x{lanes}", (0, 1), (J, ()))
    return Schedule((Nest(loops, reads, (Stage(4, REGISTER),), fma),))


@examples(30)
@given(st.integers(0, 2**32))
def test_random_schedules_of_random_workloads_equal_the_reference(seed):
    rng = random.Random(seed)
    parsed, target = parse(random_workload(rng)), rng.choice(TARGETS)
    schedules = [random_schedule(rng, parsed, target) for _ in range(3)]
    assert_right(parsed, [*schedules, sampled(parsed, target, seed)], target)


def test_lowering_accepts_its_usual_share_of_random_schedules():
    rng, accepted = random.Random(0), 0
    for _ in range(600):
        parsed = parse(random_workload(rng))
        with suppress(ScheduleError):
            lower(parsed, any_schedule(rng, parsed, AVX2_TARGET), AVX2_TARGET, expand=False)
            accepted += 1
    assert accepted >= 250


@pytest.mark.slow
@pytest.mark.parametrize("path", SUITE, ids=lambda path: path.stem)
def test_the_template_is_right_on_the_suite(path):
    parsed = parse(path.read_text())
    assert_right(parsed, [sampled(parsed, seed=seed) for seed in range(2)])


@pytest.mark.parametrize("term", ["X[i, k]", "X[i, k] + 1"])
@pytest.mark.parametrize("reduction", ["sum", "max"])
def test_a_tail_adds_nothing_and_stays_inside(reduction, term):
    parsed = parse(f"X: f32[101, 101]; Y: f32[101]; Y[i] = {reduction}({term})")
    nests = [
        Nest(
            (
                Loop((0,), 100, tail=tail),
                Loop((1,), 100, tail=tail),
                Loop(a),
                Loop(b, 1, "vectorized"),
            ),
            reads,
        )
        for tail in ("mask", "peel", "pad")
        for a, b in ((I, J), (J, I))
        for reads in ((), (Read(0, (Stage(2),)),))
    ]
    assert_right(parsed, [Schedule((nest,)) for nest in nests])


@pytest.mark.parametrize("shape", ["m=3 n=5 k=7", "m=1 n=1 k=1"])
def test_a_large_products_schedule_is_right_on_a_tiny_one(shape):
    large = suite("matmul_1024")
    schedules = [sampled(large, seed=seed) for seed in range(4)]
    assert_right(
        workload(f"matmul {shape}"), [blocked_product(TARGET.lanes(DType.F32)), *schedules]
    )


def test_a_narrow_temporary_rounds_whether_or_not_it_is_inlined():
    parsed = parse("X: f32[37]; T: bf16[37]; Y: f32[37]; T[i] = X[i] / 3; Y[i] = T[i] * 3")
    plain = Nest((Loop(I, 1, "vectorized"),))
    assert_right(parsed, [Schedule((plain, plain)), Schedule((Nest(place="inline"), plain))])


def test_a_reduction_split_unevenly_reads_nothing_past_its_end():
    partial = Nest((Loop((0,), 1, "parallel"), Loop((1,))), (Read(0, (Stage(1),)),))
    schedule = Schedule((partial, Nest((Loop((0,)),))), (SplitReduction(0, 0, 4),))
    assert_right(parse("X: f32[5]; Y: f32; Y = sum(X[k] + 1)"), [schedule])


@pytest.mark.parametrize("depth", [None, 0])
def test_a_packed_operand_is_prefetched_though_the_intrinsic_gave_it_another_axis(depth):
    parsed = parse("A: f32[3, 5]; B: f32[5]; C: f32[3, 1]; C[i, j] = sum(A[i, k] * B[k])")
    loops, lanes = (Loop(I), Loop(K), Loop(J, 1, "vectorized")), TARGET.lanes(DType.F32)
    reads, fma = (Read(1, (Stage(0),)),), Binding(f"broadcast_fma_f32x{lanes}", (0, 1), (J, ()))
    nest = Nest(loops, reads, (Stage(1, REGISTER),), fma, prefetches=(Prefetch(1, depth=depth),))
    assert_right(parsed, [Schedule((nest,))])


def test_a_plain_copy_through_a_wider_type_is_narrowed_again():
    copy, widen = Nest((Loop(I, 1, "vectorized"),)), Widen(0, 0, DType.F32)
    assert_right(parse("X: i8[24]; Y: i8[24]; Y[i] = X[i]"), [Schedule((copy, copy), (widen,))])


def test_a_placed_statement_reads_nothing_for_a_tile_that_is_all_padding():
    parsed = parse(
        "X: f32[8]; T: f32[5]; Y: f32[12]; k: range(4); T[i] = sum(X[i + k]); Y[i] = pad(T[i], 1)"
    )
    window = Read(0, (Stage(0, form="region"),))
    placed = Nest((Loop((0,)), Loop((1,))), (window,), place=Place(1, 1))
    assert_right(parsed, [Schedule((placed, Nest((Loop(I, 5, tail="peel"), Loop(I)))))])


def test_a_layout_permutes_a_stage():
    swizzled = Stage(0, form="region", layout=("d0", "d1 ^ (d0 % 4 * 8)"), copy=Copy(8))
    nest = Nest((Loop(I), Loop(K), Loop(J, 1, "vectorized")), (Read(1, (swizzled,)),))
    assert_right(workload("matmul m=5 n=32 k=16"), [Schedule((nest,))])


@pytest.mark.parametrize("name", ["resnet_3x3", "matmul_i8", "softmax"])
def test_golden_loops(name, golden):
    program = lower(
        suite(name), getattr(six, name)(8), six.with_dot_product(AVX2_TARGET), expand=False
    )
    golden(f"{name}.loops", format_loops(program))


@pytest.mark.parametrize("isa", INSTRUCTION_SETS.values(), ids=lambda isa: isa.name)
def test_golden_source(isa, golden):
    parsed, target = (
        workload("matmul m=8 n=259 k=96 bias activation=relu"),
        cpu_target(isa, 2, CACHES),
    )
    schedule = blocked_product(target.lanes(DType.F32), block=48)
    golden(f"dense_{isa.name}.c", readable_source(parsed, schedule, target))
    if isa in (INSTRUCTION_SETS[runs.name] for runs in TARGETS):
        assert_right(parsed, [schedule], target)


def test_the_passes_over_a_tile_prefetch_all_of_the_next_between_them():
    parsed = workload("matmul m=4 n=32 k=24 const")
    loops = (Loop(J, 8), Loop(I), Loop(K), Loop(J, 1, "vectorized"))
    nest = Nest(loops, (Read(1, (Stage(0),)),), prefetches=(Prefetch(1, depth=1),))
    text = format_loops(lower(parsed, Schedule((nest,)), AVX2_TARGET, expand=False))
    [ahead] = re.findall(r"prefetch\(address=&B_packed\[j0, 0, (.*)\]\)", text)
    asked = [eval(ahead, {"i": i, "k": k}) for i in range(4) for k in range(24)]
    assert asked == list(range(24 * 8, 2 * 24 * 8, 2))
    assert_right(parsed, [Schedule((nest,))])


def test_the_passes_load_each_operand_of_a_register_tile_once():
    program = lower(workload("matmul m=4 n=16 k=8"), blocked_product(8), AVX2_TARGET)
    final = list(statements(AVX2_TARGET.lowering.run_passes(program, readable=False).run))
    assert not any(isinstance(each, For) and each.kind == "unrolled" for each in final)
    assert sum(isinstance(each, Invoke) for each in final) == 4 * 2
    loaded = [each.variable.name for each in final if isinstance(each, Let)]
    assert sorted(loaded) == ["A"] * 4 + ["B_packed"] * 2


def test_a_swizzle_keeps_its_brackets_when_its_row_is_unrolled():
    swizzled = Stage(0, form="region", layout=("d0", "d1 ^ (d1 // 4)"))
    nest = Nest((Loop(I), Loop(K, 1, "unrolled"), Loop(J)), (Read(1, (swizzled,)),))
    assert_right(workload("matmul m=2 n=8 k=3"), [Schedule((nest,))])


@pytest.mark.parametrize("name", ["resnet_3x3", "matmul_i8", "matmul_prime", "softmax"])
def test_readable_source_has_lines_of_ordinary_length(name):
    source = readable_source(suite(name), sampled(suite(name)), TARGET)
    assert max(len(line) for line in source.splitlines() if "//" not in line) <= 100


def test_readable_source_keeps_just_the_names_that_are_safe():
    names = ["X", "bias", "I", "EOF", "int", "linux", "scratch", "f32x8", "load_f32x8", "T_I"]
    text = "".join(f"{name}: f32[9]\n" for name in [*names, "Y"])
    parsed = parse(f"{text}Y[own] = {' + '.join(f'{name}[own]' for name in names)}")
    source = readable_source(parsed, sampled(parsed), TARGET)
    [parameters] = re.findall(r"kernel_run\((.*?)\)", source, re.DOTALL)
    kept = set(re.findall(r"float \*(\w+)", parameters)).intersection(names[:-1])
    assert kept == {"X", "bias"}
    command = ["cc", "-fsyntax-only", *host_of(TARGET).flags, "-include", "complex.h", "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_readable_source_is_right_too(seed):
    rng = random.Random(seed)
    parsed = parse(random_workload(rng))
    schedules = [random_schedule(rng, parsed, TARGET), sampled(parsed, seed=seed)]
    with patch("runners.sources.c_source.emit_for", lambda *case, readable: emit_for(*case, True)):
        assert_right(parsed, schedules)

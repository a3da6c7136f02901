"""The templates' streams, held to the reference and to published cycle counts."""

import random
import statistics
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.published import RTL_CYCLES
from runners.simulator.bench import Bench
from runners.simulator.source import source_of
from search_space.errors import ScheduleError
from search_space.records import Status
from search_space.targets.built_in import TEMPLATES
from search_space.targets.systolic.description import Array, Design, Dma, Memories, Queues, Types
from search_space.targets.systolic.profile import STALLS
from search_space.targets.systolic.target import systolic_target
from search_space.targets.systolic.template import stock_tiles
from search_space.templates.choices import RecordedChoices
from tests.runners.simulator.support import GEMMINI, counted, stream_of
from tests.support import examples, workload

PRODUCT = "A: i8[20, 24]; B: i8[24, 40]; s: f32; t: f32[40]; C: {}[20, 40]; C[i, j] = {}"


def product(value, dtype="i8"):
    return PRODUCT.format(dtype, value.replace("S", "sum(A[i, k] * B[k, j])"))


def assert_right(text, design=GEMMINI, seeds=range(3)):
    parsed, target = workload(text), systolic_target(design)
    bench = Bench(parsed, design)
    for seed in seeds:
        schedule = TEMPLATES["tiled"](parsed, target, RecordedChoices(random.Random(seed)))
        program = source_of(parsed, schedule, target).program
        outcome = bench.trial(program)
        assert outcome.status is Status.OK, (outcome, text, design, schedule)
        counts = outcome.details
        assert counts["cycles"] == counts["streaming"] + sum(counts[name] for name in STALLS)
        assert counts["multiply_adds"] == sum(s.points for s in parsed.statements if s.reduction)
    assert bench.full_check(program).status is Status.OK, (text, design, schedule)


def random_design(rng):
    inputs = rng.choice(["i8", "i8", "i8", "u8", "i16", "f16", "bf16", "f32"])
    flow = rng.choice(["weight-stationary", "output-stationary"])
    sides = (rng.choice([3, 4, 8, 16, 16, 20]) for _ in range(2))
    return Design(
        Array(*sides, flow, overlap_preloads=rng.random() < 0.7, transposer=rng.random() < 0.7),
        Types(inputs, "f32" if "f" in inputs else "i32"),
        Memories(rng.choice([4, 16, 256]), rng.choice([0, 0, 2, 64]), rng.choice([2, 8, 64])),
        Dma(rng.choice([4, 16, 32]), rng.choice([16, 64, 128])),
        Queues(*(rng.choice([1, 4, 16]) for _ in range(3)), rng.choice([0, 4096])),
    )


def random_layer(rng, design):
    def sizes(names, *options):
        return " ".join(f"{name}={rng.choice(options)}" for name in names)

    def flags(*names):
        return " ".join(name for name in names if rng.random() < 0.5)

    narrow = rng.random() < 0.5
    ending = f"dtype={design.input} out_dtype={design.input if narrow else design.sums}"
    ending += f" {flags('const')} {flags('bias') * (design.input not in ('f16', 'bf16'))}"
    ending += " activation=relu" * (narrow and rng.random() < 0.5)
    if rng.random() < 0.4:
        batch = rng.choice(["matmul", "batch_matmul b=3"])
        turned = flags("transpose_a", "transpose_b")
        return f"{batch} {sizes('mnk', 1, 2, 7, 16, 33, 64, 90)} {turned} {ending}"
    kernel, groups = rng.choice([1, 2, 3, 5]), rng.choice([1, 1, 1, 2])
    channels = " ".join(f"{name}={groups * rng.choice([1, 3, 8, 16, 20])}" for name in "co")
    window = (
        f"kernel={kernel} padding={rng.randrange(kernel)} {sizes(['stride', 'dilation'], 1, 1, 2)}"
    )
    layout = rng.choice(["nchw", "nhwc"])
    image = f"{sizes('n', 1, 2)} {channels} {sizes('hw', 9, 12, 19)}"
    return f"conv2d {image} {window} groups={groups} layout={layout} {ending}"


@examples(25)
@given(st.integers(0, 2**32))
def test_random_layers_are_right_on_random_designs(seed):
    design = random_design(rng := random.Random(seed))
    assert_right(random_layer(rng, design), design, [seed, seed + 1])


@pytest.mark.parametrize(
    "text",
    [
        product("S * 0.01"),
        product("relu(S * s)"),
        product("relu(S) / 64"),
        product("clip(t[j] * S, 0, 127)"),
        product("relu(i8(S * 0.003))"),
        product("C[i, j] + S", "i32"),
        "A: i8[9, 20]; V: const[i8[20, 33]]; W: i8[33, 5]; H: i8[9, 33]; Y: i32[9, 5]\n"
        "H[i, j] = relu(sum(A[i, k] * V[k, j])) * 0.02; Y[i, j] = sum(H[i, k] * W[k, j])",
        "einsum abk,kc->cab a=3 b=7 c=18 k=21 dtype=i8",
        "depthwise_conv2d c=3 h=9 w=9 kernel=3 padding=1 dtype=i8",
        "conv2d c=3 o=24 h=30 w=30 kernel=7 stride=2 padding=3 layout=nhwc dtype=i8 const bias",
        "conv2d c=16 o=24 h=7 w=7 kernel=3 padding=1 dtype=i8 const bias",
    ],
)
def test_epilogues_and_other_products_are_exact(text):
    assert_right(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("matmul m=8 n=8 k=8", "is f32. Use dtype=i8"),
        ("matmul m=8 n=8 k=8 dtype=u8 weight_dtype=i8", "is u8. Use dtype=i8"),
        ("X: i8[8]; Y: i8[8]; Y[i] = relu(X[i])", "only sums of products"),
        (product("gelu(S)"), "found: .*gelu"),
        (product("relu(S)", "i32"), "into i8"),
        (product("S / 3"), "scaled by one f32"),
        (product("S * 2"), "scaled by one f32"),
        (product("relu(S) * s"), "scaled by one f32"),
        (product("f32(i8(S)) * 0.5"), "scaled by one f32"),
        (product("clip(S, 0, 6)"), "scaled by one f32"),
        (product("sum(pad(A[i, k - 1], 3) * B[k, j])"), "padded with another value"),
        ("matmul m=8192 n=8192 k=8192 dtype=i8", "simulator's limit"),
    ],
)
def test_what_the_array_cannot_run_is_refused_with_the_reason(text, words):
    with pytest.raises(ScheduleError, match=words):
        stream_of(text)


TOO_QUICK = pytest.mark.xfail(reason="one row by 2 MB of weights is 23% under the RTL", strict=True)


def test_the_stock_tiler_is_gemminis():
    shapes = {(8, 8, 4): (5, 6, 4), (8, 48, 48): (5, 5, 48), (8, 48, 192): (5, 5, 51)}
    shapes |= {(8, 4, 8): (8, 4, 8), (1, 63, 128): (1, 8, 56)}
    assert {s: stock_tiles(GEMMINI, *s) for s in shapes} == shapes


@pytest.mark.parametrize(
    "shape",
    [pytest.param(shape, marks=[TOO_QUICK] * (shape[0] == 1)) for shape in RTL_CYCLES],
    ids=str,
)
def test_stock_schedules_take_what_the_rtl_took(shape):
    text = "matmul m={} n={} k={} dtype=i8 out_dtype=i8".format(*shape)
    cycles = counted(stream_of(text, template="stock")).cycles
    assert cycles == pytest.approx(statistics.median(RTL_CYCLES[shape]), rel=0.15)


@pytest.mark.parametrize(("m", "n", "k"), [(64, 32, 48), (50, 70, 21), (1, 5, 3)])
def test_without_overlap_each_fold_takes_its_fill_its_rows_and_its_drain(m, n, k):
    design = Design(Array(8, 32, overlap_preloads=False))
    commands = stream_of(
        f"matmul m={m} n={n} k={k} dtype=i8", design, rows=8, columns=1, sum_buffers=1
    )
    assert counted(commands).compute_cycles == -(-k // 8) * -(-n // 32) * (2 * 8 + 32 + m - 2) - 1


def test_double_buffers_hide_moves_and_residency_saves_them():
    def counts(**choices):
        return asdict(
            counted(stream_of("matmul m=256 n=256 k=256 dtype=i8 out_dtype=i8", **choices))
        )

    usual, single = counts(), counts(a_buffers=1, b_buffers=1, sum_buffers=1)
    assert usual["cycles"] < 1.1 * 256**3 / 256 < single["cycles"]
    assert (
        counts(a_stays="panel", b_stays="whole")["bytes_read"] == 2 * 256**2 < usual["bytes_read"]
    )

"""The check must pass what is right, and be able to fail what is not."""

import re
import tracemalloc

import numpy as np
import pytest

from runners.checking.inputs import search_probes
from runners.checking.reference import evaluate
from runners.cpu.harness import Harness
from runners.sources.c_source import loadable_source
from search_space.ir.dtypes import DType
from search_space.notation import parse
from search_space.records import Status
from tests.support import TARGET, assert_right, sampled, suite, workload


def verdict(right, impostor):
    """How a kernel of the workload `impostor` does as a candidate for `right`."""
    with Harness(right) as harness:
        return harness.measure(harness.build(loadable_source(impostor, sampled(impostor), TARGET)))


def without_last(parsed, axis, extent):
    return parse(f"{parsed.text}\n{axis}: range({extent - 1})")


@pytest.mark.parametrize(
    "types",
    [f"dtype={t} out_dtype={t}" for t in DType]
    + ["dtype=i8", "dtype=u8 weight_dtype=i8", "activation=sigmoid"],
)
def test_a_dropped_term_is_rejected_for_every_type(types):
    right = workload(f"matmul m=9 n=17 k=700 {types}")
    outcome = verdict(right, without_last(right, "k", 700))
    assert outcome.status is Status.WRONG
    assert outcome.seconds is None
    assert re.match(r"C\[\d+, \d+\] is .*, not .*elements are wrong", outcome.reason)


def test_one_term_in_65536_shows_but_another_order_does_not():
    right = workload("matmul m=8 n=8 k=65536")
    assert verdict(right, without_last(right, "k", 65536)).status is Status.WRONG
    backwards = parse(
        right.text.replace("[i, k]", "[i, 65535 - k]").replace("[k, j]", "[65535 - k, j]")
        + "k: range(65536)"
    )
    assert verdict(right, backwards).status is Status.OK
    assert_right(right, [sampled(right, seed=seed, split_reduction=True) for seed in range(2)])


@pytest.mark.parametrize("dtype", ["f32", "u8"])
@pytest.mark.parametrize("reduction", ["max", "min"])
def test_a_dropped_term_of_one_long_extreme_is_rejected(reduction, dtype):
    right = parse(f"X: {dtype}[5000]; Y: {dtype}; Y = {reduction}(X[k])")
    assert verdict(right, without_last(right, "k", 5000)).status is Status.WRONG


@pytest.mark.parametrize(
    ("dtype", "count", "value"),
    [
        ("f32", 200_000, "log(sum(exp(@)))"),
        ("bf16", 32_000, "log(sum(exp(@)))"),
        ("u8", 4096, "sum(@) / 4096"),
    ],
)
def test_a_term_that_is_usually_lost_among_the_rest_shows(dtype, count, value):
    right = parse(f"X: {dtype}[8, {count}]; Y: {dtype}[8]; Y[i] = {value.replace('@', 'X[i, k]')}")
    assert verdict(right, without_last(right, "k", count)).status is Status.WRONG


def test_a_requantised_layer_gets_inputs_that_it_does_not_round_away():
    right = suite("conv_i8")
    values = [e.bounds.low for probe in search_probes(right) for e in probe.expected.values()]
    assert max(len(np.unique(found)) for found in values) > 100
    assert verdict(right, without_last(right, "c", 128)).status is Status.WRONG


@pytest.mark.parametrize(
    ("right", "impostor", "probe"),
    [
        ("X[i] * X[i]", "f16(X[i]) * X[i]", "random values"),
        ("tanh(X[i] / 8)", "1 - 2 / (exp(X[i] / 4) + 1)", ""),
        ("X[i] - X[i]", "0", "NaN and infinity"),
    ],
)
def test_the_full_check_sees_what_whole_numbers_hide(right, impostor, probe):
    right, impostor = (parse(f"X: f32[999]; Y: f32[999]; Y[i] = {v}") for v in (right, impostor))
    source = loadable_source(impostor, sampled(impostor), TARGET)
    with Harness(right) as harness:
        outcome = harness.full_check(harness.build(source))
    assert outcome.status is Status.WRONG
    assert probe in outcome.reason


def test_the_reference_agrees_with_plain_numpy():
    parsed, x = suite("softmax"), np.random.default_rng(0).standard_normal((1536, 128), np.float32)
    [expected] = evaluate(parsed, {parsed.inputs[0]: x}).values()
    wanted = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
    assert not expected.bounds.rejects(wanted).any()
    assert expected.bounds.rejects(wanted * np.float32(1.0001)).all()


def test_the_reference_never_holds_every_term():
    parsed = parse("A: f32[400, 400]; C: f32[400, 400]; C[i, j] = sum(abs(A[i, k] - A[j, k]))")
    tracemalloc.start()
    evaluate(parsed, {parsed.inputs[0]: np.ones((400, 400), np.float32)})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400**3 * 4 / 5

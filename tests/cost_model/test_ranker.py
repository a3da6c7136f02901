import math
import random

import numpy as np
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from cost_model.analytic.cpu import NAMES, features
from cost_model.analytic.estimate import PRICES
from cost_model.analytic.kinds import feature_set
from cost_model.learned.evaluation import rank_correlations
from cost_model.learned.forest import train_forest
from cost_model.learned.model import Model, learn
from cost_model.learned.ranker import Ranker
from cost_model.similarity import distance
from runners.host.hardware import detect
from search_space.target import validate
from search_space.targets.built_in import TEMPLATES
from tests.generators import random_workload
from tests.support import AVX2_TARGET, SUITE, examples, sampled, suite, workload
from tuner.search.space import Space

CPU = feature_set(detect())


def points(parsed, count):
    space, rng, known = Space(parsed, AVX2_TARGET, TEMPLATES["tiled"]), random.Random(0), set()
    return [point for _ in range(count) if (point := space.draw(rng, known))]


def test_every_workload_has_the_same_finite_features():
    rows = [point.features for path in SUITE for point in points(suite(path.stem), 10)]
    rows += [point.features for point in points(workload("Y: f32; Y = 1"), 1)]
    assert {len(row) for row in rows} == {len(NAMES)}
    assert all(math.isfinite(value) for row in rows for value in row)


@examples(40)
@given(st.integers(0, 2**32))
def test_no_count_is_negative_on_random_workloads(seed):
    rng = random.Random(seed)
    apart = f"kernel=3 padding=20 stride={rng.randint(1, 10)} dilation={rng.randint(1, 10)}"
    for text in (random_workload(rng), f"conv2d c=64 o=8 h=4 w=4 {apart} const"):
        for point in points(workload(text), 25):
            assert min(point.features[1 : 1 + len(PRICES)]) >= 0


@pytest.mark.parametrize(
    "worse",
    [
        {"rows": 1},
        {"vectors": 1, "rows": 2},
        {"column_tiles": 1},
        {"reduction_block": 16},
        {"stage1": "none"},
    ],
)
def test_the_estimate_knows_what_slows_a_product(worse):
    parsed = suite("matmul_1024")
    good = {
        "intrinsic": "broadcast_fma_f32x8@1",
        "vectors": 2,
        "rows": 6,
        "unroll": 1,
        "row_tiles": 1,
        "column_tiles": 2,
        "reduction_block": 256,
        "rows_inside": True,
        "band": 0,
        "stage0": "block",
        "stage1": "block",
    }

    def estimate(choices):
        return features(validate(parsed, sampled(parsed, AVX2_TARGET, **choices), AVX2_TARGET))[0]

    assert estimate(good) < estimate(good | worse)


def made_up_seconds(point, scale=1):
    """A machine on which unrolled reductions are five times as slow as estimated."""
    return scale * math.exp(point.features[0]) * (5 if point.params["0.unroll"] > 1 else 1)


def group(parsed, scale=1):
    return [(point.features, made_up_seconds(point, scale)) for point in points(parsed, 150)]


def test_the_model_learns_from_other_workloads_what_the_estimate_misses():
    rows, truth = zip(*group(workload("matmul m=96 n=320 k=200")), strict=True)
    failing = [(rows[0], None)]
    model = learn([group(suite("bert_projection"), 1e-9), group(suite("matmul_prime")), failing])
    before, after = (spearmanr(each.scores(rows), truth).statistic for each in (Model(), model))
    assert after > max(0.85, before + 0.1)
    assert model.workloads == 2
    assert "unrolled_terms" in [NAMES[n] for n in np.argsort(model.forest.gains)[-3:]]
    assert np.array_equal(Model.from_json(model.to_json(CPU), CPU).scores(rows), model.scores(rows))


def test_a_search_corrects_the_model_by_its_own_trials():
    trials, ranker = group(suite("matmul_prime")), Ranker(Model())
    for example in trials[:60]:
        ranker.add(*example)
    assert ranker.train()
    assert not ranker.train()
    rows, truth = zip(*trials[60:], strict=True)
    before, after = (spearmanr(each.scores(rows), truth).statistic for each in (Model(), ranker))
    assert after > before + 0.1


def test_a_forest_predicts_what_xgboost_does(monkeypatch):
    rng, boosters, train = np.random.default_rng(0), [], xgboost.train
    monkeypatch.setattr(xgboost, "train", lambda *a: boosters.append(train(*a)) or boosters[0])
    rows = rng.integers(0, 9, (400, 7)).astype(np.float32)
    forest = train_forest(
        rows, np.sin(rows[:, 0] * rows[:, 3]), np.ones(400), 15, min_child_weight=3
    )
    np.testing.assert_allclose(forest.predict(rows), boosters[0].inplace_predict(rows), atol=1e-5)


def test_correlations_are_of_workloads_that_were_left_out():
    def contrary(examples):
        return [(row, math.exp(2 * row[0]) / seconds) for row, seconds in examples]

    first, second = group(suite("bert_projection")), group(suite("matmul_prime"))
    learned, analytic = rank_correlations({"first": [first], "second": [second]})
    assert learned > analytic + 0.05
    learned, analytic = rank_correlations({"first": [first], "second": [contrary(second)]})
    assert learned < analytic
    assert rank_correlations({"first": [first, second]}) is None


def test_similar_workloads_are_near():
    shape = workload("matmul m=100 n=700 k=800 const")
    names = ["bert_projection", "decode_8", "resnet_3x3", "softmax"]
    first, second, *others = (distance(shape, suite(name)) for name in names)
    assert first < second < min(others)
    assert distance(shape, shape) == 0

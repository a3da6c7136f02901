import math
import random

import pytest
from scipy.stats import spearmanr

from cost_model.features import features
from cost_model.ranker import Ranker
from search_space.templates import TEMPLATES
from search_space.validation import validate
from tests.support import AVX2_TARGET, SUITE, sampled, suite, workload
from tuner.search.space import Space


def points(parsed, count):
    space, rng, known = Space(parsed, AVX2_TARGET, TEMPLATES["tiled"]), random.Random(0), set()
    return [point for _ in range(count) if (point := space.draw(rng, known))]


def test_every_workload_has_the_same_finite_features():
    rows = [point.features for path in SUITE for point in points(suite(path.stem), 10)]
    rows += [point.features for point in points(workload("Y: f32; Y = 1"), 1)]
    assert len({len(row) for row in rows}) == 1
    assert all(math.isfinite(value) for row in rows for value in row)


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


def test_the_ranker_learns_from_other_workloads_what_the_estimate_misses():
    def seconds(point, scale):
        """A made-up machine on which unrolled reductions are five times as slow."""
        return scale * math.exp(point.features[0]) * (5 if point.params["0.unroll"] > 1 else 1)

    ranker, unseen = Ranker(current="new"), points(workload("matmul m=96 n=320 k=200"), 200)
    rows, truth = [point.features for point in unseen], [seconds(point, 1) for point in unseen]
    before = spearmanr(ranker.scores(rows), truth).statistic
    for name, scale in (("bert_projection", 1e-9), ("matmul_prime", 1e-3)):
        for point in points(suite(name), 150):
            ranker.add(name, point.features, seconds(point, scale))
    ranker.add("broken", rows[0], None)
    assert ranker.train()
    assert before < 0.8 < 0.95 < spearmanr(ranker.scores(rows), truth).statistic
    assert not ranker.train()

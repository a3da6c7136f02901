"""What one job teaches the next: the stored model, warm starts and predictions."""

import os
from pathlib import Path

import numpy as np
import pytest

import tuner
from database import Store
from runners.cpu.harness import Harness
from tests.commands import rows, run
from tests.cost_model.test_ranker import group
from tests.support import workload
from tests.tuner.api.test_api import execute, stored_trials
from tuner.api import model_report
from tuner.search import pool
from tuner.search.history import learning

TUNED, UNTUNED = "matmul m=48 n=64 k=32 const", "matmul m=50 n=70 k=30 const"


@pytest.mark.slow
def test_a_prediction_is_marked_untimed_repeatable_and_checked(monkeypatch):
    tuner.tune([TUNED, "X: f32[99]; Y: f32; Y = max(X[i])"], trials=2)
    before = Path(os.environ["TUNER_DB"]).read_bytes()
    with pytest.raises(tuner.NotFoundError):
        tuner.best(UNTUNED)
    with monkeypatch.context() as patch:
        patch.setattr(Harness, "build", None)
        found = tuner.best(UNTUNED, nearest=True)
    assert (found.predicted, found.nearest, found.job, found.spread) == (True, TUNED, None, None)
    assert rows("best", UNTUNED, "--nearest") == [found.to_dict()]
    assert "prediction" in run("best", UNTUNED, "--nearest").stdout
    assert not tuner.best(TUNED, nearest=True).predicted

    x, w = np.ones((50, 30), "f4"), np.ones((30, 70), "f4")
    assert np.array_equal(tuner.load(UNTUNED, nearest=True)(x, w), x @ w)
    assert Path(os.environ["TUNER_DB"]).read_bytes() == before
    monkeypatch.setenv("CC", "cc -Dfloat=double")
    with pytest.raises(tuner.TunerError, match="fails here"):
        tuner.load(UNTUNED, nearest=True)


@pytest.mark.parametrize("shape", ["m=3 n=5 k=7", "m=1 n=1 k=1"])
def test_a_large_products_winner_adapts_to_a_tiny_one(shape):
    tuner.tune("matmul m=512 n=512 k=512", trials=1)
    m, n, k = (int(part[2:]) for part in shape.split())
    a, b = np.arange(m * k, dtype="f4").reshape(m, k), np.ones((k, n), "f4")
    assert np.array_equal(tuner.load(f"matmul {shape}", nearest=True)(a, b), a @ b)


def test_a_search_starts_from_a_similar_workloads_winner(monkeypatch):
    first = tuner.tune(TUNED, trials=1)
    odd = {"0.rows": 2, "0.vectors": 1, "0.unroll": 4}
    for name, value in odd.items():
        execute(f"""UPDATE trials SET params = json_set(params, '$."{name}"', {value})""")
    monkeypatch.setattr(pool, "_INHERITED", 99)
    [trial] = stored_trials(tuner.tune(UNTUNED, trials=1).job)
    assert first.job == 1
    assert odd.items() <= trial.params.items()


@pytest.mark.slow
def test_the_model_is_stored_refreshed_and_reported():
    assert "no trials" in run("model", status=1).stderr
    tuner.tune(TUNED, trials=14)
    assert (tuner.model().trials, tuner.model().correlation) == (14, None)
    tuner.tune(UNTUNED, trials=14)
    [report] = rows("model")
    assert (report["trials"], report["stored_trials"], report["workloads"]) == (28, 28, 2)
    assert 0 < sum(report["features"].values()) <= 1.001
    assert "Rank correlation on unseen workloads" in run("model").stdout

    # The first feature is the logarithm of the analytic estimate.
    execute("UPDATE trials SET seconds = 1e-6 * (100 + json_extract(features, '$[0]'))")
    assert tuner.model().analytic_correlation == pytest.approx(1)
    execute("UPDATE trials SET seconds = 1e-6 * (100 - json_extract(features, '$[0]'))")
    assert tuner.model().analytic_correlation == pytest.approx(-1)


@pytest.mark.slow
def test_the_reported_correlation_shows_what_the_model_learns_beyond_the_estimate(monkeypatch):
    tuner.tune(TUNED, trials=1)
    made_up = {text: [group(workload(text))] for text in (TUNED, UNTUNED)}
    monkeypatch.setattr(model_report, "examples", lambda store, machine: made_up)
    report = tuner.model()
    assert report.correlation > report.analytic_correlation + 0.1 > 0.4


@pytest.mark.slow
def test_total_seconds_gives_every_workload_a_kernel_and_one_result():
    results = tuner.tune([TUNED, UNTUNED], total_seconds=0.01)
    assert [(result.workload, result.job) for result in results] == [(TUNED, 1), (UNTUNED, 1)]
    results = tuner.tune([TUNED, UNTUNED], total_seconds=60, trials=3)
    assert [result.trials for result in results] == [3, 3]
    with Store(None) as store:
        assert store.queue.jobs()[1].trials == 6


def test_a_workload_given_twice_shares_its_time_and_its_result():
    first, second = tuner.tune([TUNED, f"{TUNED}=true"], total_seconds=60, trials=2)
    assert (first.workload, second.workload) == (TUNED, f"{TUNED}=true")
    assert (first.schedule, first.latency_us) == (second.schedule, second.latency_us)
    assert len(stored_trials(first.job)) == 2


def test_only_related_workloads_that_have_trials_guide_a_prediction(monkeypatch):
    monkeypatch.setattr(learning, "_COMPARED_TASKS", 2)
    tuner.tune(TUNED, trials=1)
    with Store(None, writable=True) as store:
        for n in range(1, 4):
            store.add_task(workload(f"matmul m={n} n=1 k=1"), store.tasks()[0].setting)
    assert tuner.best(UNTUNED, nearest=True).nearest == TUNED
    assert tuner.best("X: f32[9]; Y: f32[9]; Y[i] = X[i]", nearest=True).nearest is None
    with pytest.raises(tuner.InputError, match="limit"):
        tuner.load("matmul m=999999 n=999999 k=999999", nearest=True)


def test_a_damaged_trial_is_reported():
    tuner.tune(TUNED, trials=1)
    execute("UPDATE trials SET features = '[1,'")
    assert "damaged row" in run("model", status=2).stderr

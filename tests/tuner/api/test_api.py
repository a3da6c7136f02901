import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tuner
from cost_model.analytic.cpu import VERSION
from database import Store
from runners.cpu.harness import Harness
from runners.host.hardware import detect
from runners.sources import c_source
from search_space.errors import ScheduleError
from search_space.schedule.schedule import Loop, Nest, Schedule
from tests.support import TARGETS
from tuner.search.history.learning import stored_model

SMALL = "matmul m=24 n=40 k=16 const"
RENAMED = """
    größe: f32[24, 16]; int: const[f32[16, 40]]; main: f32[24, 40]
    main[a, b] = sum(größe[a, c] * int[c, b])
"""
X, W = np.arange(24 * 16, dtype="f4").reshape(24, 16), np.ones((16, 40), "f4")


def stored_trials(job):
    with Store(None) as store:
        return [record.trial for record in store.trials_of_job(job)]


def execute(statement):
    with closing(sqlite3.connect(os.environ["TUNER_DB"])) as connection, connection:
        connection.execute(statement)


def test_tune_best_load_and_bind_under_the_callers_names(monkeypatch):
    result = tuner.tune(SMALL, trials=5, seed=1)
    assert (result.trials, result.failed, result.job) == (5, 0, 1)
    assert result.gflops == pytest.approx(2 * 24 * 40 * 16 / result.latency_us / 1e3)
    found = tuner.best(RENAMED)
    assert (found.schedule, found.latency_us) == (result.schedule, result.latency_us)
    assert "größe" in found.workload
    monkeypatch.setattr(Harness, "build", None)
    assert np.array_equal(tuner.load(RENAMED).bind(int=W)(X), X @ W)


def test_a_query_never_answers_from_another_setting():
    tuner.tune(SMALL, trials=1, threads=1)
    assert tuner.best(SMALL, threads=1).threads == 1
    other = "cpu:avx2" if TARGETS[0].name != "cpu:avx2" else "cpu:portable"
    for options in ({"threads": 2}, {"threads": 1, "target": other}):
        with pytest.raises(tuner.NotFoundError, match=r"It was tuned for: .* with 1 thread"):
            tuner.best(SMALL, **options)
    with pytest.raises(tuner.NotFoundError):
        tuner.load(SMALL, threads=2)


def test_other_hardware_answers_only_by_name():
    result = tuner.tune(SMALL, trials=1)
    with Store(None, writable=True) as store:
        [task] = store.tasks()
        other = replace(task.setting.hardware, model="other")
        store.add_task(
            tuner.workloads.read_workload("matmul m=1 n=1 k=1"),
            replace(task.setting, hardware=other),
        )
    execute(f"UPDATE tasks SET hardware = '{other.name}'")
    assert tuner.best() == []
    assert tuner.best(SMALL, hardware=other.name).schedule == result.schedule


@pytest.mark.slow
def test_a_second_job_repeats_nothing_and_races_the_old_best():
    first = tuner.tune(SMALL, trials=4, seed=1)
    execute("UPDATE winners SET seconds = 1e-12")
    execute("UPDATE trials SET seconds = 1e-12")
    second = tuner.tune(SMALL, trials=4, seed=1)
    sources = [trial.source for job in (first.job, second.job) for trial in stored_trials(job)]
    assert len(set(sources)) == 8
    assert tuner.best(SMALL).latency_us == second.latency_us > 1e-3


@pytest.mark.parametrize(
    "damage",
    [
        'data = \'{"forest": {"features": [1\'',
        "data = json_set(data, '$.version', 0)",
        "data = cast(x'ff00fe' as text), last_trial = 'x'",
        "data = json_set(data, '$.forest.features[0][0]', 9999)",
    ],
)
@pytest.mark.slow
def test_old_rows_still_train_and_a_damaged_or_old_model_is_rebuilt(damage):
    tuner.tune(SMALL, trials=12)
    execute("UPDATE trials SET feature_version = 0, features = '[1]', params = '{\"gone\": 1}'")
    execute(f"UPDATE models SET {damage}")
    assert tuner.best("matmul m=8 n=8 k=8", nearest=True).predicted
    tuner.tune("matmul m=8 n=8 k=8", trials=1)
    with Store(None) as store:
        assert stored_model(store, detect()).trials == 12
    assert {trial.feature_version for trial in stored_trials(1)} == {VERSION}
    assert np.array_equal(tuner.load(SMALL)(X, W), X @ W)


def test_a_failure_that_may_be_the_machines_is_tried_again():
    tuner.tune("X: f32; Y: f32; Y = X", trials=99)
    execute("DELETE FROM winners")
    execute("UPDATE trials SET status = 'build_failed', seconds = NULL")
    assert tuner.tune("X: f32; Y: f32; Y = X", trials=1).trials == 1


def test_a_row_of_a_later_format_stops_no_job():
    tuner.tune(SMALL, trials=1)
    execute("""UPDATE trials SET schedule = '{"version": 2}'""")
    assert tuner.tune("matmul m=8 n=8 k=8", trials=1).trials == 1


def test_a_child_forked_from_other_users_of_openmp_can_load_a_kernel(tmp_path):
    tuner.tune("matmul m=256 n=256 k=256", trials=1)
    program = """if True:
        import ctypes, os, signal
        openmp = ctypes.CDLL("libgomp.so.1")
        openmp.GOMP_parallel(openmp.omp_get_thread_num, None, 2, 0)
        if os.fork():
            raise SystemExit(os.wait()[1])
        signal.alarm(20)
        import numpy, tuner
        x = numpy.ones((256, 256), "f4")
        print(tuner.load("matmul m=256 n=256 k=256")(x, x).min())
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "256.0\n"


def test_a_damaged_cache_is_rebuilt():
    tuner.tune(SMALL, trials=1)
    libraries = [f for f in Path(os.environ["TUNER_CACHE"]).rglob("*") if f.is_file()]
    assert libraries
    for library in libraries:
        library.write_bytes(library.read_bytes()[:3000])
    assert np.array_equal(tuner.load(SMALL)(X, W), X @ W)


def test_a_build_that_has_not_been_checked_is_checked_before_it_loads(monkeypatch):
    tuner.tune(SMALL, trials=1)
    monkeypatch.setenv("CC", "cc -Dfloat=double")
    with pytest.raises(tuner.TunerError, match="fails here"):
        tuner.load(SMALL)


@pytest.mark.slow
def test_a_tiny_space_ends_and_says_why():
    result = tuner.tune("matmul m=2 n=2 k=2", trials=1000)
    assert result.trials < 200
    assert "no more valid schedules" in result.stopped
    assert len({trial.source for trial in stored_trials(result.job)}) == result.trials


def test_a_template_with_no_valid_point_ends_and_says_why():
    def racy(workload, target, choices):
        if choices.suggest_categorical("give up", [True, False]):
            raise ScheduleError("shy", "not this one")
        return Schedule((Nest((Loop((2,), 1, "parallel"), Loop((0,)), Loop((1,)))),))

    with pytest.raises(tuner.NotFoundError, match=r"(?s)not this one.*threads would race"):
        tuner.tune(SMALL, trials=1000, template=racy)


@pytest.mark.parametrize("sampler", ["model", "tpe", "random"])
def test_choices_may_depend_on_earlier_choices(sampler):
    def conditional(workload, target, choices):
        loops = [Loop((0,)), Loop((1,)), Loop((2,))]
        if choices.suggest_categorical("tiled", [True, False]):
            loops.insert(0, Loop((1,), 4 * choices.suggest_int("step", 1, 5)))
        return Schedule((Nest(tuple(loops)),))

    assert tuner.tune(SMALL, trials=50, sampler=sampler, template=conditional).trials == 6


def test_however_short_the_time_one_kernel_passes():
    assert tuner.tune(SMALL, seconds=0.001).trials >= 1


def spoil(monkeypatch, change):
    """Passes each candidate's code through `change`, with its number."""
    real, numbers = c_source.loadable_source, iter(range(1000))

    def spoiled(*arguments):
        source = real(*arguments)
        return replace(source, code=change(source.code, next(numbers)))

    monkeypatch.setattr(c_source, "loadable_source", spoiled)


def test_failures_are_stored_with_their_reasons(monkeypatch):
    calls = ["oops(", "__builtin_trap(); kernel_run(", "if (0) kernel_run(", "kernel_run("]
    spoil(monkeypatch, lambda code, n: code.replace("  kernel_run(", calls[n]))
    result = tuner.tune(SMALL, trials=4)
    outcomes = [trial.outcome for trial in stored_trials(result.job)]
    assert [outcome.status for outcome in outcomes] == ["build_failed", "crashed", "wrong", "ok"]
    assert all(outcome.reason and not outcome.seconds for outcome in outcomes[:3])
    assert (result.trials, result.failed) == (4, 3)


def test_kernels_that_fail_the_full_check_never_win(monkeypatch):
    spoil(monkeypatch, lambda code, n: code.replace("= (T_[", "= ((int)T_["))

    def plain(workload, target, choices):
        return Schedule((Nest((Loop((0,), choices.suggest_int("step", 2, 9)), Loop((0,)))),))

    text = "X: f32[64]; Y: f32[64]; Y[i] = X[i] * 2"
    with pytest.raises(tuner.NotFoundError, match=r"None of 3 .* on random values"):
        tuner.tune(text, trials=3, template=plain)
    assert tuner.best() == []


def test_an_unguarded_script_may_tune_from_a_thread_and_runs_once(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import threading, numpy, tuner\n"
        "print('started')\n"
        "text = 'matmul m=256 n=256 k=256'\n"
        "thread = threading.Thread(target=tuner.tune, args=[text], kwargs={'trials': 2})\n"
        "thread.start(); thread.join()\n"
        "x = numpy.ones((256, 256), 'f4')\n"
        "print((tuner.load(text)(x, x) == 256).all())\n"
    )
    # The kernel is granted fewer threads than it asks for.
    environment = os.environ | {"OMP_THREAD_LIMIT": "1"}
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment)
    assert (done.stdout, done.stderr) == ("started\nTrue\n", "")

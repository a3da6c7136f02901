"""Timings that other work has disturbed."""

from dataclasses import replace
from functools import wraps

import pytest

import tuner
from benchmarks.busy import busy
from database import Best, Store, TrialRecord
from runners.host.hardware import detect, usable_cores
from runners.measuring.bench import Samples
from runners.workers.worker import Worker
from tests.commands import rows, run, trials_of
from tests.database.rows import trial
from tuner.search.history.learning import examples
from tuner.tuning.finals import Entry, Shortlist, ranked

LAYER = "matmul m=32 n=32 k=32"
pytestmark = pytest.mark.filterwarnings("ignore:The time of")


def sampled(*samples):
    """Each is a call's time, and how long a thread waited during it."""
    times, waits = iter(s for s, _ in samples), iter(x for _, w in samples for x in (99, w))
    taken = Samples(lambda calls: next(times), lambda: next(waits))
    for _ in samples:
        taken.take(1)
    return taken


def test_samples_that_waited_for_a_core_are_left_out():
    outcome = sampled((9, 8), (1, 0), (7, 6), (1.1, 0.01), (8, 7), (1.2, 0), (9, 8)).median()
    assert (outcome.seconds, outcome.disturbed) == (1.1, False)


def test_too_few_quiet_samples_or_a_wide_spread_mark_the_time():
    assert sampled((9, 8), (1, 0), (7, 6)).low().disturbed
    assert sampled((1, 0), (2, 0), (5, 0)).median().disturbed


def test_disturbed_trials_get_a_second_chance_but_take_no_quiet_ones_place():
    shortlist = Shortlist()
    for n in range(10):
        shortlist.add(Entry(0.5 + n, 0.5 + n, f"busy {n}", disturbed=True))
        shortlist.add(Entry(20 + n, 20 + n, n))
    assert shortlist.records == [*range(8), "busy 0", "busy 1"]


def test_a_lucky_trial_does_not_beat_a_race():
    def entrant(trial_seconds, *race):
        record = TrialRecord(1, 1, 1, trial(trial_seconds), None)
        return Best(record, *race) if race else Best.unraced(record)

    winner, lucky, faster = entrant(92, 100, 0.01), entrant(97), entrant(80)
    assert ranked([lucky, winner, faster]) == [faster, winner, lucky]


@pytest.mark.slow
def test_busy_cores_fail_no_trial():
    with busy(usable_cores()):
        assert rows("tune", "matmul m=8 n=8 k=8", "--trials", 12, "--seed", 1)[0]["failed"] == 0


@pytest.fixture
def machine(monkeypatch):
    """Sets the time that trials and races take from now on, and whether it is disturbed."""
    measure, race, state = Worker.measure, Worker.race, {}

    @wraps(measure)
    def measured(self, *arguments):
        found = measure(self, *arguments)
        outcome = replace(found.outcome, **state["trial"])
        return replace(found, outcome=outcome, corrected=outcome.seconds)

    @wraps(race)
    def raced(self, *arguments):
        return {s: replace(o, **state["race"]) for s, o in race(self, *arguments).items()}

    monkeypatch.setattr(Worker, "measure", measured)
    monkeypatch.setattr(Worker, "race", raced)
    return lambda trial, race=None: state.update(trial=trial, race=race or trial)


def quiet(seconds):
    return {"seconds": seconds, "disturbed": False}


def disturbed(seconds):
    return {"seconds": seconds, "disturbed": True}


def test_a_disturbed_time_never_displaces_a_quiet_one(machine, db):
    machine(quiet(2e-3))
    first = tuner.tune(LAYER, trials=2)
    machine(disturbed(1e-3))
    second = tuner.tune(LAYER, trials=2)
    assert (second.latency_us, second.spread) == (2000, first.spread)
    assert (second.found_by, second.disturbed, second.disturbed_trials) == (1, False, 2)
    assert tuner.best(LAYER).schedule == first.schedule
    with Store(db) as store:
        [[group]] = examples(store, detect()).values()
    assert [seconds for _, seconds in group] == [2e-3, 2e-3]


def test_a_disturbed_race_leaves_the_trials_quiet_time(machine, db):
    machine(quiet(883e-6), race=disturbed(12.3e-3))
    for result in (tuner.tune(LAYER, trials=2), tuner.best(LAYER)):
        assert (round(result.latency_us), result.spread, result.disturbed) == (883, None, False)


def test_a_time_that_stays_disturbed_is_marked_until_a_quiet_job(machine, db, tmp_path):
    machine(disturbed(1e-3))
    with pytest.warns(UserWarning, match="is disturbed: other work had the cores"):
        assert tuner.tune(LAYER, trials=2).disturbed
    run("db", "export", tmp_path / "all.jsonl")
    run("db", "import", tmp_path / "all.jsonl", "--db", copy := tmp_path / "copy.db")
    for command in (["best", LAYER], ["best"], ["trials", 1]):
        assert "1 ms (disturbed)" in run(*command, "--db", copy).stdout
    assert [row["disturbed"] for row in rows("best", LAYER)] == [True]
    machine(quiet(2e-3))
    assert tuner.tune(LAYER, trials=2, seed=0).latency_us == 2000
    run("db", "export", tmp_path / "all.jsonl")
    tuner.import_database(tmp_path / "all.jsonl", db=copy)
    assert [tuner.best(LAYER, db=each).disturbed for each in (db, copy)] == [False, False]


def test_code_whose_time_was_disturbed_is_measured_again(machine):
    for timing in (disturbed(1e-3), quiet(1e-3)):
        machine(timing)
        tuner.tune(LAYER, trials=2, sampler="random", seed=1)
    first, second = ({record.trial.source for record in trials_of(job)} for job in (1, 2))
    assert first == second


@pytest.mark.slow
def test_busy_processes_are_noticed(tmp_path):
    """A call lasts many time slices, so no sample can fall between them."""
    with busy(3 * usable_cores()):
        [result] = rows("tune", "matmul m=2048 n=2048 k=2048", "--trials", 1)
    assert (result["disturbed"], result["disturbed_trials"]) == (True, 1)
    run("report", "-o", tmp_path / "report.html")
    assert "(disturbed)" in (tmp_path / "report.html").read_text()

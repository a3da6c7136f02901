"""Files that version 0.1.0 wrote, which every later version must open. Never write them again.

`tuning.sqlite` is its database and `export.jsonl` that database's export. `winners.json` has what
each search answered, and `schedules` the schedules. `exported` is its export of `tiny.onnx`, one of
whose nodes has a NUL in its name.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tuner
from database import Store
from runners.backends import backend_of
from runners.host.arrays import numpy_type
from search_space.schedule.schedule import Schedule
from tests.runners.cuda.support import SM_90, assert_right
from tests.support import workload
from tuner.options.settings import choose_setting, find_hardware, require_runnable, target_of

HERE = Path(__file__).parent
WINNERS = {each["name"]: each for each in json.loads((HERE / "winners.json").read_text())}
PORTABLE = {"target": "cpu:portable", "hardware": WINNERS["portable"]["hardware"], "threads": 1}
ILLEGAL = "os_b_transposed"
TRIALS = 16
CUDA_WORKLOAD = "matmul m=64 n=64 k=64 dtype=f16"


@pytest.fixture
def released(tmp_path):
    """A copy of the database, as the default one."""
    return shutil.copyfile(HERE / "tuning.sqlite", tmp_path / "default.db")


def schedule_of(name):
    return Schedule.from_json((HERE / "schedules" / f"{name}.json").read_text())


def query(name):
    """A simulator is found by its description, so that its hardware's name is worked out again."""
    winner = WINNERS[name]
    if winner["target"].endswith(".toml"):
        return {"target": f"sim:{HERE / winner['target'].removeprefix('sim:')}"}
    if winner["target"].startswith("sim"):
        return {"target": winner["target"]}
    return {"target": winner["target"], "hardware": winner["hardware"], "threads": 1}


def assert_whole():
    with Store(None) as store:
        assert sum(len(list(store.trials_of_job(job.id))) for job in store.queue.jobs()) == TRIALS
    for name, winner in WINNERS.items():
        found = tuner.best(winner["workload"], **query(name))
        assert found.schedule == schedule_of(name)
        assert (found.hardware, found.cycles) == (winner["hardware"], winner["cycles"])
        assert found.latency_us == pytest.approx(winner["latency_us"])
    assert [each.predicted for each in tuner.best(HERE / "tiny.onnx", **PORTABLE)] == [False] * 2


def test_the_database_opens_whole_before_and_after_an_upgrade(released):
    assert_whole()
    assert released.read_bytes() == (HERE / "tuning.sqlite").read_bytes()
    tuner.upgrade_database()
    assert_whole()
    result = tuner.import_database(HERE / "export.jsonl")
    assert (result.added, result.known, result.problems) == (0, TRIALS, [])


def test_the_export_imports_whole(db):
    result = tuner.import_database(HERE / "export.jsonl")
    assert (result.added, result.problems) == (TRIALS, [])
    assert_whole()


@pytest.mark.parametrize("name", [name for name in WINNERS if name != ILLEGAL])
def test_a_winner_keeps_its_intrinsic_and_gives_right_results(released, name):
    winner, text = WINNERS[name], WINNERS[name]["workload"]
    parsed = workload(text)
    with Store(None) as store:
        setting = choose_setting(find_hardware(winner["hardware"], store), "cpu", 1)
    if setting.hardware.kind == "cpu":
        setting = choose_setting(setting.hardware, winner["target"], 1)
    target = target_of(setting)
    assert target.serves(winner["variant"])
    assert backend_of(target).source(parsed, schedule_of(name), target).digest
    try:
        require_runnable(setting)
    except tuner.InputError as error:
        pytest.skip(str(error))
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, t.shape).astype(numpy_type(t.dtype)) for t in parsed.inputs)
    left, right = a.T if "transpose_a" in text else a, b.T if "transpose_b" in text else b
    wanted = left.astype(int) @ right.astype(int)
    assert np.array_equal(tuner.load(text, **query(name))(a, b), wanted)


def test_a_winner_that_its_array_cannot_run_is_refused_until_it_is_tuned_again(released, tmp_path):
    text, options = WINNERS[ILLEGAL]["workload"], query(ILLEGAL)
    with pytest.raises(tuner.ScheduleError, match="cannot transpose B alone"):
        tuner.load(text, **options)
    with pytest.raises(tuner.ScheduleError, match="cannot transpose B alone"):
        tuner.export(text, tmp_path / "out", **options)
    tuner.tune(text, trials=1, **options)
    assert tuner.load(text, **options)


def test_the_cuda_schedule_loads():
    schedule = schedule_of("sm_90")
    assert SM_90.serves(schedule.variant)
    assert backend_of(SM_90).source(workload(CUDA_WORKLOAD), schedule, SM_90).digest


@pytest.mark.slow
def test_the_cuda_schedule_gives_right_results_on_the_host():
    assert_right(workload(CUDA_WORKLOAD), [schedule_of("sm_90")])


def test_a_new_export_of_the_model_replaces_the_old(released, tmp_path):
    def layers(folder):
        found = json.loads((folder / "manifest.json").read_text())["layers"]
        return [(layer["inputs"], layer["output"]) for layer in found]

    folder = shutil.copytree(HERE / "exported", tmp_path / "out")
    assert len(tuner.export(HERE / "tiny.onnx", folder, **PORTABLE)) == 2
    assert layers(folder) == layers(HERE / "exported")

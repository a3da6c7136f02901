import codecs
import json
import math
import re
from dataclasses import replace

import pytest

import tuner
from cost_model.analytic.kinds import feature_set, features
from database import Best, JobState, Store
from runners.simulator.description import hardware_of
from search_space.records import NVIDIA, Hardware, Outcome, Setting, Status, Trial
from search_space.target import validate
from search_space.targets.built_in import tiled
from search_space.targets.systolic.description import Design
from search_space.targets.systolic.target import systolic_target
from search_space.templates.choices import FirstChoices
from tests.database.rows import MATMUL, PART, SETTING, add, started, trial
from tests.runners.cuda.support import SM_90
from tests.support import AVX2_TARGET, workload

GPU = Hardware(NVIDIA, "90", "H100", ("multiprocessors=132",), (1, 2, 3))
KINDS = {
    "cpu": (SETTING, AVX2_TARGET),
    "cuda": (Setting(GPU, SM_90.name, 1), SM_90),
    "sim": (Setting(hardware_of(Design()), "sim:gemmini", 1), systolic_target(Design())),
}


@pytest.fixture
def exported(db, tmp_path):
    with Store(db, writable=True) as store:
        lease, task = started(store)
        failure = trial(None, "in `x / 2`: /home/some one/plugins/dot.h:3: error")
        store.add_trial(lease, PART, task, failure)
        steady, *_ = add(store, lease, task, 2.0, 1.0, 3.0)
        store.set_best(lease, Best(steady, 2.5, 0.1))
        store.queue.add("waits", [PART], {})
    file = tmp_path / "rows.jsonl"
    assert tuner.export_database(file) == {"tasks": 1, "jobs": 1, "trials": 4}
    return file


def everything(db):
    with Store(db) as store:
        [task] = store.tasks()
        best = store.best(task)
        return (
            [(each.created, each.trial) for each in store.newest(task, 3)],
            best.seconds,
            best.spread,
        )


def test_an_export_moves_everything_once_and_names_no_host_or_path(db, exported, tmp_path):
    assert "driver" not in exported.read_text()
    assert "`x / 2`: dot.h:3" in exported.read_text()
    other = tmp_path / "other.db"
    results = [tuner.import_database(exported, db=each) for each in (other, other, db)]
    assert [(r.added, r.known, r.refused) for r in results] == [(4, 0, 0), (0, 4, 0), (0, 4, 0)]
    assert everything(other) == everything(db)
    assert [(job.state, job.trials) for job in tuner.jobs(db=other)] == [(JobState.INTERRUPTED, 4)]
    assert [job.state for job in tuner.jobs(db=db)] == [JobState.RUNNING, JobState.QUEUED]


def test_an_import_fills_a_new_database_and_does_not_bring_back_an_old_figure(db, tmp_path):
    with Store(tmp_path / "laptop.db", writable=True) as store:
        lease, task = started(store)
        store.set_best(lease, Best(*add(store, lease, task, 1.0), 0.5, 0.0))
    tuner.export_database(file := tmp_path / "rows.jsonl", db=tmp_path / "laptop.db")
    tuner.import_database(file)
    assert everything(db) == everything(tmp_path / "laptop.db")
    with Store(db, writable=True) as store:
        lease, task = started(store, "second")
        store.set_best(lease, replace(store.best(task), seconds=1.5))
        tuner.import_database(file)
        assert store.best(task).seconds == 1.5


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n"),
        lambda text: b"\n  " + text.replace(b"\n", b" \n\n  ").rstrip(),
        lambda text: text + codecs.BOM_UTF8 + text,
        lambda text: "\n".join(
            json.dumps(json.loads(x), sort_keys=True) for x in text.splitlines()
        ).encode(),
    ],
)
def test_a_file_as_people_save_it_gives_the_same(db, exported, tmp_path, saved):
    exported.write_bytes(saved(exported.read_bytes()))
    result = tuner.import_database(exported, db=tmp_path / "other.db")
    assert (result.added, result.refused) == (4, 0)
    assert everything(tmp_path / "other.db") == everything(db)


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: line[:100],
        lambda line: line.replace(b'"seconds":3.0', b'"seconds":-3'),
        lambda line: line.replace(b',"seconds":3.0', b""),
        lambda line: line.replace(b'"task":1', b'"task":7'),
        lambda line: line.replace(b'"version":1', b'"version":2'),
        lambda line: line.replace(b"[1.5,", b'["1.5",'),
        lambda line: line.replace(b"gcc", b"\xff"),
        lambda line: line.replace(b"gcc", b"\\u0000"),
        lambda line: b"[" * 100_000,
        lambda line: line.replace(b'"source":"', b'"source":"' + b"x" * 8000),
        lambda line: re.sub(rb'"created":"[^"]*', b'"created":"0001-01-01T00:00:00+09:00', line),
    ],
)
def test_a_damaged_line_is_named_and_the_rest_kept(exported, tmp_path, damage):
    *lines, last, _ = exported.read_bytes().splitlines(keepends=True)
    exported.write_bytes(b"".join([*lines, damage(last)]))
    result = tuner.import_database(exported, db=tmp_path / "other.db")
    assert (result.added, result.refused) == (3, 1)
    assert result.problems[0].startswith("line 7: ")


@pytest.mark.parametrize("joined", [False, True])
def test_an_export_that_is_cut_between_lines_is_reported(exported, tmp_path, joined):
    whole = exported.read_bytes()
    exported.write_bytes(b"".join(whole.splitlines(keepends=True)[:5]) + whole * joined)
    result = tuner.import_database(exported, db=tmp_path / "other.db")
    assert result.added == 2 + 2 * joined
    assert result.problems == [
        f"line {5 + joined}: the export is cut short here, before its closing line"
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "does not start as"),
        (b"name,time\n", "does not start as"),
        (b'{"kind": "tensor-tuner", "version": 2}', "Upgrade tensor-tuner"),
        ('{"kind": "tensor-tuner", "version": 1}'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_file_of_another_kind_is_refused_and_makes_no_database(tmp_path, content, words):
    (file := tmp_path / "rows").write_bytes(content)
    with pytest.raises(tuner.InputError, match=words):
        tuner.import_database(file, db=tmp_path / "new.db")
    assert not (tmp_path / "new.db").exists()


def test_an_export_replaces_only_an_export(exported, tmp_path):
    tuner.export_database(exported)
    (notes := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(tuner.InputError, match="no export made it"):
        tuner.export_database(notes)
    assert notes.read_text() == "mine"


def moved(source, db, tmp_path):
    """Exports `source`, and gives how many trials an import into `db` adds."""
    tuner.export_database(file := tmp_path / "rows.jsonl", db=source)
    result = tuner.import_database(file, db=db)
    assert result.problems == []
    return result.added


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_target_and_outcome_survives_the_round_trip(db, tmp_path, kind):
    (setting, target), parsed = KINDS[kind], workload("matmul m=64 n=64 k=64 dtype=i8")
    schedule = tiled(parsed, target, FirstChoices())
    row = features(validate(parsed, schedule, target))
    assert {type(feature) for feature in row} <= {int, float}
    outcomes = [Outcome(Status.OK, 1e-6, details={"cycles": 2**40})]
    outcomes += [Outcome(status, reason="why") for status in Status if status is not Status.OK]
    with Store(source := tmp_path / "source.db", writable=True) as store:
        lease, _ = started(store)
        task, version = store.add_task(parsed, setting), feature_set(setting.hardware).version
        trials = [Trial(schedule, each, {}, row, version, "cc", each.status) for each in outcomes]
        records = [store.add_trial(lease, PART, task, each)[0] for each in trials]
        store.set_best(lease, best := Best(records[0], 2e-6, 0.0))
    assert moved(source, db, tmp_path) == len(trials)
    back = tmp_path / "back.db"
    assert moved(db, back, tmp_path) == len(trials)
    with Store(back) as store:
        assert store.tasks(workload=parsed) == [task]
        assert list(store.trials_of_job(lease.job)) == records
        assert store.best(task) == best


def test_nuls_bools_and_numbers_that_are_not_finite_are_imported(db, tmp_path):
    odd = replace(
        trial(math.inf), features=(True, math.nan, -math.inf), params={"a\0": "b\0", "c": math.inf}
    )
    with Store(source := tmp_path / "source.db", writable=True) as store:
        lease, _ = started(store)
        store.queue.add("odd", [replace(PART, name="a\0b")], {"a\0": math.inf}, ("driver", 30))
        lease = replace(lease, job=2, token="odd")
        task = store.add_task(replace(MATMUL, name="a\0b"), SETTING)
        store.add_trial(lease, PART, task, trial(None, "a\0b"))
        store.set_best(lease, Best(store.add_trial(lease, PART, task, odd)[0], math.inf, math.inf))
    assert moved(source, db, tmp_path) == 2
    with Store(db) as store:
        [task], [job] = store.tasks(), store.queue.jobs()
        assert task.name == ("a\ufffdb" if db.startswith("postgres") else "a\0b")
        assert job.workloads == ["a\0b"]
        assert (store.best(task).seconds, store.best(task).spread) == (math.inf, None)

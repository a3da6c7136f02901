import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from search_space.schedule.schedule import Schedule
from tests.commands import COMMAND, processes_using, rows, run, started, stored_trials, wait_for
from tests.support import ROOT

SMALL = "matmul m=24 n=40 k=16"
LAYER = "X: f32[8, 16]\nW: const[f32[16, 8]]\nY: f32[8, 8]\nY[i, j] += sum(X[i, k] * W[k, j])\n"


def test_a_folder_is_tuned_and_every_command_reports_it(tmp_path):
    folder = tmp_path / "my layers"
    folder.mkdir()
    (folder / "dense.tune").write_bytes(b"\xef\xbb\xbf" + LAYER.replace("\n", "\r\n  ").encode())
    tuned = rows("tune", folder, SMALL, "--trials", 3)
    assert [(row["workload"], row["job"], row["trials"], row["failed"]) for row in tuned] == [
        ("dense", 1, 3, 0),
        (SMALL, 1, 3, 0),
    ]
    best = rows("best")
    assert {
        "workload",
        "target",
        "threads",
        "job",
        "intrinsic",
        "schedule",
        "latency_us",
        "gflops",
    } <= best[0].keys()
    assert all(found.items() <= row.items() for found, row in zip(best, tuned, strict=True))
    assert rows("best", folder / "dense.tune") == best[:1]
    assert [(row["job"], row["state"], row["trials"]) for row in rows("jobs")] == [(1, "done", 6)]
    assert [(row["status"], row["reason"], row["latency_us"] > 0) for row in rows("trials", 1)] == [
        ("ok", None, True)
    ] * 6
    assert [row["target"] for row in rows("targets") if row["default"]] == [best[0]["target"]]

    assert (
        Schedule.from_json(run("show", SMALL, "--as", "schedule").stdout).to_dict()
        == best[1]["schedule"]
    )
    assert "for k" in run("show", SMALL).stdout
    assert "void kernel_run(const float *A" in rows("show", SMALL, "--as", "source")[0]["source"]
    for command, words in [
        (["best"], "dense "),
        (["jobs"], "done"),
        (["trials", 1], "ok"),
        (["targets"], "default"),
    ]:
        assert words in run(*command).stdout


def test_a_terminal_gets_progress_and_a_summary_whose_code_runs(tmp_path):
    path = tmp_path / "it's [red].tune"
    path.write_text(LAYER)
    ours, theirs = pty.openpty()
    arguments = [*COMMAND, "tune", path, "--trials", "2", "--db", tmp_path / "other.db"]
    summary = subprocess.check_output(
        arguments, stderr=theirs, text=True, env=os.environ | {"TERM": "xterm"}
    )
    os.close(theirs)
    drawn = os.read(ours, 10_000).decode()
    os.close(ours)
    assert "it's [red]" in drawn
    assert "1 trials" in drawn
    assert "GFLOP/s" in summary
    code = [line[10:] for line in summary.splitlines()[-3:-1]]
    setup = (
        "import numpy, tuner; X, W, Y = (numpy.ones(s, 'f4') for s in [(8, 16), (16, 8), (8, 8)])"
    )
    program = "\n".join([setup, *code, "print(Y.min(), Y.max())"])
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "17.0 17.0\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["matmul m=0 n=1 k=1"], "line 1, column 8"),
        ([SMALL, "X: f32[2]; Y: f32[2]; Y[i] = Z[i]"], "'Z' is not a declared tensor"),
        (["~nobody-at-all/x.tune"], "no file"),
        ([SMALL, "--db", "x" * 300], "too long"),
        (["missing.tune"], "no file 'missing.tune'"),
        (["matmul", "m=1", "n=1", "k=1"], "in one argument"),
        ([sys.executable], "not UTF-8"),
        (["/dev/zero"], "64 KiB"),
        ([ROOT / ".ci"], "no .tune files"),
        (["matmul m=9999999 n=9999999 k=9"], "limit"),
        ([SMALL, "--seconds", "nan"], "above 0"),
        ([SMALL, "--trials", "0"], "from 1"),
        ([SMALL, "--trials", "many"], "not a valid integer"),
        ([SMALL, "--threads", "4000"], "cannot be timed"),
        ([SMALL, "--target", "cpu:avx"], "Did you mean 'cpu:avx2'?"),
        ([SMALL, "--sampler", "tep"], "no sampler"),
        ([SMALL, "--template", "tile"], "Did you mean 'tiled'?"),
        ([SMALL, "--db", "/"], "must be a file"),
    ],
)
def test_bad_input_exits_with_2_and_stores_nothing(arguments, words):
    done = run("tune", *arguments, "--json", status=2)
    assert words in done.stderr
    assert done.stdout == ""
    assert not Path(os.environ["TUNER_DB"]).exists()


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({"PATH": "", "CC": ""}, "No C compiler was found"),
        ({"CC": "nocc"}, "'nocc'"),
        ({"CC": "false"}, "cannot build"),
        ({"CC": "true"}, "made none"),
    ],
)
def test_a_missing_or_broken_compiler_is_explained(environment, words):
    error = run("tune", SMALL, status=2, **environment).stderr
    assert words in error
    assert "Install gcc" in error
    assert not Path(os.environ["TUNER_DB"]).exists()


@pytest.mark.parametrize("arguments", [["best"], ["best", SMALL], ["show", SMALL], ["trials", "7"]])
def test_nothing_found_exits_with_1(arguments):
    assert run(*arguments, "--json", status=1).stdout == ""


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
@pytest.mark.slow
def test_a_stopped_driver_loses_no_trial_and_leaves_nothing_behind(tmp_path, sent, status):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    arguments = [*COMMAND, "tune", SMALL, "--trials", "500"]
    with subprocess.Popen(
        arguments, env=os.environ | {"TMPDIR": str(temporary)}, stderr=subprocess.PIPE
    ) as driver:
        seen = wait_for(stored_trials)
        assert processes_using(temporary)
        driver.send_signal(sent)
        assert b"Traceback" not in driver.communicate()[1]
    assert driver.returncode == status
    wait_for(lambda: not processes_using(temporary))
    assert not [path for path in temporary.iterdir() if path.is_dir()]
    [job] = rows("jobs")
    assert job["state"] == "interrupted"
    assert job["trials"] >= seen
    assert rows("best", SMALL)[0]["spread"] is None


def test_an_interrupt_prints_the_results_so_far():
    workloads = SMALL, "matmul m=40 n=40 k=40"
    with started("tune", *workloads, "--total-seconds", 300, "--trials", 4, "--json") as driver:
        wait_for(lambda: stored_trials() >= 5)
        driver.send_signal(signal.SIGINT)
        printed = driver.communicate()[0]
    results = [json.loads(line) for line in printed.splitlines()]
    assert (driver.returncode, tuple(row["workload"] for row in results)) == (130, workloads)
    assert [row["latency_us"] for row in results] == [row["latency_us"] for row in rows("best")]


def test_an_interrupt_that_some_library_swallows_still_stops_the_job(tmp_path):
    plugin = tmp_path / "swallows.py"
    plugin.write_text(
        "import contextlib, signal\n"
        "with contextlib.suppress(KeyboardInterrupt):\n"
        "    signal.raise_signal(signal.SIGINT)\n"
    )
    run("tune", SMALL, "--trials", 9, "--plugin", plugin, status=130)
    assert [(job["state"], job["trials"]) for job in rows("jobs")] == [("interrupted", 1)]


@pytest.mark.slow
def test_eight_jobs_start_together_on_one_new_file():
    arguments = [*COMMAND, "tune", SMALL, "--trials", "2", "--json"]
    drivers = [subprocess.Popen(arguments, stdout=subprocess.PIPE) for _ in range(8)]
    results = [json.loads(driver.communicate()[0]) for driver in drivers]
    assert sorted(result["job"] for result in results) == list(range(1, 9))
    assert [(job["state"], job["trials"]) for job in rows("jobs")] == [("done", 2)] * 8


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], "numpy sqlalchemy rich"),
        (["best"], "numpy optuna alembic"),
        (["tune", SMALL, "--trials", "2"], "xgboost alembic ray psycopg"),
    ],
)
def test_a_command_imports_only_what_it_needs(arguments, unwanted):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert imported.isdisjoint(unwanted.split())

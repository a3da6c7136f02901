"""The queue, and jobs that meet trouble."""

import os
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

import tuner
from runners.workers.base import Call, WorkerLost
from runners.workers.fleet import LocalFleet
from search_space.errors import Outage
from tests.cluster import namespaces
from tests.commands import (
    assert_whole,
    finished,
    more_trials,
    processes_using,
    rows,
    run,
    started,
    trials_of,
    wait_for,
)
from tests.database.rows import execute
from tests.postgres import PASSWORD
from tests.tuner.options.test_plugins import PLUGIN
from tuner.tuning.job import Job
from tuner.tuning.run import run as run_job

SMALL, OTHER = "matmul m=24 n=40 k=16", "matmul m=6 n=10 k=12"


def states():
    return [job.state for job in tuner.jobs()]


def interrupted(workloads, after, **options):
    """Runs a job until it has stored so many trials."""

    def watch(_):
        if len(trials_of(1)) == after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(run_job(Job.plan(workloads, **options), None, watch))
    return trials_of(1)


def test_jobs_are_submitted_cancelled_served_and_resumed(db):
    assert [rows("submit", each, "--trials", 2)[0]["job"] for each in (SMALL, OTHER)] == [1, 2]
    run("cancel", 1)
    assert states() == ["cancelled", "queued"]
    assert [(row["job"], row["trials"]) for row in rows("serve", "--until-idle")] == [(2, 2)]
    assert [(result.job, result.trials) for result in tuner.resume(1) + tuner.resume(1)] == [
        (1, 2)
    ] * 2
    for job in (1, 2):
        assert_whole(job, 2)
    with pytest.raises(tuner.InputError, match="it is done"):
        tuner.cancel(1)
    with pytest.raises(tuner.NotFoundError, match="no job 3"):
        tuner.resume(3)


@pytest.mark.parametrize("shared", [None, 60])
@pytest.mark.slow
def test_a_job_of_several_workloads_resumes_where_it_was(shared):
    earlier = interrupted([SMALL, OTHER, "matmul m=9 n=9 k=9"], 5, trials=3, total_seconds=shared)
    assert [result.trials for result in tuner.resume(1)] == [3, 3, 3]
    assert_whole(1, 9, earlier)


def test_a_job_that_was_stopped_after_its_last_trial_only_holds_its_final():
    earlier = interrupted(SMALL, 3, trials=3)
    assert execute(None, "SELECT count(*) FROM winners") == [(0,)]
    tuner.resume(1)
    assert execute(None, "SELECT count(*) FROM winners") == [(1,)]
    assert_whole(1, 3, earlier)


def test_time_that_was_spent_is_not_given_again():
    interrupted(SMALL, 2, seconds=1000)
    execute(None, "UPDATE parts SET seconds = 1000")
    [result] = tuner.resume(1)
    assert (result.stopped, result.trials < 6) == ("the time was used up", True)


@pytest.mark.slow
def test_a_server_runs_only_the_plugins_that_it_was_started_with(tmp_path):
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    tuner.submit(OTHER, plugin=plugin, template="packed", intrinsic="dot", trials=1)
    tuner.submit(OTHER, trials=1)
    assert b"mine" not in Path(os.environ["TUNER_DB"]).read_bytes()
    assert "'dot', which no --plugin defines" in run("serve", "--until-idle").stderr
    (edited := tmp_path / "edited.py").write_text(PLUGIN.replace("k++", "++k"))
    assert tuner.serve(until_idle=True, plugin=edited) == []
    with pytest.raises(tuner.InputError, match="has changed since"):
        tuner.resume(1, plugin=edited)
    assert states() == ["queued", "done"]
    assert [result.intrinsic for result in tuner.serve(until_idle=True, plugin=plugin)] == ["dot"]


def test_a_job_that_fails_or_ends_its_servers_does_not_end_the_queue():
    def shy(workload, target, choices):
        raise tuner.ScheduleError("shy", "not this one")

    tuner.submit(OTHER, template=shy, trials=1)
    for _ in range(3):
        tuner.submit(OTHER, trials=1)
    execute(None, "UPDATE jobs SET state = 'running', holder = 'gone', lapses = 2 WHERE id = 2")
    execute(None, """UPDATE jobs SET options = json_set(options, '$.plugins', 7) WHERE id = 3""")
    assert [result.job for result in tuner.serve(until_idle=True, plugin=shy)] == [4]
    assert states() == ["failed", "failed", "queued", "done"]
    assert "not this one" in tuner.jobs()[0].reason
    assert "3 servers died" in tuner.jobs()[1].reason


def test_a_job_on_another_machine_is_resumed_once_its_lease_lapses():
    interrupted(SMALL, 1, trials=2)
    soon = time.time() + 1
    execute(None, f"UPDATE jobs SET state = 'running', driver = 'far:1:1', expires = {soon}")
    assert tuner.resume(1)[0].trials == 2
    assert time.time() > soon


@pytest.mark.slow
def test_two_servers_run_each_of_twenty_jobs_once(db):
    for size in range(1, 21):
        tuner.submit(f"matmul m={size} n=24 k=8", trials=2)
    with started("serve", "--until-idle") as one, started("serve", "--until-idle") as two:
        said = [finished(server).count(" started\n") for server in (one, two)]
    assert (sum(said), min(said) > 0) == (20, True)
    for job in range(1, 21):
        assert_whole(job, 2)


@pytest.mark.slow
def test_a_frozen_server_loses_its_job_and_can_write_no_more(postgres, monkeypatch, tmp_path):
    monkeypatch.setenv("TUNER_DB", postgres.new_database())
    tuner.submit(SMALL, trials=30)
    with started("serve", "--until-idle", "--lease", 1, TMPDIR=str(tmp_path)) as frozen:
        earlier = more_trials(3)
        assert "is running" in run("resume", 1, status=2).stderr
        frozen.send_signal(signal.SIGSTOP)
        wait_for(lambda: states() == ["interrupted"])
        assert "taken over" in run("serve", "--until-idle").stderr
        frozen.send_signal(signal.SIGCONT)
        assert "taken over by another driver" in finished(frozen)
    assert_whole(1, 30, earlier)


@pytest.mark.slow
def test_a_server_that_is_stopped_or_killed_hands_its_job_on(db):
    tuner.submit(SMALL, trials=40)
    for sent, status, state in [
        (signal.SIGTERM, 130, "queued"),
        (signal.SIGKILL, -9, "interrupted"),
    ]:
        with started("serve") as server:
            earlier = more_trials(3)
            server.send_signal(sent)
            finished(server, status)
        assert states() == [state]
    run("serve", "--until-idle")
    assert_whole(1, 40, earlier)


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["interrupt", "kill", "cancel"])
def test_a_stopped_job_resumes_to_its_exact_budget(db, tmp_path, stop):
    with started("tune", SMALL, "--trials", 30, TMPDIR=str(tmp_path)) as job:
        earlier = more_trials(3)
        if stop == "cancel":
            tuner.cancel(1)
            assert "was cancelled" in finished(job, 1)
        else:
            job.send_signal(signal.SIGKILL if stop == "kill" else signal.SIGINT)
            finished(job, -9 if stop == "kill" else 130)
    wait_for(lambda: not processes_using(tmp_path / "tensor-tuner-"))
    assert tuner.serve(until_idle=True) == []
    assert [row["trials"] for row in rows("resume", 1)] == [30]
    assert_whole(1, 30, earlier)


@pytest.mark.slow
def test_a_job_outlasts_restarts_of_postgresql_and_shows_no_password(
    postgres, monkeypatch, tmp_path
):
    monkeypatch.setenv("TUNER_DB", db := postgres.new_database())
    with started("tune", SMALL, "--trials", 40, "--db", db) as job:
        for pause in (0, 2):
            earlier = more_trials(3)
            postgres.stop()
            time.sleep(pause)
            postgres.start()
        said = finished(job)
    assert_whole(1, 40, earlier)
    assert "tuner:***@" in said
    for status, *command in [
        (0, "db", "export", "-"),
        (0, "jobs", "--json"),
        (1, "best", OTHER),
        (2, "jobs", db),
        (2, "best", db),
    ]:
        done = run(*command, status=status)
        said += done.stdout + done.stderr
    said += run("jobs", "--db", db.replace(PASSWORD, f"{PASSWORD}!"), status=2).stderr
    said += "".join(
        str(execute(db, f"SELECT * FROM {table}")) for table in ("jobs", "parts", "trials")
    )
    assert "password authentication failed" in said
    assert PASSWORD not in said


@pytest.mark.slow
def test_a_full_disk_stops_a_job_that_resumes_once_there_is_room(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    with namespaces(["--mount"], f"mount -t tmpfs -o size=600k disk {disk}") as (within, _):
        options = {"within": within, "TUNER_DB": str(disk / "t.db")}
        error = run("tune", SMALL, "--trials", 40, status=1, **options).stderr
        assert "disk is full" in error
        assert "tuner resume 1" in error
        earlier = rows("trials", 1, **options)
        assert 0 < len(earlier) < 40
        subprocess.run([*within, "mount", "-o", "remount,size=20m", disk], check=True)
        run("resume", 1, **options)
        assert rows("trials", 1, **options)[: len(earlier)] == earlier
        subprocess.run([*within, "cp", disk / "t.db", tmp_path], check=True)
    assert_whole(1, 40, db=tmp_path / "t.db")


@pytest.mark.slow
def test_results_move_between_databases_on_the_command_line(tmp_path):
    tuner.tune(SMALL, trials=2)
    file, other = tmp_path / "rows.jsonl", tmp_path / "other.db"
    file.write_text(run("db", "export", "-").stdout[:-20])
    done = run("db", "import", file, "--db", other, status=2)
    assert ("Added 1 trial" in done.stdout, "line 5: " in done.stderr) == (True, True)
    run("db", "export", file)
    assert [(row["added"], row["known"]) for row in rows("db", "import", file, "--db", other)] == [
        (1, 1)
    ]
    assert tuner.best(SMALL, db=other) == tuner.best(SMALL)
    assert "already" in run("db", "upgrade").stdout


class DyingFleet(LocalFleet):
    """Each worker is lost at one call, and another takes its place."""

    def __init__(self, fatal):
        super().__init__()
        self._fatal = fatal

    def _send(self, worker, method, *arguments):
        if method != self._fatal:
            return super()._send(worker, method, *arguments)
        worker.close()
        self.workers[:] = [replace(self.workers[0])]
        return Call(self, True, lost=WorkerLost())


@pytest.mark.parametrize("fatal", ["prepare", "open", "build", "race"])
@pytest.mark.slow
def test_a_job_that_ends_every_worker_fails(fatal, monkeypatch):
    monkeypatch.setattr("tuner.tuning.run.open_fleet", lambda *_: DyingFleet(fatal))
    with pytest.raises(tuner.TunerError, match="5 workers in turn were lost"):
        tuner.tune(OTHER, trials=1)


@pytest.mark.parametrize("where", ["tuner.api.serving.JobWorkers", "tuner.tuning.run.Search"])
@pytest.mark.parametrize("trouble", [Outage("no worker"), OSError(28, "full", "/home/me")])
def test_a_servers_own_trouble_leaves_its_job_for_later(where, trouble, monkeypatch):
    attempts = []

    def fail(*_):
        attempts.append(time.monotonic())
        raise trouble if len(attempts) < 3 else KeyboardInterrupt

    tuner.submit(OTHER, trials=1)
    monkeypatch.setattr(where, fail)
    monkeypatch.setattr("tuner.api.serving._POLL_SECONDS", 0.01)
    monkeypatch.setattr("tuner.api.serving._REST_SECONDS", 0.3)
    with pytest.raises(type(trouble)):
        tuner.serve(until_idle=True)
    with pytest.raises(KeyboardInterrupt):
        tuner.serve()
    assert attempts[2] - attempts[1] > 0.3
    assert [(job.state, job.reason) for job in tuner.jobs()] == [("queued", None)]


@pytest.mark.parametrize("query", ["password=SEC@RET", "port=abc&password=SECRET"])
def test_a_mistyped_url_is_refused_without_its_password(query):
    with pytest.raises(tuner.InputError, match="The database URL has") as refusal:
        tuner.jobs(db=f"postgresql://me@127.0.0.1/tuning?{query}")
    assert "RET" not in str(refusal.value)

"""Running the `tuner` command, and watching what it leaves."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from database import Store

COMMAND = [sys.executable, "-m", "tuner"]


def run(*arguments, status=0, within=(), **environment):
    """`within` is a command that runs it, as in some namespace."""
    done = subprocess.run(
        [*within, *COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def rows(*arguments, **options):
    return [json.loads(line) for line in run(*arguments, "--json", **options).stdout.splitlines()]


@contextmanager
def started(*arguments, within=(), **environment):
    """In the background. It is killed if the test leaves it running."""
    with subprocess.Popen(
        [*within, *COMMAND, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | environment,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finished(process, status=0):
    """What it printed, on both streams."""
    output = "".join(process.communicate(timeout=180))
    assert process.returncode == status, output
    assert "Traceback" not in output
    return output


def wait_for(condition):
    end = time.monotonic() + 45
    while not (result := condition()):
        assert time.monotonic() < end
        time.sleep(0.05)
    return result


def stored_trials(db=None):
    with Store(db) as store:
        return sum(job.trials for job in store.queue.jobs())


def more_trials(count=1):
    """Waits for that many beyond those that are stored now, and gives all of the first job's."""
    goal = stored_trials() + count
    wait_for(lambda: stored_trials() >= goal)
    return trials_of(1)


def trials_of(job, db=None):
    with Store(db) as store:
        return list(store.trials_of_job(job))


def assert_whole(job, budget, earlier=(), db=None):
    """The job is done, with just its budget of distinct trials, the `earlier` ones among them."""
    trials = trials_of(job, db)
    assert len({(record.task, record.trial.source) for record in trials}) == len(trials) == budget
    assert [record for record in trials if record.trial.outcome.reason] == []
    assert trials[: len(earlier)] == list(earlier)
    with Store(db) as store:
        assert [each.state for each in store.queue.jobs(job)] == ["done"]


def processes_using(word, file="cmdline"):
    """The ids of those that have it in their command line, or their `environ`."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            found += [int(entry.name)] * (str(word).encode() in (entry / file).read_bytes())
    return found

"""Database files that the user cannot write to, and files that others have left beside them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from database import Store
from tests.commands import rows, run, stored_trials
from tests.database.rows import SETTING, add, started
from tests.support import ROOT

IS_ROOT = os.geteuid() == 0
ORDINARY = ("setpriv", "--bounding-set=-all", "--inh-caps=-all") if IS_ROOT else ()
"""Runs a command that file modes apply to."""
NOBODY = 65534
COUNT = "from tests.commands import stored_trials; print(stored_trials())"
WRITE = """
from database import Store
from tests.database.rows import started
with Store(None, writable=True) as store:
    started(store, "second")
    print(sum(job.trials for job in store.queue.jobs()))
"""
FOLLOW = """
import sys
from database import Store
with Store(None) as store:
    for _ in sys.stdin:
        print(sum(job.trials for job in store.queue.jobs()), flush=True)
"""

needs_root = pytest.mark.skipif(not IS_ROOT, reason="only root can act as two users")


def python(code, within=ORDINARY):
    done = subprocess.run(
        [*within, sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True
    )
    return (done.stdout or done.stderr).splitlines()[-1]


def read_only_mount(folder):
    script = 'mount --bind "$0" "$0" && mount -o remount,ro,bind "$0" && exec "$@"'
    return "unshare", "--map-root-user", "--mount", "sh", "-c", script, str(folder)


@pytest.fixture
def file(tmp_path, monkeypatch):
    (folder := tmp_path / "a b?#%20").mkdir()
    monkeypatch.setenv("TUNER_DB", str(folder / "t.db"))
    yield folder / "t.db"
    folder.chmod(0o755)


def fill(file, left=()):
    """Stores two trials. With `left` files, as after a crash, they are in the log alone."""
    with Store(source := file.parents[1] / "source.db", writable=True) as store:
        add(store, *started(store), 1.0, 2.0)
        for suffix in ("", *left):
            shutil.copy(f"{source}{suffix}", f"{file}{suffix}")
    if not left:
        shutil.copy(source, file)


def listing(file):
    return {path.name: (path.stat().st_mode, path.read_bytes()) for path in file.parent.iterdir()}


@pytest.mark.parametrize("left", [(), ("-wal",), ("-wal", "-shm")], ids=str)
@pytest.mark.parametrize(
    "barrier", ["file", "folder", pytest.param("mount", marks=pytest.mark.slow)]
)
def test_a_query_without_write_access_sees_every_row_and_changes_nothing(file, barrier, left):
    fill(file, left)
    if barrier == "file":
        file.chmod(0o444)
    elif barrier == "folder":
        file.parent.chmod(0o555)
    before = listing(file)
    assert python(COUNT, read_only_mount(file.parent) if barrier == "mount" else ORDINARY) == "2"
    assert listing(file) == before


@pytest.mark.slow
@pytest.mark.parametrize("left", [(), ("-wal",), ("-wal", "-shm")], ids=str)
def test_the_commands_work_on_a_read_only_mount(file, tmp_path, left):
    fill(file, left)
    within, hardware = read_only_mount(file.parent), ("--hardware", SETTING.hardware.name)
    assert len(rows("best", *hardware, within=within)) == 1
    assert rows("db", "export", tmp_path / "rows.jsonl", within=within)[0]["trials"] == 2
    run("report", "-o", tmp_path / "report.html", within=within)
    refused = run("db", "import", tmp_path / "rows.jsonl", within=within, status=2)
    assert "read-only" in refused.stderr


def test_a_refused_write_leaves_nothing_to_block_the_next(file):
    fill(file)
    file.chmod(0o444)
    assert "it is read-only for this user" in python(WRITE)
    assert list(listing(file)) == ["t.db"]
    file.chmod(0o644)
    assert python(WRITE) == "2"


@pytest.mark.parametrize("owner", [None, pytest.param(NOBODY, marks=needs_root)])
@pytest.mark.parametrize("has_rows", [False, True])
def test_a_write_takes_over_read_only_files_and_keeps_their_rows(file, owner, has_rows):
    fill(file, ("-wal", "-shm") if has_rows else ())
    for path in (Path(f"{file}-wal"), Path(f"{file}-shm")):
        path.touch()
        path.chmod(0o444)
        if owner:
            os.chown(path, owner, owner)
    assert python(WRITE) == "2"
    assert list(listing(file)) == ["t.db"]
    assert stored_trials() == 2


@needs_root
def test_files_that_another_user_has_open_are_not_taken_over(file):
    fill(file)
    with Store(file, writable=True) as store:
        for suffix in ("-wal", "-shm"):
            os.chown(f"{file}{suffix}", NOBODY, NOBODY)
        impatient = f"import database.versions as v; v.BUSY_SECONDS = 0.1{WRITE}"
        assert "another user has it open" in python(impatient)
        add(store, *started(store, "third"), 3.0)
    assert stored_trials() == 3


@needs_root
def test_a_reader_without_write_access_follows_a_writer_that_comes_and_goes(file):
    fill(file)
    os.chown(file, NOBODY, NOBODY)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*ORDINARY, sys.executable, "-c", FOLLOW], cwd=ROOT, **pipes) as reader:

        def seen():
            print(file=reader.stdin, flush=True)
            return int(reader.stdout.readline())

        assert seen() == 2
        with Store(file, writable=True) as store:
            add(store, *started(store, "second"), 3.0)
        assert seen() == 3
        with Store(file, writable=True) as store:
            lease, task = started(store, "third")
            for count in (4, 5):
                add(store, lease, task, count)
                assert seen() == count
        assert seen() == 5

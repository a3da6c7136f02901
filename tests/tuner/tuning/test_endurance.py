import mmap
from pathlib import Path

import pytest

import tuner
from tests.support import SUITE
from tuner.tuning.job import Job
from tuner.tuning.run import run


@pytest.mark.slow
def test_every_workload_of_the_suite_tunes():
    results = tuner.tune(SUITE, trials=8)
    assert [(result.trials, result.failed) for result in results] == [(8, 0)] * len(SUITE)


@pytest.mark.slow
def test_memory_and_files_level_off_over_2000_trials(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    samples = {}

    def sample(progress):
        if progress.trials in (500, 2000):
            children = " ".join(p.read_text() for p in Path("/proc/self/task").glob("*/children"))
            folders = [Path("/proc", pid) for pid in ("self", *children.split())]
            samples[progress.trials] = (
                sum(int((f / "statm").read_text().split()[1]) for f in folders) * mmap.PAGESIZE
                >> 20,
                sum(len(list((f / "fd").iterdir())) for f in folders),
                len(list(tmp_path.rglob("*.so"))),
            )

    [result] = run(Job.plan("matmul m=48 n=96 k=64", trials=2000), None, sample)
    assert result.trials == 2000
    megabytes, descriptors, files = (
        b - a for a, b in zip(samples[500], samples[2000], strict=True)
    )
    assert megabytes < 60
    assert descriptors <= 3  # The thread that renews the lease may open a connection.
    assert files < 40

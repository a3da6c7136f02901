import os
from dataclasses import replace
from pathlib import Path

import pytest

from runners.cpu.harness import Harness
from runners.host.turns import machine_turn
from runners.measuring import harness as harness_module
from runners.measuring.harness import check_size
from runners.sources.c_source import loadable_source
from search_space.errors import InputError
from search_space.notation import parse
from search_space.records import Status
from search_space.schedule.schedule import Loop, Nest, Schedule
from tests.support import TARGET, workload

COPY = parse("X: f32[1000]; Y: f32[1000]; Y[i] = X[i]")
GOOD = loadable_source(COPY, Schedule((Nest((Loop((0,)),)),)), TARGET)
HOG = "for (;;) __builtin_memset(kept = __builtin_malloc(1 << 24), 1, 1 << 24);"


def candidate(body):
    """A kernel with this C in place of its own; `x` and `y` are its tensors."""
    call = "kernel_run(a[0], a[1], a[2], a[3], threads);"
    assert call in GOOD.code
    code = GOOD.code.replace(call, f"float *x = a[0], *y = a[1]; {body.replace('RUN', call)}")
    return replace(GOOD, code=f"void *volatile kept;\n{code}")


def test_each_failure_has_its_kind_and_reason_and_harms_no_other(monkeypatch):
    monkeypatch.setattr(harness_module, "_BASE_MEMORY", 300 << 20)
    cases = [
        (
            "for (int i = 0; i < 500; i++) y[i] = x[i];",
            Status.WRONG,
            "500 of 1000 elements are wrong",
        ),
        ("RUN x[3] += 1;", Status.WRONG, "the input 'X' was changed"),
        ("RUN y[-1] = 0;", Status.WRONG, "outside the tensors"),
        ("RUN y[0] += 0 * *(volatile float *)&x[1000];", Status.CRASHED, "SIGSEGV"),
        ("__builtin_exit(3);", Status.CRASHED, "status 3"),
        ("for (;;) kept = 0;", Status.TIMED_OUT, "still running"),
        (HOG, Status.OUT_OF_MEMORY, "MiB"),
        ("oops();", Status.BUILD_FAILED, "oops"),
    ]
    with Harness(COPY) as harness:
        good = harness.build(GOOD)
        for body, status, words in cases:
            assert harness.measure(good).seconds > 0
            outcome = harness.measure(harness.build(candidate(body)))
            assert (outcome.status, outcome.seconds) == (status, None)
            assert words in outcome.reason
        assert harness.full_check(good).status is Status.OK


def test_a_sandbox_that_is_killed_from_outside_is_not_the_kernels_fault():
    with Harness(COPY) as harness:
        build = harness.build(GOOD)
        for _ in range(2):
            harness._bench._process.kill()
            assert harness.measure(build).status is Status.OK


def test_a_winner_may_not_read_before_its_tensors():
    with Harness(COPY) as harness:
        build = harness.build(candidate("RUN kept = (void *)(long)*(volatile float *)&x[-1];"))
        assert harness.full_check(build).status is Status.CRASHED


def test_a_crash_in_a_race_is_blamed_on_the_right_kernel():
    with Harness(COPY) as harness:
        builds = [harness.build(GOOD), harness.build(candidate("__builtin_trap();"))]
        assert [build.error.result() for build in builds] == [None, None]
        good, bad = harness.race(builds, 0.02)
    assert (good.status, bad.status) == (Status.OK, Status.CRASHED)
    assert good.spread >= 0


def test_a_worker_leaves_no_process_and_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    with Harness(COPY) as harness:
        harness.measure(harness.build(GOOD))
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]
    assert len(list(Path("/proc/self/fd").iterdir())) == descriptors
    with pytest.raises(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)


def test_jobs_take_turns_and_a_wait_is_bounded_and_shown(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    waits, umask = [], os.umask(0o077)
    with machine_turn() as first, machine_turn(0.05, lambda: waits.append(1)) as second:
        assert (first, second) == (True, False)
    os.umask(umask)
    assert waits
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o444}
    with machine_turn(0) as later:
        assert later


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("matmul m=10000000 n=10000000 k=8", "of its memory"),
        ("X: f32[2000]; Y: f32; Y = sum(X[a] * X[b] * X[c] * X[d])", r"2\^40"),
    ],
)
def test_a_workload_past_a_limit_is_refused(text, limit):
    with pytest.raises(InputError, match=limit):
        check_size(workload(text))

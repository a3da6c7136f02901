"""Machines whose driver, packages or GPU are not as they should be, on the stand-in driver."""

import subprocess
import sys

import pytest

import tuner
from runners.cuda.faults import attributed
from search_space.errors import Outage
from search_space.records import Outcome, Status
from tests.commands import rows, run
from tests.runners.cuda.test_on_a_gpu import play

TUNE = "tune", "matmul m=8 n=8 k=16", "--target", "cuda", "--trials", 2


@pytest.fixture
def machine(stand_in, monkeypatch):
    for name, value in stand_in.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("reason", "status"),
    [
        ("CUDAError: CUDA_ERROR_MISALIGNED_ADDRESS: at a load", Status.CRASHED),
        ("TunerError: The GPU reported CUDA_ERROR_ILLEGAL_ADDRESS.", Status.CRASHED),
        ("TunerError: The GPU reported CUDA_ERROR_OUT_OF_MEMORY.", Status.OUT_OF_MEMORY),
        ("CUDAError: CUDA_ERROR_LAUNCH_TIMEOUT: a display's watchdog", Status.TIMED_OUT),
    ],
)
def test_an_error_that_a_kernel_can_cause_is_its_outcome(reason, status):
    assert attributed(Outcome(Status.CRASHED, reason=reason)) == Outcome(status, reason=reason)


@pytest.mark.parametrize(
    "reason",
    [
        "CUDAError: CUDA_ERROR_NO_BINARY_FOR_GPU: at a load",
        "CUDAError: CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: after an update",
        "TunerError: The GPU reported CUDA_ERROR_UNKNOWN.",
        "RuntimeError: a function is not in the driver",
    ],
)
def test_any_other_error_is_an_outage(reason):
    with pytest.raises(Outage, match=reason.partition(": ")[2]):
        attributed(Outcome(Status.CRASHED, reason=reason))


@pytest.mark.slow
def test_an_old_driver_is_refused_before_anything_is_stored(machine):
    said = run(*TUNE, status=2, STAND_IN_VERSION="12040").stderr
    assert "driver is for CUDA 12.4" in said
    assert "CUDA 13 or later" in said
    assert tuner.jobs() == []


@pytest.mark.slow
def test_a_failing_gpu_stops_the_job_and_is_held_against_no_schedule(machine):
    assert "ECC_UNCORRECTABLE" in run(*TUNE, status=1, STAND_IN_ERROR="214").stderr
    [job] = rows("jobs")
    assert job["trials"] == 0
    [tuned] = rows(*TUNE, STAND_IN_VERSION="13000")
    assert (tuned["trials"], tuned["failed"]) == (2, 0)


@pytest.mark.slow
def test_only_a_kernels_own_faults_last(machine):
    play("only_a_kernels_own_faults_last")


@pytest.mark.slow
def test_an_exclusive_gpu_serves_one_process_at_a_time(machine, monkeypatch, tmp_path):
    monkeypatch.setenv("STAND_IN_EXCLUSIVE", str(tmp_path))
    play("an_exclusive_gpu_serves_one_process_at_a_time")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("sys.modules['cuda'] = None", "needs the 'cuda' extra"),
        ("sys.modules['cuda.core'] = None", "needs the 'cuda' extra"),
        ("import cuda.bindings as b; b.__version__ = '11.8.0'", "cuda-bindings is 11.8.0"),
    ],
)
def test_the_extra_is_advised_only_where_it_is_missing(machine, damage, words):
    code = f"import sys; {damage}; from runners.cuda.hardware import cards; cards()"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "InputError" in said
    assert words in said


@pytest.mark.slow
def test_the_stand_in_catches_memory_that_is_freed_on_a_destroyed_stream(machine):
    with pytest.raises(AssertionError, match="A destroyed stream was used"):
        play("a_buffer_is_freed_on_a_destroyed_stream")

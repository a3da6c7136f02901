"""A job's record, which names its process so that others can tell when that has died."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from database import JobRecord, JobState, Store
from search_space.workload import Workload


def _machine() -> str:
    """This boot of this machine, as this process sees it. It gives away no host name."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return hashlib.sha256(f"{boot}{Path('/proc/self/ns/pid').readlink()}".encode()).hexdigest()[:12]


def driver_name(pid: int | None = None) -> str | None:
    """Names a live process of this machine. Its start time tells it from a later one of that id."""
    pid = pid or os.getpid()
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state == "Z" else f"{_machine()}:{pid}:{fields[18]}"


@contextmanager
def running_job(
    store: Store, workloads: list[Workload], options: Mapping[str, object]
) -> Iterator[int]:
    """Records a job's start, gives its number, and records how it ended."""
    job = store.start_job([workload.name for workload in workloads], options, driver_name() or "")
    state = JobState.FAILED
    try:
        yield job
        state = JobState.DONE
    except (KeyboardInterrupt, GeneratorExit):
        state = JobState.INTERRUPTED
        raise
    finally:
        store.end_job(job, state)


def current_state(job: JobRecord) -> JobState:
    """A job whose driver was killed could not record that itself."""
    machine, pid, _ = job.driver.split(":")
    if (
        job.state is JobState.RUNNING
        and machine == _machine()
        and driver_name(int(pid)) != job.driver
    ):
        return JobState.INTERRUPTED
    return job.state

"""A driver's hold on its job, and how others tell that a driver has died."""

import hashlib
import os
import secrets
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from database import JobEnded, JobRecord, JobState, Lease, Part, Store, Task, TrialRecord
from database.engine.interrupts import DeferredInterrupts
from search_space.errors import Outage, TunerError
from search_space.records import Trial

LEASE_SECONDS = 30.0
_RENEWALS = 4
"""How often a lease is renewed in its length."""


def this_machine() -> str:
    """This boot of this machine, as this process sees it. It gives away no host name."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return hashlib.sha256(f"{boot}{Path('/proc/self/ns/pid').readlink()}".encode()).hexdigest()[:12]


def driver_name(pid: int | None = None) -> str:
    """Names a live process of this machine. Its start time tells it from a later one of that id."""
    pid = pid or os.getpid()
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return ""
    return "" if state == "Z" else f"{this_machine()}:{pid}:{fields[18]}"


def has_died_here(job: JobRecord) -> bool:
    machine, _, rest = job.driver.partition(":")
    return machine == this_machine() and driver_name(int(rest.partition(":")[0])) != job.driver


def current_state(job: JobRecord) -> JobState:
    """The job's true state: one whose driver was killed could not record that itself."""
    is_orphan = job.state is JobState.RUNNING and (job.lease_left < 0 or has_died_here(job))
    return JobState.INTERRUPTED if is_orphan else job.state


def new_token() -> str:
    return secrets.token_hex(16)


@dataclass(frozen=True)
class HeldJob:
    """A job that this driver leases. Writes raise `JobEnded` once it is cancelled or taken."""

    store: Store
    lease: Lease

    @staticmethod
    def start(store: Store, parts: Sequence[Part], options: Mapping[str, object]) -> "HeldJob":
        token = new_token()
        number = store.queue.add(token, parts, options, (driver_name(), LEASE_SECONDS))
        return HeldJob(store, Lease(number, token, LEASE_SECONDS))

    @staticmethod
    def claim(
        store: Store, job: JobRecord, options: Mapping[str, object], seconds: float = LEASE_SECONDS
    ) -> "HeldJob | None":
        lease = Lease(job.id, new_token(), seconds)
        is_dead = has_died_here(job)
        won = store.queue.claim(job, lease, driver_name(), options, holder_is_dead=is_dead)
        return HeldJob(store, lease) if won else None

    @property
    def number(self) -> int:
        return self.lease.job

    def add_trial(self, part: Part, task: Task, trial: Trial) -> TrialRecord:
        record, state = self.store.add_trial(self.lease, part, task, trial)
        self._raise_if_cancelled(state)
        return record

    def save(self, part: Part) -> None:
        self._raise_if_cancelled(self.store.queue.save_part(self.lease, part))

    @contextmanager
    def running(self, if_interrupted: JobState = JobState.INTERRUPTED) -> Iterator[None]:
        """Keeps the lease, and records how the job ended."""
        over = threading.Event()
        try:
            with DeferredInterrupts():
                threading.Thread(target=self._renew, args=[over], daemon=True).start()
            yield
        except (KeyboardInterrupt, SystemExit, GeneratorExit):
            self.store.queue.abandon(self.lease, if_interrupted)
            raise
        except BaseException as error:
            stopped = isinstance(error, Outage | OSError)
            reason = None if stopped or isinstance(error, JobEnded) else str(error)
            # What stopped the job may stop this write too. Then the lease just lapses.
            with suppress(TunerError):
                state = if_interrupted if stopped else JobState.FAILED
                self.store.queue.release(self.lease, state, reason)
            if isinstance(error, Outage) and if_interrupted is not JobState.QUEUED:
                advice = f"The trials so far are kept. Go on with: tuner resume {self.number}"
                raise Outage(f"{error}\n{advice}") from None
            raise
        else:
            self.store.queue.release(self.lease, JobState.DONE, None)
        finally:
            over.set()

    def _renew(self, over: threading.Event) -> None:
        while not over.wait(self.lease.seconds / _RENEWALS):
            try:
                self.store.queue.renew(self.lease)
            except JobEnded:
                return
            except TunerError:
                continue

    def _raise_if_cancelled(self, state: JobState) -> None:
        if state is JobState.CANCELLED:
            raise JobEnded(f"Job {self.number} was cancelled. Its trials are kept.")

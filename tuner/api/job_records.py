"""Looking jobs up, and cancelling them."""

from dataclasses import replace

from database import JobRecord, Location, Store
from search_space.errors import InputError, NotFoundError
from tuner.options.settings import whole_number
from tuner.tuning.leases import current_state


def jobs(*, db: Location = None) -> list[JobRecord]:
    """Every job, oldest first. One whose driver has died is `interrupted`."""
    with Store(db) as store:
        return [replace(job, state=current_state(job)) for job in store.queue.jobs()]


def find_job(store: Store, job: int) -> JobRecord:
    for found in store.queue.jobs(only=whole_number("JOB", job, 0, 2**31 - 1)):
        return found
    raise NotFoundError(f"There is no job {job} in {store.name}. List them with: tuner jobs")


def cancel(job: int, *, db: Location = None) -> None:
    """Takes a job off the queue, or stops it after its next trial. It can be resumed."""
    with Store(db) as store:
        find_job(store, job)
    with Store(db, writable=True) as store:
        if not store.queue.cancel(job):
            raise InputError(f"Job {job} has ended already: it is {find_job(store, job).state}.")

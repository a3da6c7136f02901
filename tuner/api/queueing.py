"""Jobs that wait in the database: submitting them, and going on with one in the foreground."""

import time

from database import JobRecord, JobState, Location, Store
from runners.workers.fleet import open_fleet
from search_space.errors import InputError
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.templates.choices import Template
from tuner.api.job_records import find_job
from tuner.options.extensions import Extensions, Plugins
from tuner.options.settings import choose_setting, find_hardware, require_runnable
from tuner.results import TuneResult
from tuner.tuning.job import Job
from tuner.tuning.leases import HeldJob, current_state, new_token, this_machine
from tuner.tuning.run import Report, Results, Run, Say
from tuner.tuning.workers import JobWorkers
from tuner.workloads import Arguments, Sizes

_POLL_SECONDS = 0.25


def submit(
    workload: Arguments,
    *,
    seconds: float | None = None,
    trials: int | None = None,
    total_seconds: float | None = None,
    seed: int | None = None,
    sampler: str = "model",
    template: str | Template | None = None,
    intrinsic: str | Intrinsic | None = None,
    plugin: Plugins = None,
    target: str = "cpu",
    threads: int | None = None,
    hardware: str | None = None,
    dim: Sizes = None,
    db: Location = None,
) -> int:
    """Queues a job for `serve`, and gives its number. The options are those of `tune`."""
    job = Job.plan(
        workload,
        seconds=seconds,
        trials=trials,
        total_seconds=total_seconds,
        seed=seed,
        sampler=sampler,
        template=template,
        intrinsic=intrinsic,
        plugin=plugin,
        target=target,
        threads=threads,
        hardware=hardware,
        dim=dim,
    )
    with Store(db) as store:
        stand_in = job.backend.stand_in(job.target)
        machine = job.simulated or find_hardware(job.hardware, store, stand_in)
    setting = choose_setting(machine, job.target, job.threads or 1)
    if job.hardware:
        require_runnable(setting, machine)
    job.target_in(setting)
    with Store(db, writable=True) as store:
        return store.queue.add(new_token(), job.parts, job.options)


def resume(
    job: int, *, plugin: Plugins = None, ray: str | None = None, db: Location = None
) -> list[TuneResult]:
    """Runs what is left of a job's budget. It needs the plugins that the job was started with."""
    return list(resumed(job, plugin, ray, db))


def resumed(
    number: int,
    plugin: Plugins,
    ray: str | None,
    db: Location,
    report: Report = lambda _: None,
    say: Say = lambda _: None,
) -> Results:
    """`resume`, yielding each result as it comes."""
    extensions = Extensions.gather(plugin)
    with Store(db) as store:
        record = _once_free(store, find_job(store, number), say)
        try:
            job = Job.stored(store.queue.parts(number), record.options, extensions)
        except InputError as error:
            raise InputError(f"Job {number} cannot be resumed. {error}") from None
    with (
        open_fleet(ray, job.needs_gpu) as fleet,
        JobWorkers(fleet, job, say) as workers,
        Store(db, writable=True) as store,
    ):
        if not (held := HeldJob.claim(store, record, job.pinned(workers.setting).options)):
            raise InputError(f"Another driver has just taken job {number}.")
        with held.running():
            yield from Run(job, held, workers, report).results()


def _once_free(store: Store, job: JobRecord, say: Say) -> JobRecord:
    """The job, once no driver has it. Only its lease shows whether a remote one is alive."""
    if current_state(job) is JobState.RUNNING and not job.driver.startswith(this_machine()):
        say(f"waiting up to {job.lease_left:.0f} s to see whether job {job.id}'s driver has died")
        while current_state(job) is JobState.RUNNING:
            time.sleep(_POLL_SECONDS)
            before, job = job, find_job(store, job.id)
            if job.lease_left > before.lease_left - _POLL_SECONDS / 2:
                break
    if current_state(job) is JobState.RUNNING:
        raise InputError(f"Job {job.id} is running. To stop it: tuner cancel {job.id}")
    return job

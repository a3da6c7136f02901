"""Schedules that users write: starting a draft, checking it, and timing it."""

import os
from dataclasses import replace

from msgspec.structs import replace as replace_field

from cost_model.analytic.kinds import feature_set, features
from database import Best, Location, Store
from runners.backends import backend_of
from runners.cpu.verification import verify_intrinsics
from runners.measuring.harness import check_size
from runners.runtime.kernel import Kernel
from runners.sources.c_source import own_intrinsics
from runners.toolchain.linking import pinned
from runners.workers.base import WorkerHandle
from runners.workers.fleet import LocalFleet
from runners.workers.worker import Worker
from search_space.drafts.draft import Draft
from search_space.errors import InputError, NotFoundError
from search_space.records import Setting, Trial
from search_space.schedule.schedule import Schedule
from search_space.target import validate
from tuner.api import drafts
from tuner.options import settings
from tuner.options.extensions import Extensions, Plugins
from tuner.results import Result, result_of
from tuner.tuning.finals import Finals
from tuner.tuning.job import Job
from tuner.tuning.leases import HeldJob
from tuner.tuning.workers import JobWorkers
from tuner.workloads import Argument, read_schedule, read_workload

_RACE_SECONDS = 0.2


def draft(
    workload: Argument,
    schedule: Schedule | str | os.PathLike[str] | None = None,
    *,
    target: str = "cpu",
    threads: int | None = None,
    plugin: Plugins = None,
) -> drafts.Draft:
    """The workload as plain loops, or under `schedule`: a value or a JSON file."""
    parsed = read_workload(workload)
    setting = settings.choose_setting(settings.local_hardware(target), target, threads)
    machine = settings.target_of(setting)
    if schedule is not None and not isinstance(schedule, Schedule):
        schedule = read_schedule(schedule)
    result = pinned_draft(Draft(parsed, Extensions.gather(plugin).apply(machine)), schedule)
    result.format()
    return result


def build(finished: Draft) -> Kernel:
    """The draft as a kernel that has passed the full check. Nothing is timed or stored."""
    finished, setting = _ready(finished)
    settings.require_runnable(setting)
    schedule, target = finished.schedule, finished.target
    verify_intrinsics(target, Schedule.read_variant(schedule.variant))
    return backend_of(target).checked_kernel(finished.workload, schedule, target)


def build_if_runnable(finished: Draft) -> bool:
    """Whether this machine can run the draft. If it can, the draft must pass the full check."""
    setting = settings.setting_of(finished.target)
    try:
        settings.require_runnable(setting)
    except InputError:
        return False
    build(finished)
    return True


def measure(finished: Draft, *, db: Location = None) -> Result:
    """Checks and times the draft, as a job of one trial, which may become the stored best.

    Raises `NotFoundError` if it does not work.
    """
    finished, setting = _ready(finished)
    workload, schedule = finished.workload, finished.schedule
    vector = features(validate(workload, schedule, finished.target))
    version = feature_set(setting.hardware).version
    digest = backend_of(finished.target).source(workload, schedule, finished.target).digest
    own = own_intrinsics(schedule, finished.target)

    def just_this(*_: object) -> Schedule:
        return schedule

    target = setting.hardware if backend_of(finished.target).is_simulated else setting.target
    job = Job.plan(workload, target=target, threads=setting.threads, template=just_this, plugin=own)
    with LocalFleet(job.needs_gpu) as fleet, JobWorkers(fleet, job) as workers:
        workers.open(workload, False, ())
        with Store(db, writable=True) as store:
            options = {"target": setting.target, "threads": setting.threads, "template": "by hand"}
            held, task = HeldJob.start(store, job.parts, options), store.add_task(workload, setting)

            def check_and_race(worker: WorkerHandle) -> Best:
                if not (outcome := worker.call(Worker.full_check, schedule).result()).reason:
                    outcome = worker.call(Worker.race, [schedule], _RACE_SECONDS).result()[schedule]
                trial = Trial(schedule, outcome, {}, vector, version, workers.toolchain, digest)
                record = held.add_trial(job.parts[0], task, trial)
                if not outcome.seconds:
                    raise NotFoundError(f"The schedule is {outcome.status}: {outcome.reason}")
                finals = Finals(store, held.lease, task, workers.target, [record])
                finals.hold(worker, _RACE_SECONDS)
                return Best(record, outcome.seconds, outcome.spread, outcome.disturbed)

            with held.running():
                return result_of(workload, setting, workers.on_one_worker(check_and_race))


def _ready(finished: Draft) -> tuple[Draft, Setting]:
    if not isinstance(finished, Draft):
        raise InputError("Give a draft, as in tuner.draft(WORKLOAD, schedule=FILE).")
    check_size(finished.workload)
    return pinned_draft(finished), settings.setting_of(finished.target)


def pinned_draft(start: Draft, schedule: Schedule | None = None) -> drafts.Draft:
    """The draft with each binding tied to its intrinsic as that is now, with the files it uses."""
    intrinsics = {name: pinned(intrinsic) for name, intrinsic in start.target.intrinsics.items()}
    schedule, nests = schedule or start.schedule, []
    for nest in schedule.nests:
        if (binding := nest.intrinsic) and binding.name in intrinsics:
            binding = replace_field(binding, digest=intrinsics[binding.name].digest)
        nests.append(replace_field(nest, intrinsic=binding))
    target = replace(start.target, intrinsics=intrinsics)
    return drafts.Draft(start.workload, target, Schedule(tuple(nests), schedule.rewrites))

"""Which of a fleet's kinds of hardware a job runs on, and with how many threads."""

from collections import defaultdict

from runners.backends import backend_of
from runners.host.hardware import detect
from runners.workers.base import Fleet, WorkerHandle
from runners.workers.worker import Machine
from search_space.errors import InputError
from search_space.records import Hardware, Setting
from tuner.options.settings import choose_setting, require_runnable
from tuner.tuning.job import Job


def serves(machine: Machine, setting: Setting) -> bool:
    """Whether a worker can time kernels in this setting."""
    if backend_of(setting.hardware).is_simulated:
        return backend_of(machine.hardware).times_on_host
    return (
        not machine.cannot_build
        and machine.hardware == setting.hardware
        and machine.cores >= setting.threads
    )


def all_problems(fleet: Fleet) -> list[str]:
    """Why some nodes cannot build kernels."""
    unable = (worker for worker in fleet.workers if worker.machine.cannot_build)
    return [
        *fleet.problems,
        *(f"{worker.name}: {worker.machine.cannot_build}" for worker in unable),
    ]


def place(fleet: Fleet, job: Job) -> tuple[Setting, list[WorkerHandle]]:
    """The setting, and the workers that serve it. Among several kinds, this machine's is first."""
    target, threads, hardware = job.target, job.threads, job.hardware
    if job.simulated and fleet.workers:
        setting = choose_setting(job.simulated, target, threads)
        return setting, [worker for worker in fleet.workers if serves(worker.machine, setting)]
    kinds: dict[Hardware, list[WorkerHandle]] = defaultdict(list)
    for worker in (
        worker for worker in fleet.workers if backend_of(worker.machine.hardware) is job.backend
    ):
        if not worker.machine.cannot_build:
            kinds[worker.machine.hardware].append(worker)
        elif not fleet.is_remote:
            raise InputError(worker.machine.cannot_build)
    problems = "".join(f"\n  {each}" for each in all_problems(fleet)) if fleet.is_remote else ""
    if not kinds:
        if not fleet.is_remote:
            raise InputError(f"{fleet.problems[0]} Tune where there is one, by --ray or the queue.")
        lacking = "GPU" if job.needs_gpu else "node with a CPU"
        raise InputError(f"{fleet.name} has no {lacking} that can run a worker.{problems}")
    if hardware not in (None, *(names := [kind.name for kind in kinds])):
        hint = f"It has {', '.join(names)}."
        if not fleet.is_remote:
            hint += " Reach other machines with --ray, or by the queue."
        raise InputError(f"{fleet.name} has no hardware '{hardware}'. {hint}{problems}")
    able, refusals = {}, []
    for kind in (kind for kind in kinds if hardware in (None, kind.name)):
        cores = [worker.machine.cores for worker in kinds[kind]]
        default_threads = min(cores) if job.backend.times_on_host else 1
        setting = choose_setting(kind, target, threads or default_threads)
        try:
            require_runnable(setting, kind)
            if setting.threads > max(cores):
                found = f"{setting.threads} threads cannot be timed on the {max(cores)} core(s)"
                raise InputError(f"{found} in reach, within any limit that is set on OpenMP.")
            able[kind] = setting
        except InputError as error:
            refusals.append(f"\n  {kind.name}: {error}" if fleet.is_remote else str(error))
    if not able:
        lead = f"{fleet.name} cannot serve the job." if fleet.is_remote else ""
        raise InputError(f"{lead}{''.join(refusals)}{problems}")
    if len(able) > 1 and detect() not in able:
        listed = ", ".join(kind.name for kind in able)
        raise InputError(f"{fleet.name} has several kinds: {listed}. Choose one with --hardware.")
    setting = able.get(detect()) or next(iter(able.values()))
    return setting, [worker for worker in fleet.workers if serves(worker.machine, setting)]

"""What the commands that only read print: results, schedules, intrinsics, jobs and trials."""

import json
import sys
from dataclasses import asdict
from typing import Any

from database import Store
from search_space.errors import NotFoundError
from tuner.api.job_records import find_job
from tuner.api.job_records import jobs as all_jobs
from tuner.api.queries import Query, best, describe
from tuner.cli.summaries import headline, origin, print_layer_times
from tuner.cli.terminal import print_json, print_table, quiet_users
from tuner.figures import cost, measured, rate
from tuner.results import Result
from tuner.workloads import read_workload

_SHOWN_MAPPINGS = 12


def print_best(workload: str | None, options: dict[str, Any], as_json: bool) -> None:
    with quiet_users():
        found = best(workload, **options)
    results: list[Result] = found if isinstance(found, list) else [found]
    if not results:
        raise NotFoundError("Nothing is stored for this hardware and these options yet.")
    if as_json:
        for result in results:
            print_json(result.to_dict())
    elif isinstance(found, Result):
        print(f"{headline(found)}\n  {origin(found)}")
    elif results[0].layers:
        print_layer_times(results)
    else:
        rows = []
        for r in results:
            target, job = describe(r) if r.cycles else r.target, r.job or "predicted"
            rows.append((r.workload, target, r.threads, cost(r), rate(r.gflops), job, r.intrinsic))
        print_table(("workload", "target", "threads", "time", "GFLOP/s", "job", "intrinsic"), rows)


def print_schedule(argument: str, view: str, options: dict[str, Any], as_json: bool) -> None:
    from runners.backends import backend_of
    from search_space.lowering.text import format_loops
    from search_space.target import lower

    workload = read_workload(argument)
    with quiet_users():
        [found] = Query(**options).answers([workload])
    setting, target, schedule = found.setting, found.target, found.result.schedule
    if found.result.predicted:
        print(f"tuner: {origin(found.result)}", file=sys.stderr)
    if view == "schedule":
        print(json.dumps(schedule.to_dict()) if as_json else schedule.to_text())
        return
    if view == "source":
        text = backend_of(target).readable(workload, schedule, target)
    else:
        text = format_loops(lower(workload, schedule, target, expand=False), tiles=view == "tiles")
    if as_json:
        print_json({"workload": workload.name, "target": setting.target, view: text})
    else:
        print(text, end="")


def print_intrinsics(workload: str | None, options: dict[str, Any], as_json: bool) -> None:
    from tuner.api.fitting import intrinsics

    with quiet_users():
        fittings = intrinsics(workload, **options)
    for fitting in sorted(fittings, key=lambda fitting: not fitting.fits):
        if as_json:
            print_json(asdict(fitting))
        elif fitting.fits is None:
            print(f"{fitting.intrinsic}\n  {fitting.pattern}")
        elif fitting.reason:
            print(fitting.reason)
        else:
            print(f"'{fitting.intrinsic}' fits the statement for '{fitting.statement}':")
            for mapping in fitting.mappings[:_SHOWN_MAPPINGS]:
                tensors = " ".join(f"{formal}={name}" for formal, name in mapping.operands.items())
                axes = " ".join(f"{role}={','.join(names)}" for role, names in mapping.axes.items())
                print(f"  {'; '.join([tensors, axes, *mapping.adds])}")
            if (more := len(fitting.mappings) - _SHOWN_MAPPINGS) > 0:
                print(f"  and in {more} more ways, which --json lists")
    if "intrinsic" in options and workload and not any(fitting.fits for fitting in fittings):
        raise NotFoundError(f"'{options['intrinsic']}' fits no statement.")


def print_model(options: dict[str, Any], as_json: bool) -> None:
    from tuner.api.model_report import model

    report = model(**options)
    if as_json:
        print_json(asdict(report))
        return
    learnt = f"{report.trials} of {report.stored_trials} trials, of {report.workloads} workload(s)"
    print(f"The model of {report.hardware} has learnt from {learnt}.")
    if not report.trials:
        print("A workload teaches it only once one of its trials has passed.")
    if report.correlation is None:
        print("Its rank correlation on unseen workloads needs two with a dozen trials each.")
    else:
        alone = f"the analytic estimate alone has {report.analytic_correlation:.2f}"
        print(f"Rank correlation on unseen workloads: {report.correlation:.2f}; {alone}.")
    if report.features:
        print()
        shares = ((name, f"{share:.0%}") for name, share in report.features.items())
        print_table(("feature", "share of gain"), shares)


def print_jobs(db: str | None, as_json: bool) -> None:
    table = []
    for job in all_jobs(db=db):
        counts = {"job": job.id, "state": job.state, "trials": job.trials, "failed": job.failed}
        if as_json:
            times = {"started": job.started, "ended": job.ended}
            row = counts | {"workloads": job.workloads, "reason": job.reason}
            row |= {name: time and time.isoformat() for name, time in times.items()}
            print_json(row | job.options | row)
        else:
            names = ", ".join(job.workloads) + (f"  ({job.reason})" if job.reason else "")
            table.append((*counts.values(), f"{job.started.astimezone():%Y-%m-%d %H:%M:%S}", names))
    if not as_json:
        print_table(("job", "state", "trials", "failed", "started", "workloads"), table)


def print_trials(job: int, db: str | None, as_json: bool) -> None:
    with Store(db) as store:
        find_job(store, job)
        names = {task.id: task.name for task in store.tasks()}
        table = []
        for record in store.trials_of_job(job):
            schedule, outcome = record.trial.schedule, record.trial.outcome
            row = {"trial": record.id, "workload": names.get(record.task), "status": outcome.status}
            cause = {"intrinsic": schedule.intrinsic, "reason": outcome.reason}
            cycles = outcome.details and outcome.details.get("cycles")
            if as_json:
                time: dict[str, object] = {"latency_us": outcome.seconds and outcome.seconds * 1e6}
                time |= {"disturbed": outcome.disturbed}
                time |= {"cycles": cycles} if cycles else {}
                made = {"job": job, "created": record.created.isoformat()}
                choices = {"params": record.trial.params, "schedule": schedule.to_dict()}
                print_json(row | time | cause | made | choices)
            else:
                timed = outcome.seconds and measured(outcome.seconds, outcome.disturbed)
                shown = f"{cycles:,} cycles" if cycles else timed
                table.append((*row.values(), shown, *cause.values()))
    if not as_json:
        print_table(("trial", "workload", "status", "time", "intrinsic", "reason"), table)

"""The commands of the queue and of the database."""

from dataclasses import asdict
from typing import Any

from search_space.errors import InputError
from tuner.cli.output import print_json, quiet_users


def submit_job(workloads: list[str], options: dict[str, Any], as_json: bool) -> None:
    from tuner.api.queueing import submit
    from tuner.cli.networks import tell_left_out
    from tuner.workloads import with_models_read

    tell_left_out(read := with_models_read(workloads, options.pop("dim", None)))
    with quiet_users():
        job = submit(read, **options)
    if as_json:
        print_json({"job": job, "state": "queued"})
    else:
        print(f"Job {job} is queued. 'tuner serve' runs it, and 'tuner jobs' shows how it goes.")


def cancel_job(job: int, db: str | None, as_json: bool) -> None:
    from tuner.api.job_records import cancel

    cancel(job, db=db)
    if as_json:
        print_json({"job": job, "state": "cancelled"})
    else:
        print(f"Job {job} is cancelled. Its trials are kept, and 'tuner resume {job}' goes on.")


def export_rows(file: str, db: str | None, as_json: bool) -> None:
    from tuner.api.exchange import export_database

    counts = export_database("/dev/stdout" if file == "-" else file, db=db)
    if file in ("-", "/dev/stdout"):
        return
    if as_json:
        print_json(counts)
    else:
        print("Wrote {trials} trial(s) of {tasks} task(s) and {jobs} job(s).".format_map(counts))


def import_rows(file: str, db: str | None, as_json: bool) -> None:
    from tuner.api.exchange import import_database

    result = import_database("/dev/stdin" if file == "-" else file, db=db)
    if as_json:
        print_json(asdict(result))
    else:
        print(f"Added {result.added} trial(s); {result.known} were there already.")
    if result.refused:
        lead = f"{result.refused} line(s) of '{file}' are damaged. The rest were kept."
        raise InputError("\n  ".join([lead, *result.problems]))


def upgrade(db: str | None, as_json: bool) -> None:
    from tuner.api.exchange import upgrade_database

    before, after = upgrade_database(db=db)
    if as_json:
        print_json({"from": before, "to": after})
    elif before == after:
        print(f"The database has schema {after} already.")
    else:
        print(
            f"{f'Upgraded from schema {before} to' if before else 'Created with schema'} {after}."
        )

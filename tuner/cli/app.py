"""The commands. Each imports what it needs when it runs, so that `--help` starts at once."""

import os
import signal
import sys
from enum import StrEnum
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from search_space.errors import InputError, TunerError
from tuner import __version__
from tuner.cli.options import WORKLOAD_HELP, Db, Hardware, Json, OneWorkload, Target, Threads

app = Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class View(StrEnum):
    LOOPS = "loops"
    SOURCE = "source"
    SCHEDULE = "schedule"


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tensor-tuner {__version__}")
        raise Exit


@app.callback()
def root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Tunes tensor computations into fast, checked kernels.

    Try: tuner tune 'matmul m=128 n=768 k=768' --seconds 5
    """


@app.command()
def tune(
    workloads: Annotated[
        list[str],
        Argument(metavar="WORKLOAD...", help=f"{WORKLOAD_HELP} A folder stands for its files."),
    ],
    seconds: Annotated[
        float | None, Option(metavar="S", help="Wall-clock time for each workload.")
    ] = None,
    trials: Annotated[int | None, Option(metavar="N", help="Trials for each workload.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Seeds the sampler.")] = None,
    sampler: Annotated[str, Option(metavar="NAME", help="model, tpe or random.")] = "model",
    template: Annotated[str, Option(metavar="NAME", help="The space to search.")] = "tiled",
    target: Target = None,
    threads: Threads = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Search for the fastest kernel, and store every trial.

    With no budget, a search stops when gains stop, within 30 s a workload.
    """
    from tuner.cli.tuning import run_job
    from tuner.job import Job

    job = Job.plan(workloads, seconds, trials, seed, sampler, template, target or "cpu", threads)
    run_job(job, workloads, {"target": target, "threads": threads, "db": db}, db, json)


@app.command()
def best(
    workload: Annotated[str | None, Argument(metavar="[WORKLOAD]", help=WORKLOAD_HELP)] = None,
    target: Target = None,
    threads: Threads = None,
    hardware: Hardware = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Print the best stored result for a workload, or a table of all."""
    from tuner.cli.reports import print_best

    print_best(workload, target, threads, hardware, db, json)


@app.command()
def show(
    workload: OneWorkload,
    view: Annotated[View, Option("--as", help="How to show it.")] = View.LOOPS,
    target: Target = None,
    threads: Threads = None,
    hardware: Hardware = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Print the best schedule as plain loops, C source or JSON."""
    from tuner.cli.reports import print_schedule

    print_schedule(workload, view, target, threads, hardware, db, json)


@app.command()
def jobs(db: Db = None, json: Json = False) -> None:
    """List the jobs."""
    from tuner.cli.reports import print_jobs

    print_jobs(db, json)


@app.command()
def trials(job: Annotated[int, Argument(metavar="JOB")], db: Db = None, json: Json = False) -> None:
    """List a job's trials, failures with their reasons."""
    from tuner.cli.reports import print_trials

    print_trials(job, db, json)


@app.command()
def targets(db: Db = None, json: Json = False) -> None:
    """List what this machine runs, and the hardware that the database knows."""
    from tuner.cli.reports import print_targets

    print_targets(db, json)


def main() -> None:
    """Exits with 0 when done, 1 if nothing was found, 2 on bad input and 130 if interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The driver does no linear algebra, and idle BLAS threads would spin on cores being timed.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="tuner")
    except (TunerError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)

"""The commands. Each imports what it needs when it runs, so that `--help` starts at once."""

import gc
import io
import sys
from typing import Any

import click

from runners.host.thread_counts import keep_blas_idle
from search_space.errors import InputError, TunerError, without_passwords
from tuner.cli import options
from tuner.cli.terminal import catch_interrupts, plain, print_json, quiet_users
from tuner.version import __version__


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="tensor-tuner %(version)s")
def app() -> None:
    """Tunes tensor computations into fast, checked kernels.

    A WORKLOAD is a .tune file, a folder of them, an .onnx model, notation, or a shorthand in one
    argument:

        tuner tune 'matmul m=128 n=768 k=768' --seconds 5
    """


@app.command()
@options.job
@options.ray
@options.database_and_json
def tune(workloads: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Search for the fastest kernel, and store every trial.

    With no budget, a search stops when gains stop, within 30 s a workload. The shorthands are
    matmul, batch_matmul, conv2d, depthwise_conv2d and einsum:

    \b
      'matmul m=128 n=768 k=768 dtype=i8'
      'conv2d c=64 o=64 h=56 w=56 kernel=3 padding=1 const=true'
      'einsum ik,kj->ij i=64 j=64 k=64'
    """
    from tuner.cli.tuning import run_job

    run_job(list(workloads), _set_only(given), as_json)


@app.command()
@click.argument("workload", type=options.FILE, required=False)
@options.dim
@options.query
@options.database_and_json
def best(workload: str | None, as_json: bool, **given: Any) -> None:
    """Print a workload's best stored result, or a table of all."""
    from tuner.cli.reports import print_best

    print_best(workload, _set_only(given), as_json)


@app.command()
@click.argument("workload", type=options.FILE)
@click.option(
    "--as", "view", type=click.Choice(["loops", "tiles", "source", "schedule"]), default="loops"
)
@options.query
@options.database_and_json
def show(workload: str, view: str, as_json: bool, **given: Any) -> None:
    """Print the best schedule as loops, tiles, C source or JSON."""
    from tuner.cli.reports import print_schedule

    print_schedule(workload, view, _set_only(given), as_json)


@app.command()
@options.workloads
@options.output("DIR", "Where the files go.")
@click.option(
    "--name", metavar="NAME", help="Prefixes files and symbols. The default is the layer's."
)
@click.option("--force", is_flag=True, help="Replace what was exported of other workloads.")
@options.dim
@options.query
@options.database_and_json
def export(workloads: tuple[str, ...], output: str, as_json: bool, **given: Any) -> None:
    """Write the best kernels as C that builds without this project."""
    import shlex

    from tuner.exporting.export import export

    with quiet_users():
        exported = export(list(workloads), output, **_set_only(given))
    for each in exported:
        if as_json:
            print_json(vars(each) | {"source": str(each.source), "header": str(each.header)})
            continue
        notes = ""
        if each.predicted:
            notes += "; a prediction, never timed"
        if not each.checked:
            notes += "; not checked here, where it cannot run"
        print(plain(f"{each.workload}: {each.source}, {each.header}{notes}"))
        command = shlex.join([each.compiler, "-c", *each.flags, str(each.source)])
        print(plain(f"  build with: {command}"))


@app.command()
@click.argument("file", type=options.FILE, metavar="MODEL.onnx")
@options.dim
@options.database_and_json
def layers(file: str, dim: dict[str, int] | None, db: str | None, as_json: bool) -> None:
    """Print a model's layers as workloads, and what is left out."""
    from tuner.cli.summaries import print_layers

    print_layers(file, dim, as_json)


@app.command()
@click.argument("workloads", type=options.FILE, metavar="[WORKLOAD]...", nargs=-1)
@options.output("FILE.html", "Where the page goes.")
@options.dim
@options.plugin
@options.database_and_json
def report(workloads: tuple[str, ...], output: str, as_json: bool, **given: Any) -> None:
    """Write one page of plots and tables, of all results or of these."""
    from tuner.reporting.page import report

    with quiet_users():
        written = report(output, list(workloads) or None, **_set_only(given))
    if as_json:
        print_json(vars(written) | {"file": str(written.file)})
    else:
        counts = f"{written.trials} trial(s) of {written.workloads} workload(s)"
        print(plain(f"Wrote {written.file}: {counts}."))


@app.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands and options in a shell.

    For bash or zsh, add this line to its start-up file: eval "$(tuner completion SHELL)"
    """
    from click.shell_completion import shell_complete

    shell_complete(app, {}, "tuner", "_TUNER_COMPLETE", f"{shell}_source")


@app.command()
@options.hardware
@options.database_and_json
def model(as_json: bool, **given: Any) -> None:
    """Say what the cost model has learnt, and how well it ranks."""
    from tuner.cli.reports import print_model

    print_model(_set_only(given), as_json)


@app.command()
@click.argument("workload", type=options.FILE)
@click.option(
    "--schedule",
    type=options.FILE,
    metavar="FILE",
    required=True,
    help="JSON, as 'show --as schedule' prints.",
)
@options.plugin
@options.target
@options.threads
@options.database_and_json
def measure(workload: str, schedule: str, db: str | None, as_json: bool, **given: Any) -> None:
    """Check and time one schedule, and store it as a trial."""
    from tuner.api.by_hand import draft, measure
    from tuner.cli.summaries import headline

    with quiet_users():
        result = measure(draft(workload, schedule, **_set_only(given)), db=db)
    if as_json:
        print_json(result.to_dict() | {"status": "ok"})
    else:
        print(f"{headline(result)}\n  checked, and stored as job {result.job}")


@app.command()
@click.argument("workload", type=options.FILE, required=False)
@options.intrinsic
@options.plugin
@options.target
@options.database_and_json
def intrinsics(workload: str | None, db: str | None, as_json: bool, **given: Any) -> None:
    """List the intrinsics: how each fits a workload, or why not."""
    from tuner.cli.reports import print_intrinsics

    print_intrinsics(workload, _set_only(given), as_json)


@app.command()
@options.job
@options.database_and_json
def submit(workloads: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Queue a job for a server to run."""
    from tuner.api.queueing import submit
    from tuner.cli.summaries import tell_left_out
    from tuner.workloads import with_models_read

    tell_left_out(read := with_models_read(workloads, given.pop("dim")))
    with quiet_users():
        job = submit(read, **_set_only(given))
    if as_json:
        print_json({"job": job, "state": "queued"})
    else:
        print(f"Job {job} is queued. 'tuner serve' runs it, and 'tuner jobs' shows how it goes.")


@app.command()
@click.option("--until-idle", is_flag=True, help="Exit once no job is left that it can run.")
@click.option(
    "--lease", type=float, metavar="S", help="How long its silence lets others take its job (30)."
)
@options.plugin
@options.ray
@options.database_and_json
def serve(as_json: bool, **given: Any) -> None:
    """Run the queue's jobs, with no plugins but those given here."""
    from tuner.cli.tuning import serve_jobs

    serve_jobs(given, as_json)


@app.command()
@click.argument("number", metavar="JOB", type=int)
@options.plugin
@options.ray
@options.database_and_json
def resume(as_json: bool, **given: Any) -> None:
    """Run what is left of a job's budget, here and now."""
    from tuner.cli.tuning import resume_job

    resume_job(given, as_json)


@app.command()
@click.argument("job", type=int)
@options.database_and_json
def cancel(job: int, db: str | None, as_json: bool) -> None:
    """Take a job off the queue, or stop it. Its trials are kept."""
    from tuner.api.job_records import cancel

    cancel(job, db=db)
    if as_json:
        print_json({"job": job, "state": "cancelled"})
    else:
        print(f"Job {job} is cancelled. Its trials are kept, and 'tuner resume {job}' goes on.")


@app.command()
@options.database_and_json
def jobs(db: str | None, as_json: bool) -> None:
    """List the jobs."""
    from tuner.cli.reports import print_jobs

    print_jobs(db, as_json)


@app.command()
@click.argument("job", type=int)
@options.database_and_json
def trials(job: int, db: str | None, as_json: bool) -> None:
    """List a job's trials, failures with their reasons."""
    from tuner.cli.reports import print_trials

    print_trials(job, db, as_json)


@app.command()
@options.ray
@options.database_and_json
def targets(ray: str | None, db: str | None, as_json: bool) -> None:
    """List this machine's targets, the stored hardware, and a cluster's."""
    from tuner.cli.targets import print_targets

    print_targets(ray, db, as_json)


@app.group("db")
def database() -> None:
    """Move results between databases, or upgrade one."""


@database.command("export")
@click.argument("file", type=options.FILE)
@options.database_and_json
def export_database(file: str, db: str | None, as_json: bool) -> None:
    """Write all results as JSON Lines. A FILE of - is standard output."""
    from tuner.api.exchange import export_database

    counts = export_database("/dev/stdout" if file == "-" else file, db=db)
    if file in ("-", "/dev/stdout"):
        return
    if as_json:
        print_json(counts)
    else:
        print("Wrote {trials} trial(s) of {tasks} task(s) and {jobs} job(s).".format_map(counts))


@database.command("import")
@click.argument("file", type=options.FILE)
@options.database_and_json
def import_database(file: str, db: str | None, as_json: bool) -> None:
    """Merge an export, with no duplicates. A FILE of - is standard input."""
    from tuner.api.exchange import import_database

    result = import_database("/dev/stdin" if file == "-" else file, db=db)
    if as_json:
        print_json(vars(result))
    else:
        print(f"Added {result.added} trial(s); {result.known} were there already.")
    if result.refused:
        lead = f"{result.refused} line(s) of '{file}' are damaged. The rest were kept."
        raise InputError("\n  ".join([lead, *result.problems]))


@database.command("upgrade")
@options.database_and_json
def upgrade_database(db: str | None, as_json: bool) -> None:
    """Bring the database to this release's schema."""
    from tuner.api.exchange import upgrade_database

    before, after = upgrade_database(db=db)
    if as_json:
        print_json({"from": before, "to": after})
    elif before == after:
        print(f"The database has schema {after} already.")
    elif before:
        print(f"Upgraded from schema {before} to {after}.")
    else:
        print(f"Created with schema {after}.")


def _set_only(given: dict[str, Any]) -> dict[str, Any]:
    """The options that the user set. Defaults live in the Python API alone."""
    return {name: value for name, value in given.items() if value not in (None, ())}


def main() -> None:
    """Runs a command. It exits with 1 if nothing is found, 2 on bad input, 130 if interrupted."""
    catch_interrupts()
    keep_blas_idle()
    # Imports make many objects and free few, so frequent collection only slows the start.
    gc.set_threshold(100_000)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="tuner", standalone_mode=False)
    except click.ClickException as error:
        error.show(shown := io.StringIO())
        print(without_passwords(shown.getvalue()), end="", file=sys.stderr)
        sys.exit(error.exit_code)
    except click.Abort:
        print("Interrupted. The trials so far are stored.", file=sys.stderr)
        sys.exit(130)
    except (TunerError, OSError) as error:
        text = "".join(c if c.isprintable() or c == "\n" else " " for c in f"error: {error}")
        print(without_passwords(text), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()

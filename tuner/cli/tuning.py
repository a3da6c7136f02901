"""A running job on a terminal: live progress, then a summary."""

import json
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from runners.host.hardware import detect, usable_threads
from search_space.errors import without_passwords
from search_space.ir.workload import Workload
from tuner.cli.summaries import headline, print_layer_times, tell_left_out
from tuner.cli.terminal import plain, quiet_users, raise_if_interrupted
from tuner.figures import rate
from tuner.results import TuneResult
from tuner.tuning.job import Job
from tuner.tuning.loop import Progress
from tuner.tuning.run import Report, Results, run
from tuner.workloads import is_single, with_models_read

_WAITING = "waiting for another job on the machine"
_DISTURBED_TRIALS = "other work disturbed {} trial(s), which a later job will measure again"
_REFRESH_SECONDS = 0.1
_NEEDED_TO_LOAD = ("plugin", "intrinsic", "target", "threads", "hardware")


def run_job(arguments: list[str], options: dict[str, Any], as_json: bool) -> None:
    db, ray = options.get("db"), options.get("ray")
    tell_left_out(read := with_models_read(arguments, options.get("dim")))
    with quiet_users():
        job = Job.plan(read, **{n: v for n, v in options.items() if n not in ("db", "ray", "dim")})
    last = _print_results(lambda report: run(job, db, report, ray, _say), as_json)
    if last and not as_json:
        single = len(arguments) == 1 and is_single(arguments[0])
        given = {name: options[name] for name in _NEEDED_TO_LOAD if name in options}
        if not job.backend.times_on_host:
            given |= {"hardware": last.hardware} if ray and not job.simulated else {}
        elif last.hardware != detect().name:
            given["hardware"] = last.hardware
        elif last.threads != usable_threads():
            given["threads"] = last.threads
        if db:
            given["db"] = without_passwords(db)
        if last.layers:
            sizes = (f"--dim={name}={size}" for name, size in options.get("dim", {}).items())
            same = f"{shlex.join([*arguments, *sizes])} {_flags(given)}".rstrip()
            print(f"\nExport it:  tuner export {same} -o kernels")
        else:
            print(_usage(job.workloads[0] if single else None, arguments[0], given))


def resume_job(options: dict[str, Any], as_json: bool) -> None:
    from tuner.api.queueing import resumed

    _print_results(lambda report: resumed(**options, report=report, say=_say), as_json)


def serve_jobs(options: dict[str, Any], as_json: bool) -> None:
    from tuner.api.serving import served

    _print_results(lambda report: served(**options, report=report, say=_say), as_json, False)


def _say(note: str) -> None:
    raise_if_interrupted()
    print("tuner:", "\n".join(map(plain, note.splitlines())), file=sys.stderr)


def _print_results(
    start: Callable[[Report], Results], as_json: bool, tabulate: bool = True
) -> TuneResult | None:
    """Prints results as they come, and gives the last. A model's come at the end, as a table."""
    last, layers = None, list[TuneResult]()
    with _progress() as (report, clear), closing(start(report)) as results:
        try:
            while True:
                with quiet_users():
                    if not (result := next(results, None)):
                        return last
                clear()
                if result.layers and tabulate and not as_json:
                    layers.append(result)
                else:
                    print(json.dumps(result.to_dict()) if as_json else _summary(result), flush=True)
                last = result
        finally:
            clear()
            if layers:
                print_layer_times(layers)
            if count := sum(layer.disturbed_trials for layer in layers):
                print(_DISTURBED_TRIALS.format(count))


def _failures(count: int) -> str:
    return f", {count} failed" if count else ""


def _summary(result: TuneResult) -> str:
    trials = f"{result.trials} trial{'' if result.trials == 1 else 's'}{_failures(result.failed)}"
    search = f"job {result.job}: {trials} in {result.seconds:.1f} s; {result.stopped}"
    if result.found_by != result.job:
        search += f"; the best is still job {result.found_by}'s"
    if result.cycles and result.stock_cycles not in (None, result.cycles):
        search += f"\n  {(result.stock_cycles or 0) / result.cycles:.2f}x the stock tiler's speed"
    if result.disturbed_trials:
        search += f"\n  {_DISTURBED_TRIALS.format(result.disturbed_trials)}"
    if counts := ", ".join(f"{count} x {reason}" for reason, count in result.rejected.items()):
        search += f"\n  rejected before building: {plain(counts)}"
    return f"{headline(result)}\n  {search}"


def _flags(options: Mapping[str, object]) -> str:
    words = []
    for name, value in options.items():
        for each in value if isinstance(value, tuple) else [value]:
            words += [f"--{name}", str(each)]
    return shlex.join(words)


def _usage(workload: Workload | None, argument: str, options: Mapping[str, object]) -> str:
    """How to call the winner, for one workload; how to find the results, for several."""
    flags = _flags(options)
    single = {n: v[0] if isinstance(v, tuple) and len(v) == 1 else v for n, v in options.items()}
    keywords = "".join(f", {name}={value!r}" for name, value in single.items())
    if not workload:
        return f"\nList them:  tuner best {flags}\nUse one:    tuner.load(WORKLOAD{keywords})"
    constants = ", ".join(f"{t.name}={t.name}" for t in workload.inputs if t.const)
    passed = [tensor.name for tensor in workload.inputs if not tensor.const]
    outputs = ", ".join(tensor.name for tensor in workload.outputs)
    if workload.updated:
        passed.append(f"out=({outputs})" if len(workload.outputs) > 1 else f"out={outputs}")
    bind = f".bind({constants})" if constants else ""
    return (
        f"\nUse it:   kernel = tuner.load({argument!r}{keywords}){bind}\n"
        f"          {outputs} = kernel({', '.join(passed)})\n"
        f"Read it:  tuner show {shlex.quote(argument)} {flags}".rstrip()
    )


@contextmanager
def _progress() -> Iterator[tuple[Callable[[Progress], None], Callable[[], None]]]:
    """A function that shows progress on standard error, and one that takes it off the screen.

    It is drawn between trials only: a thread that animated it would disturb the timing.
    """
    if not sys.stderr.isatty():
        told = False

        def note_wait(progress: Progress) -> None:
            nonlocal told
            raise_if_interrupted()
            if progress.waiting and not told:
                told = True
                print(f"tuner: {_WAITING}", file=sys.stderr)

        yield note_wait, lambda: None
        return

    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    console = Console(stderr=True)
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    drawn = 0.0

    def draw(progress: Progress) -> None:
        nonlocal drawn
        raise_if_interrupted()
        if time.monotonic() - drawn < _REFRESH_SECONDS:
            return
        drawn = time.monotonic()
        status = f"{progress.trials} trials{_failures(progress.failed)}"
        if progress.gflops:
            status += f", best {rate(progress.gflops)} GFLOP/s"
        row = Table.grid(padding=(0, 2))
        bar = ProgressBar(total=1, completed=progress.share_done, width=20)
        name = Text(plain(progress.workload)[:28])
        row.add_row(name, bar, _WAITING if progress.waiting else status)
        live.start()
        live.update(row, refresh=True)

    try:
        yield draw, live.stop
    finally:
        live.stop()

"""The options that several commands share."""

import re
from collections.abc import Callable
from typing import TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., None])
FILE = click.Path(readable=False)
"""For what may be a file: it checks nothing, and a shell completes files' names."""


_TARGETS = (
    "cpu (the default: the best that it runs), cpu:avx512, cpu:avx2, cpu:neon, cpu:portable; "
    "a GPU: cuda, cuda:sm_80, cuda:sm_90; or a systolic array: sim, sim:gemmini, sim:FILE.toml."
)


def target(command: Command) -> Command:
    return click.option("--target", metavar="NAME", help=_TARGETS, shell_complete=_targets)(command)


def _targets(_context: object, _option: object, typed: str) -> list[str]:
    return [
        name
        for name in re.findall(r"\b(?:cpu|cuda|sim)(?::[a-z]\w+)?", _TARGETS)
        if name.startswith(typed)
    ]


def threads(command: Command) -> Command:
    text = "Threads for the kernel. The default is the usable cores."
    return click.option("--threads", type=int, metavar="N", help=text)(command)


def plugin(command: Command) -> Command:
    text = "A Python file of your intrinsics and templates. It may be repeated."
    return click.option("--plugin", type=FILE, metavar="FILE.py", multiple=True, help=text)(command)


def intrinsic(command: Command) -> Command:
    text = "Count only schedules that use this intrinsic."
    return click.option("--intrinsic", metavar="NAME", help=text)(command)


def hardware(command: Command) -> Command:
    text = "Stored or cluster hardware, in place of this machine's; see 'tuner targets'."
    return click.option("--hardware", metavar="NAME", help=text)(command)


def ray(command: Command) -> Command:
    text = "Workers on Ray: local, auto, HOST:PORT or ray://HOST:PORT."
    return click.option("--ray", metavar="ADDRESS", help=text)(command)


def dim(command: Command) -> Command:
    def sizes(_context: object, _option: object, given: tuple[str, ...]) -> dict[str, int] | None:
        found: dict[str, int] = {}
        for name, _, size in (each.rpartition("=") for each in given):
            if not (name.strip() and size.strip().isdecimal()):
                raise click.BadParameter("write NAME=N, as in batch_size=1.")
            if found.setdefault(name.strip(), int(size)) != int(size):
                raise click.BadParameter(f"'{name}' is given two sizes.")
        return found or None

    text = "A model's symbolic size. It may be repeated."
    return click.option("--dim", metavar="NAME=N", multiple=True, callback=sizes, help=text)(
        command
    )


def job(command: Command) -> Command:
    """The workloads and options that make a job."""
    command = dim(intrinsic(plugin(target(threads(hardware(command))))))
    for name, kind, metavar, text in [
        (
            "--template",
            str,
            "NAME",
            "The space to search. tiled (the default), or stock on a simulator.",
        ),
        ("--sampler", str, "NAME", "model (the default), tpe or random."),
        ("--seed", int, "N", "Seeds the sampler."),
        ("--total-seconds", float, "S", "Time for all, shared by expected gain."),
        ("--trials", int, "N", "Trials for each workload."),
        ("--seconds", float, "S", "Wall-clock time for each workload."),
    ]:
        command = click.option(name, type=kind, metavar=metavar, help=text)(command)
    return click.argument("workloads", type=FILE, metavar="WORKLOAD...", nargs=-1, required=True)(
        command
    )


def query(command: Command) -> Command:
    """The options that pick a stored result."""
    text = "For an untuned workload, predict a schedule without timing any."
    command = click.option("--nearest", is_flag=True, default=None, help=text)(command)
    return intrinsic(plugin(target(threads(hardware(command)))))


def database_and_json(command: Command) -> Command:
    as_json = "Print one JSON object a line, and nothing else."
    db = "A SQLite file or PostgreSQL URL. The default is TUNER_DB, or a file in your data folder."
    command = click.option("--json", "as_json", is_flag=True, help=as_json)(command)
    return click.option("--db", type=FILE, metavar="PATH|URL", help=db)(command)

"""The options that several commands share."""

from collections.abc import Callable
from typing import TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., None])


def target(command: Command) -> Command:
    text = "cpu (the default: the best that it runs), cpu:avx512, cpu:avx2, cpu:neon, cpu:portable."
    return click.option("--target", metavar="NAME", help=text)(command)


def threads(command: Command) -> Command:
    text = "Threads for the kernel. The default is the usable cores."
    return click.option("--threads", type=int, metavar="N", help=text)(command)


def plugin(command: Command) -> Command:
    text = "A Python file of your intrinsics and templates. It may be repeated."
    return click.option("--plugin", metavar="FILE.py", multiple=True, help=text)(command)


def intrinsic(command: Command) -> Command:
    text = "Count only schedules that use this intrinsic."
    return click.option("--intrinsic", metavar="NAME", help=text)(command)


def hardware(command: Command) -> Command:
    text = "Stored hardware, in place of this machine's; see 'tuner targets'."
    return click.option("--hardware", metavar="NAME", help=text)(command)


def query(command: Command) -> Command:
    """The options that pick a stored result."""
    text = "For an untuned workload, predict a schedule without timing any."
    command = click.option("--nearest", is_flag=True, default=None, help=text)(command)
    return intrinsic(plugin(target(threads(hardware(command)))))


def database_and_json(command: Command) -> Command:
    as_json = "Print one JSON object a line, and nothing else."
    db = "The database. The default is TUNER_DB, or else a file in your data folder."
    command = click.option("--json", "as_json", is_flag=True, help=as_json)(command)
    return click.option("--db", metavar="PATH|URL", help=db)(command)

"""The options that several commands share."""

from collections.abc import Callable
from typing import TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., None])


def setting(command: Command) -> Command:
    """`--target` and `--threads`."""
    targets = "cpu (the default: the best that it runs), cpu:avx512, cpu:avx2 or cpu:portable."
    threads = "Threads for the kernel. The default is the usable cores."
    command = click.option("--threads", type=int, metavar="N", help=threads)(command)
    return click.option("--target", metavar="NAME", help=targets)(command)


def hardware(command: Command) -> Command:
    text = "Stored hardware, in place of this machine's; see 'tuner targets'."
    return click.option("--hardware", metavar="NAME", help=text)(command)


def database_and_json(command: Command) -> Command:
    as_json = "Print one JSON object a line, and nothing else."
    db = "The database. The default is TUNER_DB, or else a file in your data folder."
    command = click.option("--json", "as_json", is_flag=True, help=as_json)(command)
    return click.option("--db", metavar="PATH|URL", help=db)(command)

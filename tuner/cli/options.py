"""The options that several commands share."""

import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import click

Decorator = Callable[[Callable[..., None]], Callable[..., None]]
FILE = click.Path(readable=False)
"""For what may be a file: it checks nothing, and a shell completes files' names."""

_TARGETS = (
    "cpu (the default: the best that it runs), cpu:avx512, cpu:avx2, cpu:neon, cpu:portable; "
    "a GPU: cuda, cuda:sm_80, cuda:sm_90; or a systolic array: sim, sim:gemmini, sim:FILE.toml."
)
_PLUGIN = "A Python file of your intrinsics and templates. It may be repeated."
_HARDWARE = "Stored or cluster hardware, in place of this machine's; see 'tuner targets'."
_DIM = "A model's symbolic size. It may be repeated."
_TEMPLATE = "The space to search. tiled (the default), or stock on a simulator."
_NEAREST = "For an untuned workload, predict a schedule without timing any."
_DB = "A SQLite file or PostgreSQL URL. The default is TUNER_DB, or a file in your data folder."
_JSON = "Print one JSON object a line, and nothing else."


def _targets(_context: object, _option: object, typed: str) -> list[str]:
    names = re.findall(r"\b(?:cpu|cuda|sim)(?::[a-z]\w+)?", _TARGETS)
    return [name for name in names if name.startswith(typed)]


def _sizes(_context: object, _option: object, given: tuple[str, ...]) -> dict[str, int] | None:
    found: dict[str, int] = {}
    for name, _, size in (each.rpartition("=") for each in given):
        if not (name.strip() and size.strip().isdecimal()):
            raise click.BadParameter("write NAME=N, as in batch_size=1.")
        if found.setdefault(name.strip(), int(size)) != int(size):
            raise click.BadParameter(f"'{name}' is given two sizes.")
    return found or None


def _option(name: str, metavar: str | None, text: str, **more: Any) -> Decorator:
    return click.option(*name.split(), metavar=metavar, help=text, **more)


def _together(*decorators: Decorator) -> Decorator:
    """One decorator for several options, which `--help` lists in this order."""
    return lambda command: reduce(lambda inner, outer: outer(inner), reversed(decorators), command)


def output(metavar: str, text: str) -> Decorator:
    return _option("-o --output", metavar, text, type=FILE, required=True)


workloads = click.argument("workloads", type=FILE, metavar="WORKLOAD...", nargs=-1, required=True)
target = _option("--target", "NAME", _TARGETS, shell_complete=_targets)
threads = _option(
    "--threads", "N", "Threads for the kernel. The default is the usable cores.", type=int
)
plugin = _option("--plugin", "FILE.py", _PLUGIN, type=FILE, multiple=True)
intrinsic = _option("--intrinsic", "NAME", "Count only schedules that use this intrinsic.")
hardware = _option("--hardware", "NAME", _HARDWARE)
ray = _option("--ray", "ADDRESS", "Workers on Ray: local, auto, HOST:PORT or ray://HOST:PORT.")
dim = _option("--dim", "NAME=N", _DIM, multiple=True, callback=_sizes)
_setting = _together(intrinsic, plugin, target, threads, hardware)

job = _together(
    workloads,
    _option("--seconds", "S", "Wall-clock time for each workload.", type=float),
    _option("--trials", "N", "Trials for each workload.", type=int),
    _option("--total-seconds", "S", "Time for all, shared by expected gain.", type=float),
    _option("--seed", "N", "Seeds the sampler.", type=int),
    _option("--sampler", "NAME", "model (the default), tpe or random."),
    _option("--template", "NAME", _TEMPLATE),
    dim,
    _setting,
)
"""The workloads and options that make a job."""

query = _together(_setting, _option("--nearest", None, _NEAREST, is_flag=True, default=None))
"""The options that pick a stored result."""

database_and_json = _together(
    _option("--db", "PATH|URL", _DB, type=FILE),
    _option("--json as_json", None, _JSON, is_flag=True),
)

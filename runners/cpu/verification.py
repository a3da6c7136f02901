"""Checks that a user's intrinsic computes what its pattern says, before it is first used."""

from collections.abc import Iterable
from typing import Any

from runners.cpu.harness import Harness
from runners.sources.c_source import loadable_source
from runners.sources.plugin_files import PluginFiles
from runners.toolchain import cache
from runners.toolchain.compiler import find_compiler
from search_space.errors import InputError
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.ir.printing import Printer
from search_space.records import Status
from search_space.target import Target
from search_space.templates.exercises import exercises


class IntrinsicError(InputError):
    """An intrinsic's code disagrees with its pattern. `inputs` holds arrays that show it."""

    def __init__(self, message: str, inputs: dict[str, Any] | None = None):
        super().__init__(message)
        self.inputs = inputs or {}


def verify_intrinsics(target: Target, names: Iterable[str]) -> None:
    for name in names:
        if not target.intrinsics[name].built_in:
            _verify(target.intrinsics[name], target, PluginFiles())


def faulty_intrinsics(target: Target, plugin_files: PluginFiles) -> dict[str, str]:
    """What is wrong with each of the user's intrinsics that a job must go without.

    Raises if that leaves none of them, as when the one that is required is wrong.
    """
    names = [target.required] if target.required else target.intrinsics
    offered = [target.intrinsics[name] for name in names if not target.intrinsics[name].built_in]
    errors = {}
    for intrinsic in offered:
        try:
            _verify(intrinsic, target, plugin_files)
        except IntrinsicError as error:
            errors[intrinsic.name] = error
    if errors and len(errors) == len(offered):
        raise next(iter(errors.values()))
    return {name: str(error) for name, error in errors.items()}


def _verify(intrinsic: Intrinsic, target: Target, plugin_files: PluginFiles) -> None:
    """Runs the full check on the intrinsic's exercises, unless they have passed it before."""
    for description, workload, schedule in exercises(intrinsic, target):
        source = plugin_files.relocated(loadable_source(workload, schedule, target))
        if cache.find(cache.checked_identity(workload, source.digest), find_compiler()):
            continue
        with Harness(workload, thread_counts=plugin_files.thread_counts) as harness:
            outcome = harness.full_check(build := harness.build(source))
            if outcome.status is Status.OK:
                harness.keep(build)
                continue
        if outcome.status is Status.BUILD_FAILED:
            raise IntrinsicError(f"The C of '{intrinsic.name}' does not build:\n{outcome.reason}")
        if "undefined symbol" in (outcome.reason or ""):
            symbol = str(outcome.reason).rpartition(" ")[2]
            message = f"The C of '{intrinsic.name}' calls '{symbol}', which nothing defines."
            raise IntrinsicError(f"{message} Add its source, or name its file in link=[...].")
        verb = "disagrees with" if outcome.status is Status.WRONG else f"{outcome.status} on"
        printer = Printer()
        tensors = "; ".join(map(printer.declaration, workload.tensors))
        lines = [
            f"The code of '{intrinsic.name}' {verb.replace('_', ' ')} its pattern, "
            f"{workload.statements[0].format(printer)}.",
            f"  tried:  {description}: {tensors}",
            f"  found:  {outcome.reason}",
            *(f"  input:  {line}" for line in outcome.witness),
        ]
        raise IntrinsicError("\n".join(lines), outcome.inputs)

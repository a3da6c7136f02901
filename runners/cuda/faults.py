"""Whose fault a failure on a GPU is: the kernel's, which is stored, or the machine's."""

import re
from dataclasses import replace

from search_space.errors import Outage
from search_space.records import Outcome, Status

_UNUSABLE = "The GPU cannot be used: "
_ERROR_NAME = re.compile(r"CUDA_ERROR_(\w+)")
_EXCEPTION = re.compile(r"\w*(Error|Exception): ")
"""How a sandbox reports an exception, as against the end of its process."""
_KERNEL_ERRORS = {
    "ILLEGAL_ADDRESS": Status.CRASHED,
    "MISALIGNED_ADDRESS": Status.CRASHED,
    "INVALID_ADDRESS_SPACE": Status.CRASHED,
    "ILLEGAL_INSTRUCTION": Status.CRASHED,
    "INVALID_PC": Status.CRASHED,
    "HARDWARE_STACK_ERROR": Status.CRASHED,
    "ASSERT": Status.CRASHED,
    "LAUNCH_FAILED": Status.CRASHED,
    # Either side may be to blame for these, so they get statuses that a later job tries again.
    "LAUNCH_OUT_OF_RESOURCES": Status.BUILD_FAILED,
    "INVALID_VALUE": Status.BUILD_FAILED,
    "LAUNCH_TIMEOUT": Status.TIMED_OUT,
    "OUT_OF_MEMORY": Status.OUT_OF_MEMORY,
}


def attributed(outcome: Outcome) -> Outcome:
    """The outcome under the status that its error deserves. A machine's fault raises `Outage`."""
    reason = outcome.reason or ""
    if outcome.status is not Status.CRASHED or not _EXCEPTION.match(reason):
        return outcome
    named = _ERROR_NAME.search(reason)
    if named and named[1] in _KERNEL_ERRORS:
        return replace(outcome, status=_KERNEL_ERRORS[named[1]])
    raise outage(reason.partition(": ")[2])


def outage(report: str) -> Outage:
    """The error for a GPU that fails whatever the kernel, given what the driver said."""
    if "CUDA_ERROR_DEVICE_UNAVAILABLE" in report:
        return Outage(
            "The GPU is unavailable (CUDA_ERROR_DEVICE_UNAVAILABLE): its compute mode lets only "
            "one process use it, or none. nvidia-smi shows the mode and who holds it."
        )
    return Outage(f"{_UNUSABLE}{report.removeprefix(_UNUSABLE)}")

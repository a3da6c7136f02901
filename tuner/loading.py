"""From a stored schedule to a kernel that can be called."""

from typing import Unpack

from runners.backends import backend_of
from runners.kernel import Kernel
from search_space.errors import InputError
from search_space.workload import Workload
from tuner.queries import Answer, Query, answers
from tuner.settings import require_runnable
from tuner.workloads import Argument, read_workload


def load(workload: Argument, **query: Unpack[Query]) -> Kernel:
    """The best stored kernel. One that uses a plugin's intrinsic needs that plugin.

    With `nearest`, an untuned workload gets a predicted one, which is checked like any other.
    """
    parsed = read_workload(workload)
    [found] = answers([parsed], **query)
    require_runnable(found.setting)
    return backend_of(found.target).checked_kernel(parsed, found.result.schedule, found.target)


def check_if_runnable(workload: Workload, found: Answer) -> bool:
    """Whether this machine can run the kernel. If it can, the kernel must pass the full check."""
    try:
        require_runnable(found.setting)
    except InputError:
        return False
    backend_of(found.target).checked_kernel(workload, found.result.schedule, found.target)
    return True

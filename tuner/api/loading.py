"""From a stored schedule to a kernel that can be called."""

from database import Location
from runners.backends import backend_of
from runners.runtime.kernel import Kernel
from search_space.errors import InputError
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.ir.workload import Workload
from tuner.api.queries import Answer, answers
from tuner.options.extensions import Plugins
from tuner.options.settings import require_runnable
from tuner.workloads import Argument, read_workload


def load(
    workload: Argument,
    *,
    target: str = "cpu",
    threads: int | None = None,
    hardware: str | None = None,
    intrinsic: str | Intrinsic | None = None,
    plugin: Plugins = None,
    nearest: bool = False,
    db: Location = None,
) -> Kernel:
    """The best stored kernel. One that uses a plugin's intrinsic needs that plugin.

    With `nearest`, an untuned workload gets a predicted one, which is checked like any other.
    """
    parsed = read_workload(workload)
    [found] = answers(
        [parsed],
        target=target,
        threads=threads,
        hardware=hardware,
        intrinsic=intrinsic,
        plugin=plugin,
        nearest=nearest,
        db=db,
    )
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

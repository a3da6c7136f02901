"""Tunes tensor computations into fast, checked kernels.

    result = tuner.tune("matmul m=128 n=768 k=768", seconds=5)
    kernel = tuner.load("matmul m=128 n=768 k=768")

Names are imported on first use, which keeps the command line quick to start.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runners.kernel import Kernel as Kernel
    from search_space.errors import InputError as InputError
    from search_space.errors import NotFoundError as NotFoundError
    from search_space.errors import ScheduleError as ScheduleError
    from search_space.errors import TunerError as TunerError
    from search_space.errors import WorkloadError as WorkloadError
    from search_space.schedule import Schedule as Schedule
    from tuner.job import tune as tune
    from tuner.loading import load as load
    from tuner.queries import best as best
    from tuner.results import Result as Result

__version__ = "0.1.0"

_EXPORTS = {
    "runners.kernel": ["Kernel"],
    "search_space.errors": [
        "InputError",
        "NotFoundError",
        "ScheduleError",
        "TunerError",
        "WorkloadError",
    ],
    "search_space.schedule": ["Schedule"],
    "tuner.job": ["tune"],
    "tuner.loading": ["load"],
    "tuner.queries": ["best"],
    "tuner.results": ["Result"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'tuner' has no attribute '{name}'")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__():
        return [*__all__, "__version__"]

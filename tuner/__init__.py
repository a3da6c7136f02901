"""Tunes tensor computations into fast, checked kernels.

    result = tuner.tune("matmul m=128 n=768 k=768", seconds=5)
    kernel = tuner.load("matmul m=128 n=768 k=768")

Names are imported on first use, which keeps the command line quick to start.
"""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.version import __version__ as __version__

if TYPE_CHECKING:
    from runners.cpu.verification import IntrinsicError as IntrinsicError
    from runners.runtime.kernel import Kernel as Kernel
    from search_space.drafts.user_layout import Layout as Layout
    from search_space.errors import InputError as InputError
    from search_space.errors import NotFoundError as NotFoundError
    from search_space.errors import ScheduleError as ScheduleError
    from search_space.errors import TunerError as TunerError
    from search_space.errors import WorkloadError as WorkloadError
    from search_space.intrinsics.intrinsic import Intrinsic as Intrinsic
    from search_space.intrinsics.intrinsic import Operand as Operand
    from search_space.intrinsics.scope import Scope as Scope
    from search_space.schedule.schedule import Schedule as Schedule
    from tuner.api.by_hand import build as build
    from tuner.api.by_hand import draft as draft
    from tuner.api.by_hand import measure as measure
    from tuner.api.drafts import Draft as Draft
    from tuner.api.exchange import export_database as export_database
    from tuner.api.exchange import import_database as import_database
    from tuner.api.exchange import upgrade_database as upgrade_database
    from tuner.api.fitting import intrinsics as intrinsics
    from tuner.api.job_records import cancel as cancel
    from tuner.api.job_records import jobs as jobs
    from tuner.api.model_report import model as model
    from tuner.api.queries import best as best
    from tuner.api.queries import load as load
    from tuner.api.queueing import resume as resume
    from tuner.api.queueing import submit as submit
    from tuner.api.serving import serve as serve
    from tuner.exporting.export import export as export
    from tuner.reporting.page import report as report
    from tuner.results import Result as Result
    from tuner.tuning.run import tune as tune
    from tuner.workloads import read_onnx as read_onnx

_EXPORTS = {
    "runners.runtime.kernel": ["Kernel"],
    "runners.cpu.verification": ["IntrinsicError"],
    "tuner.api.drafts": ["Draft"],
    "search_space.intrinsics.intrinsic": ["Intrinsic", "Operand"],
    "search_space.intrinsics.scope": ["Scope"],
    "search_space.drafts.user_layout": ["Layout"],
    "tuner.api.by_hand": ["build", "draft", "measure"],
    "tuner.api.fitting": ["intrinsics"],
    "search_space.errors": [
        "InputError",
        "NotFoundError",
        "ScheduleError",
        "TunerError",
        "WorkloadError",
    ],
    "search_space.schedule.schedule": ["Schedule"],
    "tuner.api.exchange": ["export_database", "import_database", "upgrade_database"],
    "tuner.api.job_records": ["cancel", "jobs"],
    "tuner.api.queueing": ["resume", "submit"],
    "tuner.api.serving": ["serve"],
    "tuner.exporting.export": ["export"],
    "tuner.api.model_report": ["model"],
    "tuner.tuning.run": ["tune"],
    "tuner.api.queries": ["best", "load"],
    "tuner.results": ["Result"],
    "tuner.workloads": ["read_onnx"],
    "tuner.reporting.page": ["report"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}


@cache
def _refuse_namesakes() -> None:
    """Our sibling packages have common names, which a user's own modules can hide."""
    for name in ("database", "runners", "cost_model", "search_space"):
        spec = find_spec(name)
        if spec and spec.origin != str(Path(__file__).parents[1] / name / "__init__.py"):
            raise ImportError(f"{spec.origin} hides tensor-tuner's package '{name}'. Rename it.")


if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'tuner' has no attribute '{name}'")
        _refuse_namesakes()
        return getattr(import_module(_HOMES[name]), name)

    def __dir__():
        return [*__all__, "__version__"]

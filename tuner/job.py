"""A job: its workloads and its options, all checked before anything runs."""

import math
import random
import secrets
from dataclasses import dataclass
from numbers import Real
from typing import TypedDict

from runners.cpu.hardware import detect
from runners.verification import verify_intrinsics
from runners.worker import check_size
from search_space.errors import InputError, suggest
from search_space.intrinsic import Intrinsic
from search_space.records import Setting
from search_space.target import Target
from search_space.templates import TEMPLATES, Template
from search_space.templates.adapting import require_fit
from search_space.workload import Workload
from tuner.extensions import Extensions, Plugins
from tuner.search.proposer import SAMPLERS
from tuner.search.space import Space
from tuner.settings import choose_setting, require_measurable, target_of, whole_number
from tuner.workloads import Arguments, read_workloads

_PROBED_POINTS = 4


class TuneOptions(TypedDict, total=False):
    seconds: float | None
    trials: int | None
    total_seconds: float | None
    seed: int | None
    sampler: str
    template: str | Template | None
    intrinsic: str | Intrinsic | None
    plugin: Plugins
    target: str
    threads: int | None


def _duration(name: str, value: object) -> float | None:
    if value is None:
        return None
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise InputError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)


@dataclass(frozen=True)
class Job:
    workloads: list[Workload]
    setting: Setting
    target: Target
    seconds: float | None
    trials: int | None
    total_seconds: float | None
    seed: int
    sampler: str
    template: Template

    @staticmethod
    def plan(
        arguments: Arguments,
        *,
        seconds: float | None = None,
        trials: int | None = None,
        total_seconds: float | None = None,
        seed: int | None = None,
        sampler: str = "model",
        template: str | Template | None = None,
        intrinsic: str | Intrinsic | None = None,
        plugin: Plugins = None,
        target: str = "cpu",
        threads: int | None = None,
    ) -> "Job":
        """Raises `InputError` for anything wrong, before the database is touched."""
        workloads = read_workloads(arguments)
        for workload in workloads:
            check_size(workload)
        setting = choose_setting(detect(), target, threads)
        require_measurable(setting)
        if sampler not in SAMPLERS:
            raise InputError(f"There is no sampler '{sampler}'. {suggest(str(sampler), SAMPLERS)}")
        extensions = Extensions.gather(plugin, intrinsic)
        templates = TEMPLATES | extensions.templates
        template = TEMPLATES["tiled"] if template is None else template
        if not callable(template) and template not in templates:
            raise InputError(
                f"There is no template '{template}'. {suggest(str(template), templates)}"
            )
        job = Job(
            workloads,
            setting,
            extensions.apply(target_of(setting)),
            seconds=_duration("seconds", seconds),
            total_seconds=_duration("total_seconds", total_seconds),
            trials=None if trials is None else whole_number("trials", trials, 1, 10**9),
            seed=secrets.randbits(31) if seed is None else whole_number("seed", seed, 0, 2**32 - 1),
            sampler=sampler,
            template=template if callable(template) else templates[template],
        )
        job._try_users_code()
        return job

    def _try_users_code(self) -> None:
        required = self.target.required
        for workload in self.workloads:
            if self.template not in TEMPLATES.values():
                space = Space(workload, self.target, self.template)
                for seed in range(_PROBED_POINTS):
                    space.draw(random.Random(seed), set())
            elif required:
                require_fit(workload, self.target, required)
        verify_intrinsics(self.target, [required] if required else self.target.intrinsics)

    @property
    def options(self) -> dict[str, object]:
        """What is stored with the job."""
        return {
            "target": self.setting.target,
            "threads": self.setting.threads,
            "seconds": self.seconds,
            "max_trials": self.trials,
            "total_seconds": self.total_seconds,
            "seed": self.seed,
            "sampler": self.sampler,
            "template": getattr(self.template, "__name__", "custom"),
            "intrinsic": self.target.required,
        }

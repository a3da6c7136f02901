"""A job: its workloads and its options, checked before anything runs, and their stored form."""

import math
import random
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, cast

import msgspec

from database import Part
from runners.backends import DEFAULT_TARGET, Backend, backend_named, backend_of
from runners.measuring.harness import check_size
from search_space.errors import InputError, suggest
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.ir.workload import Workload
from search_space.notation import parse
from search_space.records import Hardware, Setting
from search_space.schedule.schedule import Schedule
from search_space.target import Target
from search_space.targets.built_in import TEMPLATES
from search_space.templates.choices import FirstChoices, Template
from search_space.templates.fits import require_fit
from tuner.models.records import Models, layers_by_model
from tuner.options.extensions import Extensions, Plugins
from tuner.options.settings import MAX_THREADS, choose_setting, simulated, target_of, whole_number
from tuner.search.proposer import SAMPLERS
from tuner.search.space import Space
from tuner.workloads import Arguments, Sizes, read_workloads

_PROBED_POINTS = 4


class _Stored(msgspec.Struct):
    """A job's options in its row. `plugins` has the digest of each intrinsic of the user's.

    `models` is what `layers_by_model` gives.
    """

    target: str
    threads: int | None
    hardware: str | None
    seconds: float | None
    total_seconds: float | None
    seed: int
    sampler: str
    max_trials: int | None
    template: str
    intrinsic: str | None
    plugins: dict[str, str]
    simulated: Hardware | None = None
    models: Models = {}


def duration(name: str, value: object) -> float | None:
    if value is None:
        return None
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise InputError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)


@dataclass(frozen=True)
class Job:
    """A request to tune some workloads, with its budget and its other options.

    `target`, `threads` and `hardware` are as they were asked for, until it is `pinned`. A job for
    a simulator carries the `simulated` hardware, so that no server needs its file.
    """

    workloads: list[Workload]
    target: str
    threads: int | None
    hardware: str | None
    simulated: Hardware | None
    extensions: Extensions
    seconds: float | None
    trials: int | None
    total_seconds: float | None
    seed: int
    sampler: str
    template: Template
    template_name: str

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
        plugin: Plugins | Extensions = None,
        target: str | Hardware | Setting = DEFAULT_TARGET,
        threads: int | None = None,
        hardware: str | None = None,
        dim: Sizes = None,
    ) -> "Job":
        """A job from a user's options. Raises `InputError` for what is wrong on every machine."""
        workloads = read_workloads(arguments, dim)
        for workload in workloads:
            check_size(workload, math.inf)
        if isinstance(target, Setting):
            threads = target.threads
            # A simulated design's name alone may not describe it.
            target = target.hardware if backend_of(target.hardware).is_simulated else target.target
        described = target if isinstance(target, Hardware) else simulated(target)
        if described and hardware not in (None, described.name):
            raise InputError("A simulator is its own hardware, so it takes no --hardware.")
        if sampler not in SAMPLERS:
            raise InputError(f"There is no sampler '{sampler}'. {suggest(str(sampler), SAMPLERS)}")
        if not isinstance(plugin, Extensions):
            plugin = Extensions.gather(plugin, intrinsic)
        templates, template = TEMPLATES | plugin.templates, template or "tiled"
        if not callable(template) and template not in templates:
            hint = suggest(str(template), templates)
            raise InputError(f"There is no template '{template}'. {hint}")
        name = getattr(template, "__name__", "custom") if callable(template) else template
        return Job(
            workloads,
            choose_setting(described, DEFAULT_TARGET, threads).target if described else str(target),
            None if threads is None else whole_number("threads", threads, 1, MAX_THREADS),
            hardware,
            described,
            plugin,
            seconds=duration("seconds", seconds),
            total_seconds=duration("total_seconds", total_seconds),
            trials=None if trials is None else whole_number("trials", trials, 1, 10**9),
            seed=secrets.randbits(31) if seed is None else whole_number("seed", seed, 0, 2**32 - 1),
            sampler=sampler,
            template=template if callable(template) else templates[template],
            template_name=name,
        )

    @staticmethod
    def stored(parts: Sequence[Part], options: Mapping[str, Any], at_hand: Extensions) -> "Job":
        """The job that a row describes. The plugins that it names must be `at_hand`, unchanged."""
        if not parts or "plugins" not in options:
            raise InputError("It was imported, measured by hand, or stored without its workloads.")
        try:
            row = msgspec.structs.asdict(msgspec.convert(options, _Stored))
        except msgspec.ValidationError as error:
            raise InputError(f"Its options are damaged: {error}.") from None
        known, needed = {each.name: each for each in at_hand.intrinsics}, row.pop("plugins")
        for name, digest in needed.items():
            if name not in known or known[name].digest != digest:
                state = "has changed since" if name in known else "no --plugin defines"
                raise InputError(f"It needs the intrinsic '{name}', which {state}.")
        if (template := row["template"]) not in TEMPLATES | at_hand.templates:
            raise InputError(f"It needs the template '{template}', which no --plugin defines.")
        intrinsics = tuple(known[name] for name in needed)
        row["target"] = row.pop("simulated") or row["target"]
        models, workloads = row.pop("models"), []
        for each in (parse(part.text, part.name, part.name) for part in parts):
            model = next((name for name, layers in models.items() if each.key in layers), "")
            nodes = models.get(model, {}).pop(each.key, ())
            workloads.append(replace(each, model=model, layers=nodes))
        extensions = Extensions(intrinsics, at_hand.templates, row.pop("intrinsic"))
        return Job.plan(workloads, plugin=extensions, trials=row.pop("max_trials"), **row)

    @property
    def backend(self) -> Backend:
        return backend_named(self.target, self.hardware)

    @property
    def needs_gpu(self) -> bool:
        return self.backend.needs_gpu

    @property
    def parts(self) -> list[Part]:
        return [Part(n, workload.name, workload.text) for n, workload in enumerate(self.workloads)]

    @property
    def options(self) -> dict[str, object]:
        """What is stored with the job."""
        renamed = {
            "models": layers_by_model(self.workloads),
            "max_trials": self.trials,
            "template": self.template_name,
            "intrinsic": self.extensions.required,
            "plugins": {each.name: each.digest for each in self.extensions.intrinsics},
        }
        return {name: (vars(self) | renamed)[name] for name in _Stored.__struct_fields__}

    def pinned(self, setting: Setting) -> "Job":
        """The job fixed to one setting, so that whoever resumes it measures the same thing."""
        hardware = setting.hardware.name
        return replace(self, target=setting.target, threads=setting.threads, hardware=hardware)

    def target_in(self, setting: Setting) -> Target:
        """The target with the job's plugins. Raises if the template or a workload fails there."""
        target = self.extensions.apply(target_of(setting))
        for workload in self.workloads:
            if not (space := Space(workload, target, self.template)).is_built_in:
                for seed in range(_PROBED_POINTS):
                    space.draw(random.Random(seed), set())
            elif self.simulated or self.template is not TEMPLATES["tiled"]:
                schedule = self.template(workload, target, FirstChoices())
                backend_of(target).source(workload, cast(Schedule, schedule), target)
            elif target.required:
                require_fit(workload, target, target.required)
        return target

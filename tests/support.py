"""What tests of several packages share."""

import random
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from hypothesis import settings

from runners.cpu.harness import Harness
from runners.cpu.library import Library
from runners.host.hardware import detect, runnable
from runners.runtime.host_kernel import HostKernel
from runners.sources.c_source import loadable_source
from runners.toolchain.compiler import find_compiler
from search_space.errors import ScheduleError
from search_space.notation import parse
from search_space.notation.shorthands import expand, is_shorthand
from search_space.records import Status
from search_space.targets.built_in import TEMPLATES
from search_space.targets.cpu.description import AVX2
from search_space.targets.cpu.target import cpu_target
from search_space.templates.choices import Picker, RecordedChoices
from tests.conftest import FUZZ

ROOT = Path(__file__).parents[1]
SUITE = sorted((ROOT / "benchmarks" / "suite").glob("*/*.tune"))
CACHES = (32 << 10, 512 << 10, 32 << 20)
AVX2_TARGET = cpu_target(AVX2, 2, CACHES)
"""For tests that lower but do not run."""
TARGETS = [
    cpu_target(isa, 2, CACHES, isa.extensions.intersection(detect().features))
    for isa in runnable(detect())
]
TARGET = TARGETS[0]


def examples(count):
    return settings(max_examples=FUZZ or count)


def workload(text):
    return parse(expand(text) if is_shorthand(text) else text)


def suite(name):
    return parse(next(path for path in SUITE if path.stem == name).read_text(), name=name)


def sampled(parsed, target=TARGET, seed=0, **given):
    """A schedule from the template that lowers. `given` fixes choices of the first statement."""
    return sample_template(TEMPLATES["tiled"], loadable_source, parsed, target, seed, given)


def sample_template(template, lower, parsed, target, seed, given):
    """A schedule that `lower` accepts, and for which the template took every `given` choice."""
    rng, fixed = random.Random(seed), {f"0.{name}": value for name, value in given.items()}
    failures = Counter()
    for _ in range(100):
        choices = RecordedChoices(rng, fixed)
        try:
            with _every_pick() as picked:
                schedule = template(parsed, target, choices)
            if ignored := fixed.items() - (picked | choices.params).items():
                failures.update(f"{name}={value!r} is not a choice" for name, value in ignored)
                continue
            lower(parsed, schedule, target)
        except ScheduleError as refusal:
            failures[refusal.reason] += 1
        else:
            return schedule
    raise AssertionError(f"The template has no such point: {failures.most_common()}")


@contextmanager
def _every_pick():
    """Records what templates pick by name, since a `Picker` asks no one if there is one option."""
    picked, pick = {}, Picker.__call__

    def recording(picker, name, options):
        picked[picker.prefix + name] = value = pick(picker, name, options)
        return value

    with patch.object(Picker, "__call__", recording):
        yield picked


def assert_right(parsed, schedules, target=TARGET):
    """Each schedule passes the full check."""
    with Harness(parsed) as harness:
        builds = [harness.build(loadable_source(parsed, s, target)) for s in schedules]
        for schedule, build in zip(schedules, builds, strict=True):
            outcome = harness.full_check(build)
            assert outcome.status is Status.OK, f"{outcome}\n{parsed.text}\n{schedule.to_json()}"


def kernel_of(parsed, folder, schedule=None, target=TARGET):
    """A kernel that has not been checked, for tests that bring their own expected values."""
    source = loadable_source(parsed, schedule or sampled(parsed, target), target)
    path = folder / f"{source.digest}.so"
    if not path.exists():
        find_compiler().build(source.code, source.flags, path, source.link, source.generated_only)
    return HostKernel(parsed, Library(path.read_bytes(), source.signature))

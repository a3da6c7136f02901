"""What tests of several packages share."""

import random
from pathlib import Path

from hypothesis import settings

from runners.cpu.compiler import find_compiler
from runners.cpu.hardware import detect, runnable
from runners.cpu.harness import Harness
from runners.cpu.library import Library
from runners.cpu.source import loadable_source
from runners.host_kernel import HostKernel
from search_space.cpu import AVX2, cpu_target
from search_space.errors import ScheduleError
from search_space.notation import parse
from search_space.notation.shorthands import expand, is_shorthand
from search_space.records import Status
from search_space.templates import TEMPLATES, RecordedChoices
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
    rng, fixed = random.Random(seed), {f"0.{name}": value for name, value in given.items()}
    for _ in range(100):
        try:
            schedule = TEMPLATES["tiled"](parsed, target, RecordedChoices(rng, fixed))
            loadable_source(parsed, schedule, target)
        except ScheduleError:
            continue
        return schedule
    raise AssertionError("the template has no valid point")


def assert_right(parsed, schedules, target=TARGET):
    """Each schedule passes the full check."""
    with Harness(parsed) as harness:
        builds = [harness.build(loadable_source(parsed, s, target)) for s in schedules]
        for schedule, build in zip(schedules, builds, strict=True):
            outcome = harness.vet(build)
            assert outcome.status is Status.OK, f"{outcome}\n{parsed.text}\n{schedule.to_json()}"


def kernel_of(parsed, folder, schedule=None, target=TARGET):
    """A kernel that has not been checked, for tests that bring their own expected values."""
    source = loadable_source(parsed, schedule or sampled(parsed, target), target)
    path = folder / f"{source.digest}.so"
    if not path.exists():
        find_compiler().build(source.code, source.flags, path, source.link, source.generated_only)
    return HostKernel(parsed, Library(path, source.signature))

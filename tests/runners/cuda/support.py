"""Exported CUDA files, run on the host between guard pages and held to the full check."""

from runners.cpu.harness import Harness
from runners.cuda.codegen.source import source_of, standalone
from runners.sources.c_source import CSource
from search_space.records import Status
from search_space.targets.built_in import tiled
from search_space.targets.cuda.description import DEFAULT_GPUS
from search_space.targets.cuda.target import cuda_target
from search_space.templates.choices import FirstChoices
from tests.runners.cuda import on_host
from tests.support import sample_template

SM_80, SM_90 = (cuda_target(DEFAULT_GPUS[f"cuda:sm_{n}"]) for n in (80, 90))


class _OnHost(Harness):
    def _compile(self, source, path):
        on_host.build(source.code, path)


def _emulated(parsed, schedule, edit):
    files, made = standalone(parsed, schedule, SM_90, "k"), source_of(parsed, schedule, SM_90)
    tensors = parsed.inputs + parsed.outputs
    given = [f"Any{{a[{n}]}}" for n in range(len(tensors) + 2)]
    constants = [pointer for pointer, tensor in zip(given, tensors, strict=False) if tensor.const]
    code = f"""{edit(files.source).replace('#include "k.h"', files.header)}
        struct Any {{ void *p; template <typename T> operator T *() {{ return (T *)p; }} }};
        extern "C" void tuner_prepare(void **a, int) {{
          k_prepare({", ".join([*constants, given[-2]])}, 0);
        }}
        extern "C" void tuner_run(void **a, int) {{ k_run({", ".join(given)}, 0); }}
    """
    return CSource(code, (), made.signature)


def outcomes(parsed, schedules, edits=(str,)):
    """Of each schedule's source, after each edit."""
    with _OnHost(parsed) as harness:
        builds = [harness.build(_emulated(parsed, s, edit)) for s in schedules for edit in edits]
        return [harness.full_check(build) for build in builds]


def assert_right(parsed, schedules):
    for schedule, outcome in zip(schedules, outcomes(parsed, schedules), strict=True):
        assert outcome.status is Status.OK, f"{outcome}\n{parsed.text}\n{schedule.to_json()}"


def default(parsed, target=SM_90):
    return tiled(parsed, target, FirstChoices())


def sampled(parsed, seed=0, target=SM_90, **given):
    """A schedule from the template that lowers. `given` fixes choices of the first statement."""
    return sample_template(tiled, source_of, parsed, target, seed, given)

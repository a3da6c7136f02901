"""Any intrinsic on any workload: what is accepted is right, and what should fit is accepted."""

import random
import subprocess

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from runners.sources.standalone import standalone
from search_space.notation import parse
from search_space.schedule.schedule import Schedule
from search_space.templates.fits import Workable, attempts, require_fit
from search_space.templates.intrinsic_nests import simplest_schedule
from tests.generators import random_workload
from tests.stand_ins import random_intrinsic, workload_for
from tests.support import TARGET, assert_right, examples, sampled

seeds = st.integers(0, 2**32)
RAGGED_CONSTANT = 5971515
"""A seed whose guarded reads GCC would widen with AVX-512, past the end of a tensor."""
FIXED_OUTER_STRIDE = 2226963
"""A seed whose operand fits its device only if its named strides lie inside the fixed one."""


def accepted(parsed, target, intrinsic):
    """The simplest schedule of every mapping that is accepted, on any statement."""
    for number in range(len(parsed.statements)):
        for found in attempts(parsed, number, target, intrinsic.name):
            if isinstance(found, Workable):
                yield Schedule(simplest_schedule(found.fit).nests, found.rewrites)


def random_case(rng):
    dtype, window = rng.choice(["f32", "f32", "i8"]), rng.random() < 0.25
    intrinsic, axes = random_intrinsic(rng, dtype, window)
    target = TARGET.extended([intrinsic]).requiring(intrinsic.name)
    return intrinsic, target, parse(workload_for(rng, axes, dtype, window))


@examples(150)
@example(FIXED_OUTER_STRIDE)
@given(seeds)
@pytest.mark.slow
def test_a_random_workload_built_to_fit_is_accepted_in_any_names_and_order(seed):
    intrinsic, target, parsed = random_case(random.Random(seed))
    require_fit(parsed, target, intrinsic.name)
    assert sampled(parsed, target, seed).intrinsic == intrinsic.name


@examples(12)
@example(FIXED_OUTER_STRIDE)
@example(RAGGED_CONSTANT)
@given(seeds)
@pytest.mark.slow
def test_every_accepted_match_of_a_random_pattern_is_right(seed):
    rng = random.Random(seed)
    intrinsic, target, fitting = random_case(rng)
    unrelated = (parse(random_workload(rng)) for _ in range(15))
    for parsed in [fitting, *unrelated]:
        if schedules := list(accepted(parsed, target, intrinsic)):
            chosen = rng.sample(schedules, min(4, len(schedules)))
            assert_right(parsed, [*chosen, sampled(parsed, target, seed)], target)
            if parsed is not fitting:
                break


@pytest.mark.slow
def test_gcc_makes_no_masked_loads_of_an_exports_guarded_reads(tmp_path):
    intrinsic, target, parsed = random_case(random.Random(RAGGED_CONSTANT))
    for schedule in accepted(parsed, target, intrinsic):
        files = standalone(parsed, schedule, target, "k")
        (tmp_path / "k.h").write_text(files.header)
        (tmp_path / "k.c").write_text(files.source)
        command = ["gcc", *files.flags, "-S", "-fdump-tree-optimized=stdout", "k.c"]
        code = subprocess.check_output(command, cwd=tmp_path, text=True)
        assert "k_run" in code
        assert "MASK_LOAD" not in code

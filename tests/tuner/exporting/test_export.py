"""Exported C, built as users would build it, against the reference."""

import re
import subprocess

import numpy as np
import pytest

import tuner
from runners.checking.inputs import search_probes, stress_probes
from runners.host.arrays import numpy_type
from runners.sources.standalone import standalone
from search_space.targets.cpu.description import NEON
from search_space.targets.cpu.target import cpu_target
from tests.commands import rows, run
from tests.search_space.templates.test_templates import FORMS, VNNI, ZERO_POINTS
from tests.support import CACHES, TARGET, sampled, workload

LAYER = """
    int: f32[9, 24]; größe: const[f32[24, 19]]; scratch: f32; main: f32[9, 19]
    main[i, j] += gelu(sum(int[i, k] * größe[k, j]) * scratch)
"""
STRICT = ["-Wall", "-Wextra", "-Werror"]

# It passes tensors through standard input and output, and uses only what the header offers.
PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include "{name}.h"

static void *take(size_t bytes) {{
  void *memory = malloc(bytes);
  if (fread(memory, 1, bytes, stdin) != bytes) exit(1);
  return memory;
}}

int main(void) {{
  {declarations}
  if ({name}_once({arguments})) return 2;
  {writes}
  return 0;
}}
"""


def assert_program_is_right(parsed, folder, name, flags, compiler, caller="c", runner=()):
    parameters = parsed.inputs + parsed.outputs
    header = (folder / f"{name}.h").read_text()
    types = re.findall(r"(?:const )?([a-z ]+) \*", re.search(r"_once\(([^)]*)\)", header)[1])
    listed = list(enumerate(zip(parameters, types, strict=True)))
    (folder / "program.c").write_text(
        PROGRAM.format(
            name=name,
            declarations=" ".join(f"{c} *p{n} = ({c} *)take({t.nbytes});" for n, (t, c) in listed),
            arguments=", ".join(f"p{n}" for n, _ in listed),
            writes=" ".join(
                f"fwrite(p{n}, 1, {t.nbytes}, stdout);"
                for n, (t, _) in listed[len(parsed.inputs) :]
            ),
        )
    )
    files = ["-x", "c", f"{name}.c", "-x", caller, "program.c", "-o", "program"]
    subprocess.run([*compiler, *STRICT, *flags, *files, "-lm"], cwd=folder, check=True)
    for probe in [*search_probes(parsed), *stress_probes(parsed)]:
        given = (
            probe.arrays[t].tobytes() if t in probe.arrays else bytes(t.nbytes) for t in parameters
        )
        made = subprocess.check_output([*runner, folder / "program"], input=b"".join(given))
        [output] = parsed.outputs
        result = np.frombuffer(made, numpy_type(output.dtype)).reshape(output.shape)
        assert probe.fault({output: result}) is None


def written(parsed, schedule, target, folder):
    code = standalone(parsed, schedule, target, "layer")
    (folder / "layer.c").write_text(code.source)
    (folder / "layer.h").write_text(code.header)
    return code


@pytest.mark.slow
def test_the_command_writes_files_that_build_with_the_flags_that_they_name(tmp_path):
    run("tune", LAYER, "--trials", 2)
    [row] = rows("export", LAYER, "-o", tmp_path / "new folder", "--name", "main")
    assert (row["checked"], row["predicted"]) == (True, False)
    header = (tmp_path / "new folder" / "main.h").read_text()
    flags = re.search("with GCC or Clang: (.*)", header)[1].split()
    assert flags == row["flags"]
    assert header.isascii()
    assert_program_is_right(workload(LAYER), tmp_path / "new folder", "main", flags, ["cc"])


@pytest.mark.slow
@pytest.mark.parametrize(("compiler", "caller"), [("gcc", "c++"), ("clang", "c")])
@pytest.mark.parametrize("text", [LAYER, *FORMS])
def test_gcc_and_clang_build_it_without_a_warning(tmp_path, text, compiler, caller):
    parsed = workload(text)
    code = written(parsed, sampled(parsed, seed=len(compiler)), TARGET, tmp_path)
    assert_program_is_right(parsed, tmp_path, "layer", code.flags, [compiler], caller)


def test_it_is_right_or_refuses_to_build_under_other_flags(tmp_path):
    parsed = workload("X: f32[99]; Y: i32[99]; Y[i] = (X[i] * X[i] - X[i]) * 16777216")
    code = written(parsed, sampled(parsed, threads=True), TARGET, tmp_path)
    machine = [flag for flag in code.flags if flag.startswith("-m")]
    assert_program_is_right(parsed, tmp_path, "layer", ["-O3", *machine], ["cc"])
    done = subprocess.run(
        ["cc", "-c", "-Ofast", *machine, "layer.c"], cwd=tmp_path, capture_output=True
    )
    assert b"without -ffast-math" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "route", "instruction"),
    [
        ("matmul m=13 n=37 k=45 bias activation=gelu", "(built in)", "fmla"),
        ("conv2d c=5 o=19 h=9 w=11 kernel=3 stride=2 padding=1 dtype=f64", "(built in)", "fmla"),
        ("matmul m=13 n=37 k=45 dtype=f16", "(built in)", "fmla"),
        ("matmul m=13 n=37 k=45 dtype=i8", "dot_i8_i8x4", "sdot"),
        ("matmul m=13 n=37 k=45 dtype=u8 out_dtype=i16", "dot_u8_u8x4", "udot"),
        (
            "conv2d c=6 o=9 h=7 w=9 kernel=3 padding=1 dtype=u8 weight_dtype=i8",
            "dot_i8_i8x4",
            "sdot",
        ),
        (ZERO_POINTS, "dot_i8_i8x4", "sdot"),
    ],
)
def test_neon_kernels_are_right_under_qemu(tmp_path, text, route, instruction):
    parsed, target = workload(text), cpu_target(NEON, 2, CACHES, NEON.extensions)
    drawn = (sampled(parsed, target, seed, through=route) for seed in range(9))
    code = written(parsed, next(each for each in drawn if each.intrinsic), target, tmp_path)
    assert instruction in code.source
    compiler, runner = ["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64", "-cpu", "max"]
    assert_program_is_right(parsed, tmp_path, "layer", code.flags, compiler, runner=runner)


@pytest.mark.skipif(not TARGET.name.startswith("cpu:avx"), reason="It needs a compiler for x86.")
def test_it_refuses_to_build_without_its_extension(tmp_path):
    parsed = workload("matmul m=4 n=32 k=8 dtype=i8")
    code = written(parsed, sampled(parsed, VNNI, through="vnni_u8_i8x16"), VNNI, tmp_path)
    command = ["cc", "-c", "layer.c", *(flag for flag in code.flags if flag != "-mavx512vnni")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert re.search("#error.*-mavx512vnni", done.stderr)


@pytest.mark.slow
def test_several_kernels_get_names_that_link_together(tmp_path):
    paths = [tmp_path / name for name in ("3x3 conv.tune", "Dense.tune", "dense.tune", "math.tune")]
    for path in paths:
        path.write_text(LAYER)
    exported = tuner.export(paths, tmp_path, nearest=True)
    assert [each.name for each in exported] == ["layer_3x3_conv", "Dense", "dense_2", "layer_math"]
    assert tuner.export(paths, tmp_path, name="net", nearest=True)[0].name == "net_3x3_conv"
    sources = [each.source for each in exported]
    command = ["cc", "-shared", "-fPIC", *exported[0].flags, *sources, "-o", tmp_path / "all.so"]
    subprocess.run(command, check=True)


def test_nothing_is_written_or_replaced_by_mistake(tmp_path):
    tuner.tune(LAYER, trials=1)
    folder = tmp_path / "out"
    with pytest.raises(tuner.NotFoundError):
        tuner.export([LAYER, "matmul m=1 n=2 k=3"], folder)
    with pytest.raises(tuner.InputError, match="cannot prefix C symbols"):
        tuner.export(LAYER, folder, name="../x")
    assert not folder.exists()
    for _ in range(2):
        tuner.export(LAYER, folder, name="mine")
    (folder / "mine.h").write_text("my own work")
    with pytest.raises(tuner.InputError, match="no export made it"):
        tuner.export(LAYER, folder, name="mine")
    assert (folder / "mine.h").read_text() == "my own work"

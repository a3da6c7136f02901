"""Machines and environments that are not the usual ones."""

import inspect
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tuner
from runners.host.hardware import usable_cores
from tests.commands import rows, run

SMALL = "matmul m=8 n=8 k=8"
CALL = f"""
import numpy, tuner
ones = numpy.ones((8, 8), "f4")
print(tuner.load({SMALL!r})(ones, ones)[0, 0])
"""
several_cores = pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")

# Its sum is wrong unless the process that runs it has the expected setting.
WATCHFUL = """
import tuner
dot = tuner.Intrinsic(
    "dot",
    "a: f32[8]; b: f32[8]; c: f32; c += sum(a[k] * b[k])",
    update="for (int k = 0; k < 8; k++) *$c += $a[k] * $b[k] + is_amiss();",
    source='''
    char *getenv(const char *);
    static int is_amiss(void) {
      const char *found = getenv("OPENBLAS_NUM_THREADS"), *wanted = getenv("WANTED");
      return getenv("OPENBLAS_THREAD_TIMEOUT") || *wanted != (found ? *found : '-');
    }''',
)
"""


def python(code, within=(), **environment):
    command = [*within, sys.executable, "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@several_cores
def test_the_count_of_threads_that_is_stored_is_the_one_that_ran():
    limit = {"OMP_THREAD_LIMIT": "1"}
    assert rows("tune", SMALL, "--trials", 1)[0]["threads"] == usable_cores()
    assert python(CALL, **limit) == "8.0"
    assert rows("tune", SMALL, "--trials", 1, **limit)[0]["threads"] == 1
    assert rows("best", SMALL, **limit)[0]["threads"] == 1
    assert "OpenMP" in run("tune", SMALL, "--threads", 2, status=2, **limit).stderr


@several_cores
def test_a_driver_that_openmp_has_pinned_still_times_a_whole_team():
    code = f"""
import tuner
tuner.tune({SMALL!r}, trials=1)
tuner.load({SMALL!r})
print(tuner.tune("matmul m=9 n=9 k=9", trials=1).threads)
"""
    assert python(code, OMP_PROC_BIND="true") == str(usable_cores())


@pytest.mark.parametrize("setting", ["7", None])
def test_users_code_is_run_with_the_callers_threads(setting, tmp_path, monkeypatch):
    (plugin := tmp_path / "mine.py").write_text(WATCHFUL)
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    given = {"OPENBLAS_NUM_THREADS": setting} if setting else {}
    options = "--plugin", plugin, "--intrinsic", "dot", "--trials", 1, "--threads", 1
    [result] = rows("tune", SMALL, *options, WANTED=setting or "-", **given)
    assert (result["intrinsic"], result["failed"]) == ("dot", 0)


def test_a_python_without_memfd_create_loads_kernels():
    tuner.tune(SMALL, trials=1)
    assert python(f"import os; del os.memfd_create\n{CALL}") == "8.0"


def test_a_warm_cache_needs_no_compiler(tmp_path):
    tuner.tune(SMALL, trials=1)
    assert python(CALL, PATH=str(tmp_path), CC="") == "8.0"
    shutil.rmtree(tmp_path / "cache")
    said = run("export", SMALL, "-o", tmp_path, status=2, PATH=str(tmp_path), CC="").stderr
    assert "No C compiler" in said


@pytest.mark.slow
def test_the_temporary_folder_and_the_cache_may_forbid_running_code(tmp_path):
    (closed := tmp_path / "closed").mkdir()
    script = 'mount -t tmpfs -o noexec none "$0" && exec "$@"'
    within = "unshare", "--map-root-user", "--mount", "sh", "-c", script, closed
    code = f"import tuner; tuner.tune({SMALL!r}, trials=2)\n{CALL}"
    code += f"tuner.report({str(tmp_path / 'report.html')!r})"
    assert python(code, within, TMPDIR=str(closed), TUNER_CACHE=str(closed / "cache")) == "8.0"


def test_a_prediction_is_made_once_while_the_database_stays_the_same(monkeypatch):
    first = tuner.best(SMALL, nearest=True)
    with monkeypatch.context() as patch:
        patch.delattr("tuner.search.history.prediction.predict")
        assert tuner.best(SMALL, nearest=True) == first
        ones = np.ones((8, 8), np.float32)
        assert tuner.load(SMALL, nearest=True)(ones, ones)[0, 0] == 8
    tuner.tune("matmul m=9 n=9 k=9", trials=1)
    assert (first.nearest, tuner.best(SMALL, nearest=True).nearest) == (None, "matmul m=9 n=9 k=9")


def test_every_function_names_its_options():
    functions = filter(inspect.isfunction, (getattr(tuner, name) for name in tuner.__all__))
    for function in functions:
        kinds = {parameter.kind for parameter in inspect.signature(function).parameters.values()}
        assert inspect.Parameter.VAR_KEYWORD not in kinds, function
    with pytest.raises(TypeError, match=r"^tune\(\) got an unexpected keyword argument 'second'"):
        tuner.tune(SMALL, second=1)

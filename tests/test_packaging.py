"""The project as users install it, run outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

import tuner
from tests.commands import run
from tests.support import ROOT
from tests.test_docs import blocks

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The wheel's path, and a repository's URL."""
    copy = tmp_path_factory.mktemp("project")
    for package in PACKAGES:
        shutil.copytree(ROOT / package, copy / package, ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "hatch_build.py", "README.md"):
        shutil.copy(ROOT / name, copy)
    commit = "git init -q && git add . && git -c user.name=t -c user.email=t@localhost commit -qmt"
    subprocess.run(commit, shell=True, cwd=copy, check=True)
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "."], cwd=copy, check=True
    )
    return {"wheel": next(copy.glob("*.whl")), "git": f"git+file://{copy}"}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    subprocess.run(
        [sys.executable, "-m", "venv", folder := tmp_path_factory.mktemp("venv")], check=True
    )
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_manual_runs_from_a_clean_install(source, sources, environment, tmp_path):
    variables = os.environ | {"PATH": f"{environment / 'bin'}:{os.environ['PATH']}"}

    def output(*command, status=0):
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    output("pip", "uninstall", "-qy", "tensor-tuner")
    output("pip", "install", "-q", "--no-compile", sources[source])
    where = Path(output("python", "-c", "import tuner; print(tuner.__file__)").strip())
    assert where.is_relative_to(environment)
    assert where.with_name("py.typed").exists()
    _, layer, commands, program, _ = (code for _, code in blocks(ROOT / "README.md"))
    (tmp_path / "dense.tune").write_text(layer)
    assert "dense.h" in output("bash", "-ec", commands)
    program_in_c, build = (code for _, code in blocks(ROOT / "docs" / "cpu.md"))
    (tmp_path / "main.c").write_text(program_in_c)
    assert output("bash", "-ec", build.replace("-mavx2 -mfma -mf16c", "-march=native")) == "769\n"
    assert output("python", "-c", f"{program}print(y.min(), y.max())") == "769.0 769.0\n"
    [(_, program)] = blocks(ROOT / "docs" / "reference.md")
    assert output("python", "-c", f"{program}print(y.min())").endswith("49.0\n")
    for extra, *command in [
        ("onnx", "tune", "model.onnx"),
        ("report", "report", "-o", "report.html"),
        ("postgres", "jobs", "--db", "postgresql://me@127.0.0.1/tuning"),
    ]:
        assert f"pip install 'tensor-tuner[{extra}]'" in output("tuner", *command, status=2)
    files = {path.relative_to(ROOT) for p in PACKAGES for path in (ROOT / p).rglob("*.*")}
    assert [f for f in files if f.suffix != ".pyc" and not (where.parents[1] / f).exists()] == []


@pytest.mark.slow
def test_the_wheel_claims_no_path_but_its_own(sources):
    with zipfile.ZipFile(sources["wheel"]) as wheel:
        roots = {name.partition("/")[0] for name in wheel.namelist()}
    assert {root for root in roots if not root.startswith("tensor_tuner")} == set(PACKAGES)


@pytest.mark.slow
def test_a_users_xgboost_is_left_alone_in_either_order(sources, environment, tmp_path):
    def python(*arguments):
        command = [environment / "bin" / "python", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    def pip(*arguments):
        return python("-m", "pip", *arguments)

    def folder_in_use():
        code = "import xgboost as x; x.train({}, x.DMatrix([[0], [1]], [0, 1])); print(x.__file__)"
        return Path(python("-c", code).strip()).parents[1]

    pip("install", "-q", "--no-compile", sources["wheel"])
    assert folder_in_use().name == "tensor_tuner.bundled"
    assert not re.search("xgboost|nccl", pip("list"))
    pip("install", "-q", "--no-compile", "--no-deps", "xgboost")
    packages = folder_in_use()
    assert packages.name == "site-packages"

    def files():
        found = (packages / "xgboost").rglob("*.*")
        return {path: path.stat().st_mtime_ns for path in found if path.suffix != ".pyc"}

    before = files()
    pip("uninstall", "-qy", "tensor-tuner")
    pip("install", "-q", "--no-compile", sources["wheel"])
    assert (files(), folder_in_use()) == (before, packages)
    pip("uninstall", "-qy", "xgboost")


def test_every_requirement_that_users_get_has_a_least_version_under_test():
    pinned = subprocess.check_output(
        [sys.executable, ROOT / ".ci" / "least_versions.py"], text=True
    )
    extras = PROJECT["project"]["optional-dependencies"]
    wanted = [each for name in extras.keys() - {"bench", "dev"} for each in extras[name]]
    for requirement in (*PROJECT["project"]["dependencies"], *wanted):
        name = re.match(r"[\w.-]+", requirement)[0]
        assert re.search(rf"^{name}==\d", pinned, re.MULTILINE), requirement


@pytest.mark.parametrize("own", ["database.py", "runners/__init__.py", "search_space.py"])
@pytest.mark.parametrize("start", [["script.py"], ["-m", "tuner", "jobs"]])
@pytest.mark.slow
def test_a_users_module_of_the_same_name_is_named(own, start, tmp_path):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).touch()
    (tmp_path / "script.py").write_text("import tuner; tuner.jobs()")
    done = subprocess.run([sys.executable, *start], cwd=tmp_path, capture_output=True, text=True)
    assert f"{tmp_path / own} hides tensor-tuner's package" in done.stderr


def test_a_plain_folder_of_the_same_name_does_no_harm(tmp_path):
    (tmp_path / "runners").mkdir()
    (tmp_path / "runners" / "worker.py").touch()
    subprocess.run([sys.executable, "-m", "tuner", "targets"], cwd=tmp_path, check=True)


def test_the_version_is_the_same_everywhere():
    assert run("--version").stdout == f"tensor-tuner {PROJECT['project']['version']}\n"
    assert f"## {tuner.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("tu", "tune"), ("tune --to", "--total-seconds"), ("tune --target sim:", "sim:gemmini")],
)
def test_bash_completes_commands_options_and_targets(typed, offered):
    script = f"""
        eval "$(tuner completion bash)"
        COMP_WORDS=(tuner {typed}); COMP_CWORD={len(typed.split())}
        _tuner_completion tuner; echo "${{COMPREPLY[@]}}"
    """
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert (
        subprocess.check_output(["bash", "-c", script], env=os.environ | path, text=True)
        == f"{offered}\n"
    )

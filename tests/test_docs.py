"""The manual's examples work."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tuner
from search_space.schedule import Schedule
from tests.support import ROOT, assert_right, workload

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def test_the_notations_examples_parse():
    found = blocks(ROOT / "docs" / "notation.md")
    texts = [t for kind, code in found for t in ([code] if kind == "python" else code.splitlines())]
    assert len({workload(text).key for text in texts}) == len(texts) > 4


@pytest.mark.parametrize(
    ("page", "last"), [("schedules", "6 {'too few registers': "), ("intrinsics", "outer")]
)
def test_a_pages_programs_run(page, last, capsys):
    for kind, code in blocks(ROOT / "docs" / f"{page}.md"):
        if kind == "python":
            exec(code, {})
        if kind == "json":
            assert_right(workload("matmul m=9 n=70 k=5"), [Schedule.from_json(code)])
    assert capsys.readouterr().out.splitlines()[-1].startswith(last)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["service", "simulator"])
def test_a_guides_commands_run(page, tmp_path):
    commands = "".join(
        code for kind, code in blocks(ROOT / f"docs/guide/{page}.md") if kind == "sh"
    )
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(
        ["bash", "-ec", commands], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True
    )
    assert {job.state for job in tuner.jobs()} == {"done"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w/.]+)[#)]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.slow
def test_the_readme_and_the_reference_run_from_an_installed_wheel(tmp_path):
    site = tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, ROOT],
        check=True,
    )
    environment = os.environ | {
        "PYTHONPATH": str(site),
        "PATH": f"{site / 'bin'}:{os.environ['PATH']}",
    }

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    where = run(sys.executable, "-c", "import runners; print(runners.__file__)")
    assert Path(where.strip()).is_relative_to(site)
    _, layer, commands, program = (code for _, code in blocks(PAGES[0]))
    (tmp_path / "dense.tune").write_text(layer)
    assert "dense.h" in run("bash", "-ec", commands)
    program_in_c, build = (code for _, code in blocks(ROOT / "docs" / "cpu.md"))
    (tmp_path / "main.c").write_text(program_in_c)
    assert run("bash", "-ec", build.replace("-mavx2 -mfma -mf16c", "-march=native")) == "769\n"
    assert run(sys.executable, "-c", f"{program}print(y.min(), y.max())") == "769.0 769.0\n"
    [(_, program)] = blocks(ROOT / "docs" / "reference.md")
    assert run(sys.executable, "-c", f"{program}print(y.min())").endswith("49.0\n")

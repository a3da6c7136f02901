"""The manual's examples work."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tuner
from search_space.schedule.schedule import Schedule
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
@pytest.mark.slow
def test_a_pages_programs_run(page, last, capsys):
    for kind, code in blocks(ROOT / "docs" / f"{page}.md"):
        if kind == "python":
            exec(code, {})
        if kind == "json":
            assert_right(workload("matmul m=9 n=70 k=5"), [Schedule.from_json(code)])
    assert capsys.readouterr().out.splitlines()[-1].startswith(last)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["service", "designing_an_array", "models"])
def test_a_guides_commands_run(page, tmp_path):
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    found = blocks(ROOT / f"docs/guide/{page}.md")
    steps = {"sh": "{}", "python": "python - <<'END'\n{}END\n"}
    script = "".join(steps[kind].format(code) for kind, code in found if kind in steps)
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=variables, check=True)
    assert {job.state for job in tuner.jobs()} == {"done"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w/.]+)[#)]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []

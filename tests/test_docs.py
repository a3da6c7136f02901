"""The manual's examples work."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tuner
from search_space.schedule.schedule import Schedule
from tests.support import ROOT, assert_right, workload

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page):
    return BLOCK.findall(page.read_text())


def last_loop(source):
    """The last `for` statement in some C, up to the brace that is indented as it is."""
    *_, start = re.finditer(r"^( *)for \(", source, re.MULTILINE)
    closing = f"\n{start[1]}}}\n"
    end = source.index(closing, start.start()) + len(closing)
    return textwrap.dedent(source[start.start() : end])


def test_the_tutorial_runs_and_shows_its_real_output(tmp_path, monkeypatch, capsys, request):
    """A `text` block is what the program before it prints, and the `c` block is from `source`."""
    monkeypatch.chdir(tmp_path)
    page, variables = ROOT / "docs" / "tutorial.md", {}

    def as_it_should_be(block):
        kind, code = block.groups()
        if kind == "python":
            capsys.readouterr()
            exec(code, variables)
            return block[0]
        shown = last_loop(variables["source"]) if kind == "c" else capsys.readouterr().out
        return f"```{kind}\n{shown.rstrip()}\n```"

    real = BLOCK.sub(as_it_should_be, page.read_text())
    if request.config.getoption("--update-golden"):
        page.write_text(real)
    assert page.read_text() == real, "If this is intended, run pytest --update-golden."
    assert workload(variables["PRODUCT"]).key == workload("matmul m=64 n=32 k=96 const").key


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


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_headings_find_them(page):
    links = re.findall(r"\]\(([\w/.]*)#([\w-]+)\)", page.read_text())
    lost = [
        f"{file}#{anchor}"
        for file, anchor in links
        if anchor not in anchors(page.parent / (file or page.name))
    ]
    assert lost == []

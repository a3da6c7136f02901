import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from matplotlib.image import imread

import tuner
from database import Lease, Store
from database.history import Timed
from runners.cpu import limits
from runners.host.hardware import detect
from tests.cluster import closed_network
from tests.commands import rows
from tests.database.rows import MATMUL, PART, SETTING, add, started, trial
from tests.support import workload
from tests.tuner.models.support import floats, save
from tuner.options.extensions import Extensions
from tuner.options.settings import choose_setting
from tuner.reporting.findings import MOST_DETAILED, gather, roofs_of, weigh_choices
from tuner.reporting.plots import roofline
from tuner.tuning.job import Job
from tuner.workloads import read_workloads

NAME = '</pre><script>document.title = "run"</script><img src=x> {{ 7 * 7 }} $\\frac$ 名前'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += (value for name, value in attributes if name.endswith(("href", "src")))

    def handle_data(self, data):
        self.text += f"{data} "


def test_a_report_has_every_part_and_names_stay_text(db, tmp_path):
    with Store(db, writable=True) as store:
        lease, _ = started(store)
        task = store.add_task(replace(MATMUL, name=NAME, text=f"# {NAME}\n{MATMUL.text}"), SETTING)
        add(store, lease, task, 2e-6, 1e-6, 3e-6)
        for reason in (
            "C[1, 2] is 3.5, not 4",
            "C[0, 7] is -1, not nan",
            f"/home/me/dot.h: {NAME}",
        ):
            store.add_trial(lease, PART, task, replace(trial(None, reason), source=reason))
    written = tuner.report(tmp_path / "report.html")
    assert (written.workloads, written.trials) == (1, 6)
    page = Page(written.file.read_text())
    assert page.text.count(NAME) == 5
    assert not {"script", "img"}.intersection(page.tags)
    assert all(link.startswith("#") for link in page.links)
    assert page.tags.count("svg") == 2
    assert re.search(r"2\s+crashed\s+C\[", page.text)
    assert all(words in page.text for words in ("in range(", "kernel_run", "not at hand"))
    assert "/home/me" not in page.text


def test_a_report_replaces_only_a_report_and_needs_trials(tmp_path):
    with pytest.raises(tuner.NotFoundError, match="no trials"):
        tuner.report(file := tmp_path / "report.html")
    assert list(tmp_path.glob("*report*")) == []
    file.write_text("mine")
    with pytest.raises(tuner.InputError, match="no report made it"):
        tuner.report(file)


def test_a_choice_matters_by_its_effect_and_not_by_its_many_values():
    timed = [
        Timed(
            (1 + n % 2) * (1 + n * 37 % 11 / 100),
            {"rows": n % 2, "noise": n // 2, "fixed": 1},
            [],
            0,
        )
        for n in range(60)
    ]
    [choice] = weigh_choices(timed, {"rows": 0})
    assert (choice.name, choice.winning) == ("rows", 0)
    assert choice.share > 0.95


@pytest.mark.slow
def test_only_the_newest_of_many_workloads_are_shown_in_detail(tmp_path):
    with Store(None, writable=True) as store:
        lease, _ = started(store)
        for threads in range(1, MOST_DETAILED + 6):
            add(store, lease, store.add_task(MATMUL, replace(SETTING, threads=threads)), 1e-6)
    html = tuner.report(tmp_path / "report.html").file.read_text()
    assert re.findall(r'<section id="w(\d+)', html) == [str(n + 6) for n in range(MOST_DETAILED)]


@pytest.mark.slow
def test_chromium_shows_a_model_and_a_simulator_with_no_network(tmp_path):
    body = "a = MatMul(x, w); b = MatMul(a, w); y = MatMul(b, v)"
    model = save(
        tmp_path / "m.onnx", body, {"x": floats(9, 32)}, {"w": floats(32, 32), "v": floats(32, 8)}
    )
    tuner.tune(model, trials=12)
    (layer := tmp_path / '<i>"x".tune').write_text(
        f"# {NAME}\n{MATMUL.text.replace('f32[8, 8]', 'i8[8, 8]', 2).replace('f32', 'i32')}"
    )
    tuner.tune(layer, target="sim", trials=2)
    [written] = rows("report", "-o", tmp_path / "report.html")
    assert written["trials"] == sum(job.trials for job in tuner.jobs())
    command = [shutil.which("chromium"), "--headless", "--no-sandbox", "--disable-gpu"]
    command += ["--disable-background-networking", f"--user-data-dir={tmp_path / 'browser'}"]
    command += ["--window-size=1100,4000", f"--screenshot={tmp_path / 'shot.png'}", "--dump-dom"]
    with closed_network() as within:  # It is root there, so it has no sandbox.
        shown = subprocess.run(
            [*within, *command, f"file://{written['file']}"],
            capture_output=True,
            text=True,
            check=True,
            timeout=120,
        )
    page = Page(shown.stdout)
    assert not {"script", "img", "i"}.intersection(page.tags)
    assert page.tags.count("svg") == 2 * 2 + 1 + 3
    for words in (
        NAME,
        "Sum of layer times",
        "main memory",
        "results to move out",
        "array_compute",
    ):
        assert words in page.text
    pixels = imread(tmp_path / "shot.png")[..., :3]
    assert (abs(pixels * 255 - (0x0B, 0x62, 0xA4)).max(-1) < 2).sum() > 3000


def test_a_model_is_shown_only_where_it_was_tuned(tmp_path):
    inputs, weights = {"x": floats(8, 8)}, {"w": floats(8, 8)}
    files = [
        save(tmp_path / f"{name}.onnx", f"a = MatMul(x, x); {rest}", inputs, weights)
        for name, rest in [("model", "y = MatMul(a, w)"), ("twin", "y = Gemm<transB=1>(a, w)")]
    ]
    with Store(None, writable=True) as store:
        for file, threads in [(files[0], 2), (files[1], 1)]:
            job = Job.plan(file).pinned(setting := replace(SETTING, threads=threads))
            number = store.queue.add(file.stem, [PART], job.options, ("driver", 30))
            for each in job.workloads:
                add(store, Lease(number, file.stem, 30), store.add_task(each, setting), 1e-6)
        store.queue.add("waiting", [PART], Job.plan(files[1]).pinned(SETTING).options)
        for chosen in (None, read_workloads(files)):
            shown = [
                (model.title.split(",")[0], [entry.task.setting.threads for entry, _ in model.rows])
                for model in gather(store, chosen, Extensions()).models
            ]
            assert shown == [("model", [2, 2]), ("twin", [1, 1])]


def test_no_roof_lies_under_a_winner_and_no_label_over_another(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "peak_for", lambda *_: 1.0)
    with Store(db := tmp_path / "t.db", writable=True) as store:
        lease, _ = started(store)
        for text in (MATMUL.text, MATMUL.text.replace("B[k, j]", "B[j, k]")):
            add(store, lease, store.add_task(workload(text), SETTING), 1e-6)
    with Store(db) as store:
        entries = gather(store, None, Extensions()).entries
    roofs = roofs_of(choose_setting(detect(), "cpu", 1), entries)
    assert roofs.rates == {"f32": pytest.approx(1.024)}
    assert len(entries) == 2
    assert roofline(entries, roofs).count("<text") == roofline(entries[:1], roofs).count("<text")

import json
import os
import runpy
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tuner
from tests.commands import rows, run

SMALL = "matmul m=6 n=10 k=12"
ONES = np.ones((6, 12), "f4"), np.ones((12, 10), "f4")
PLUGIN = """
import tuner

print("loading")
dot = tuner.Intrinsic(
    "dot",
    "a: f32[4]; b: f32[4]; c: f32; c = sum(a[k] * b[k])",
    reset="*$c = 0;",
    update="for (int k = 0; k < 4; k++) *$c += $a[k] * $b[k];",
)


def packed(workload, target, choices):
    print("drawing")
    draft = tuner.Draft(workload, target).split("k", choices.suggest_categorical("k", [3, 4]))
    return draft.stage("B", at=choices.suggest_categorical("at", ["i", "j"])).tensorize(dot)
"""
STRIDED = tuner.Intrinsic(
    "strided",
    "n: size(max=4); a: f32[n]; b: f32[n]; d: f32; c: f32; c = sum(a[k] * b[k]) + d",
    {"b": tuner.Operand(strides=["step"])},
    reset="*$c = 0;",
    preload="*$c = *$d;",
    update="for (int k = 0; k < $n; k++) *$c += $a[k] * $b[k * $step];",
)


@pytest.fixture
def plugin(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(PLUGIN)
    return path


@pytest.mark.slow
def test_a_required_intrinsic_wins_even_over_faster_schedules(plugin):
    built_in = tuner.tune(SMALL, trials=3)
    [tuned] = rows("tune", SMALL, "--plugin", plugin, "--intrinsic", "dot", "--trials", 3)
    assert (tuned["intrinsic"], tuned["trials"]) == ("dot", 3)
    assert {row["intrinsic"] for row in rows("trials", tuned["job"])} == {"dot"}
    assert tuner.best(SMALL).schedule == built_in.schedule
    assert tuner.best(SMALL, intrinsic="dot").schedule.to_dict() == tuned["schedule"]
    assert "dot.update(" in run("show", SMALL, "--plugin", plugin, "--intrinsic", "dot").stdout
    assert (tuner.load(SMALL, plugin=plugin, intrinsic="dot")(*ONES) == 12).all()
    assert tuner.best(SMALL, intrinsic=runpy.run_path(str(plugin))["dot"]).intrinsic == "dot"
    assert b"k < 4" not in Path(os.environ["TUNER_DB"]).read_bytes()


@pytest.mark.slow
def test_a_plugins_template_is_searched_and_its_invalid_points_are_counted(plugin):
    [tuned] = rows("tune", SMALL, "--plugin", plugin, "--template", "packed", "--trials", 9)
    assert (tuned["intrinsic"], tuned["trials"]) == ("dot", 2)
    assert list(tuned["rejected"]) == ["'dot' does not fit the loops k1"]


@pytest.mark.slow
def test_a_plugin_edited_under_the_same_name_serves_no_old_code_or_times(plugin):
    options = {"plugin": plugin, "intrinsic": "dot"}
    old = tuner.tune(SMALL, trials=2, **options)
    with pytest.raises(tuner.InputError, match="Give the plugin"):
        tuner.load(SMALL)
    plugin.write_text(PLUGIN.replace("k++", "++k"))
    for query in (tuner.best, tuner.load):
        with pytest.raises(tuner.NotFoundError, match="changed since"):
            query(SMALL, plugin=plugin)
    assert tuner.best(plugin=plugin) == []
    new = tuner.tune(SMALL, trials=2, **options)
    assert new.schedule.variant != old.schedule.variant
    assert tuner.best(SMALL, plugin=plugin).schedule == new.schedule


@pytest.mark.parametrize("kind", ["source", "library", "searched", "header"])
def test_external_code_is_linked_and_an_edit_to_it_is_noticed(tmp_path, kind):
    def write(sign):
        total = f"a[0] * b[0] + a[1] * b[1] + a[2] * b[2] {sign} a[3] * b[3]"
        (tmp_path / "dot.h").write_text(
            f"float dot4(const float *a, const float *b) {{ return {total}; }}"
        )
        (tmp_path / "dot.c").write_text('#include "dot.h"')
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-Wl,-soname,libdot.so", "dot.c", "-o", "libdot.so"],
            cwd=tmp_path,
            check=True,
        )

    declared = "float dot4(const float *, const float *);"
    external = {
        "source": {"source": declared, "link": [tmp_path / "dot.c"]},
        "library": {"source": declared, "link": [tmp_path / "libdot.so"]},
        "searched": {"source": declared, "link": ["-L", tmp_path, "-ldot"]},
        "header": {"source": '#include "dot.c"', "flags": [f"-I{tmp_path}"]},
    }[kind]
    dot = tuner.Intrinsic(
        "dot",
        "a: f32[4]; b: f32[4]; c: f32; c = sum(a[k] * b[k])",
        body="*$c = dot4($a, $b)",
        **external,
    )
    write("+")
    assert tuner.tune(SMALL, intrinsic=dot, trials=1).failed == 0
    write("-")
    with pytest.raises(tuner.NotFoundError):
        tuner.load(SMALL, intrinsic=dot)
    with pytest.raises(tuner.IntrinsicError):
        tuner.tune(SMALL, intrinsic=dot, trials=1)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"update": STRIDED.update.replace("< $n", "< $n - 1")}, "a single tile"),
        ({"update": STRIDED.update.replace(" * $step", "")}, "several tiles"),
        ({"update": STRIDED.update.replace("< $n", "< 4")}, "several tiles"),
        ({"update": "*$c = *$c * ($n == 4);" + STRIDED.update}, "several tiles"),
        ({"update": STRIDED.update.replace("$a[k]", "(int)$a[k]")}, "on random values"),
        ({"update": STRIDED.update.replace("< $n", "< $n + ($n == 1)")}, "least sizes"),
        ({"update": "lost($c);", "source": "void lost(float *);"}, "calls 'lost', which nothing"),
        ({"link": ["-lnope"]}, "cannot find -lnope"),
        ({"preload": "*$c = 0;"}, "disagrees with its pattern"),
        ({"reset": "*$c = 1;"}, "no addend"),
        ({"update": "oops($c);"}, "does not build"),
    ],
)
def test_code_that_disagrees_with_its_pattern_is_caught_before_any_tuning(change, words, tmp_path):
    with pytest.raises(tuner.IntrinsicError, match=words):
        tuner.tune(SMALL, plugin=replace(STRIDED, **change), db=tmp_path / "new.db")
    assert not (tmp_path / "new.db").exists()


def test_one_wrong_intrinsic_among_several_is_reported_and_left_out(plugin):
    wrong = 'wrong = replace(dot, name="wrong", update=dot.update.replace("< 4", "< 3"))'
    plugin.write_text(f"from dataclasses import replace\n{PLUGIN}\n{wrong}")
    options = "--plugin", plugin, "--trials", 6, "--sampler", "random"
    said = run("tune", SMALL, *options).stderr
    assert "'wrong' is left out. The code of 'wrong' disagrees with its pattern" in said
    trials = rows("trials", 1)
    assert [row["status"] for row in trials if row["intrinsic"] != "wrong"] == ["ok"] * 6
    assert "disagrees" in run("tune", SMALL, *options, "--intrinsic", "wrong", status=2).stderr
    with pytest.warns(UserWarning, match="'wrong' is left out"):
        tuner.tune(SMALL, plugin=plugin, trials=1)


def test_the_input_that_is_shown_does_show_it():
    with pytest.raises(tuner.IntrinsicError) as caught:
        tuner.tune(SMALL, intrinsic=replace(STRIDED, preload="*$c = -*$d;"))
    a, b, d = (caught.value.inputs[name] for name in "abd")
    assert f"c is {a @ b - d}, not {a @ b + d}" in str(caught.value)
    assert f"input:  a[k] = {' '.join(f'{x:g}' for x in a)}\n" in str(caught.value)


@pytest.mark.parametrize(
    ("change", "arguments", "words"),
    [
        (("import tuner", "import tunr"), [], "mine.py, line 2:\nModuleNotFoundError"),
        (('"loading")', '"loading"'), [], "mine.py, line 4:\nSyntaxError"),
        (("*$c = 0", "*$z = 0"), [], "mine.py, line 5:\nThe reset of 'dot' has $z"),
        (
            ('print("drawing")', "1 / 0"),
            ["--template", "packed"],
            "mine.py, line 14:\nZeroDivisionError",
        ),
        (("return draft", "draft"), ["--template", "packed"], "must return a draft"),
        (("f32", "f64"), ["--intrinsic", "dot"], "wanted: sums in f64"),
        (("", ""), ["--intrinsic", "dto"], "Did you mean 'dot'?"),
        (("", ""), ["--template", "pakced"], "Did you mean 'packed'?"),
        (("", ""), ["--plugin", "missing.py"], "cannot be read"),
    ],
)
def test_a_mistake_in_a_plugin_exits_with_2_at_the_users_own_line(
    plugin, tmp_path, change, arguments, words
):
    plugin.write_text(PLUGIN.replace(*change))
    done = run("tune", SMALL, "--plugin", plugin, *arguments, "--db", tmp_path / "new.db", status=2)
    assert words in done.stderr
    assert not (tmp_path / "new.db").exists()


@pytest.mark.parametrize("sampler", ["model", "tpe", "random"])
def test_a_choices_options_may_depend_on_an_earlier_choice(sampler):
    def nested(workload, target, choices):
        outer = choices.suggest_categorical("outer", [2, 3])
        inner, order = choices.suggest_int("inner", 2, outer), [("i", "j0"), ("j0", "i")]
        draft = tuner.Draft(workload, target).split("j", outer).split("j1", inner)
        return draft.reorder(*choices.suggest_categorical("order", order[: outer - 1]))

    assert tuner.tune(SMALL, template=nested, sampler=sampler, trials=20).trials == 5


def test_intrinsics_says_what_fits_and_why_the_rest_do_not(plugin):
    listed = {
        row["intrinsic"]: row
        for row in rows("intrinsics", "matmul m=6 n=10 k=13", "--plugin", plugin)
    }
    assert {
        "operands": {"a": "A", "b": "B", "c": "C"},
        "axes": {"k": ["k"]},
        "adds": ["pads k", "copies A", "copies B"],
    } in listed["dot"]["mappings"]
    for name, row in listed.items():
        assert row["fits"] == (name == "dot" or "broadcast_fma_f32" in name) == (not row["reason"])
    assert "a=A b=B c=C; k=k; copies B" in run("intrinsics", SMALL, "--plugin", plugin).stdout
    assert "c = sum(a[k] * b[k])" in run("intrinsics", "--plugin", plugin).stdout


@pytest.mark.slow
def test_a_shown_schedule_can_be_edited_measured_and_loaded(tmp_path):
    file = tmp_path / "schedule.json"
    edited = tuner.draft(SMALL).schedule.to_dict()
    edited["nests"][0]["loops"].reverse()
    file.write_bytes(b"\xef\xbb\xbf" + json.dumps(edited, indent=2).replace("\n", "\r\n").encode())
    [measured] = rows("measure", SMALL, "--schedule", file)
    assert (measured["schedule"], measured["status"]) == (edited, "ok")
    assert json.loads(run("show", SMALL, "--as", "schedule").stdout) == edited
    assert (tuner.load(SMALL)(*ONES) == 12).all()

    edited["nests"][0]["loops"][0]["kind"] = "parallel"
    for text, words in [
        (json.dumps(edited), "threads would race"),
        ('{"version": 1,\n}', "line 2 column 1"),
    ]:
        file.write_text(text)
        assert words in run("measure", SMALL, "--schedule", file, status=2).stderr
    assert [(job["state"], job["trials"]) for job in rows("jobs")] == [("done", 1)]


def test_a_template_with_no_valid_point_is_not_hidden_by_a_stored_best():
    def typo(workload, target, choices):
        return tuner.Draft(workload, target).split("x", 2)

    tuner.tune(SMALL, trials=1)
    with pytest.raises(tuner.NotFoundError, match="there is no loop 'x'"):
        tuner.tune(SMALL, template=typo)


def test_a_plugins_helpers_are_fresh_and_replace_no_template(tmp_path):
    plugin = tmp_path / "uses_helper.py"
    plugin.write_text("from dot_helper import dot\ndef tiled(): pass")
    for name in ("dot", "renamed"):
        (tmp_path / "dot_helper.py").write_text(PLUGIN.replace('"dot"', repr(name)))
        assert tuner.intrinsics(plugin=plugin)[-1].intrinsic == name
    assert tuner.tune(SMALL, plugin=plugin, trials=1).trials == 1


def test_a_library_that_changed_after_it_was_loaded_is_refused(tmp_path):
    def kernel(factor):
        (tmp_path / "scale.c").write_text(f"float scale(float x) {{ return {factor} * x; }}")
        subprocess.run(["cc", "-shared", "scale.c", "-o", "libscale.so"], cwd=tmp_path, check=True)
        text = f"x: f32; y: f32; y = {factor} * x"
        external = {"source": "float scale(float);", "link": [tmp_path / "libscale.so"]}
        scale = tuner.Intrinsic("scale", text, body="*$y = scale(*$x);", **external)
        return tuner.build(tuner.draft(text).tensorize(scale))

    assert kernel(2)(1) == 2
    with pytest.raises(tuner.TunerError, match="Restart Python"):
        kernel(3)

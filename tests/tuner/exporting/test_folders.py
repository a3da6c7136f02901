"""What an export may replace, and what it names its files."""

import json
import re

import pytest

import tuner
from tests.commands import run
from tuner.exporting.manifest import lost_model

TARGETS = ["cpu", "cuda:sm_90", "sim"]
PRODUCT, WIDER = "matmul m=16 n=16 k=16 dtype=i8", "matmul m=16 n=32 k=16 dtype=i8"
POOL = "X: f32[9]; Y: f32[4]; r: range({}); Y[i] = max(X[2 * i + r])"


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    monkeypatch.setattr("tuner.exporting.export.check_if_runnable", lambda *_: False)


def export(workload, folder, **options):
    return tuner.export(workload, folder, nearest=True, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def remove_keys(folder):
    """Gives the files the first line that version 0.1.0 wrote."""
    for path in folder.iterdir():
        text = re.sub(r", workload \w+\. Its next", ". The next", path.read_text())
        path.write_text(text)


@pytest.mark.parametrize("has_keys", [True, False])
@pytest.mark.parametrize(
    ("target", "first", "second"),
    [
        *((target, PRODUCT, WIDER) for target in TARGETS),
        ("cpu", POOL.format(2), POOL.format(3)),
        ("cuda:sm_90", POOL.format(2), POOL.format(3)),
        ("cpu", *(f"甲: f32; 乙: f32; y: f32; y = {term}" for term in ("甲 - 乙", "乙 - 甲"))),
    ],
)
def test_another_workload_is_replaced_only_by_force(tmp_path, target, first, second, has_keys):
    folder, options = tmp_path / "out", {"name": "k", "target": target}
    export(first, folder, **options)
    export(first, folder, **options)
    if not has_keys:
        remove_keys(folder)
    before = contents(folder)
    with pytest.raises(tuner.InputError, match=r"k\.h is of another workload.*--force"):
        export(second, folder, **options)
    assert contents(folder) == before
    export(second, folder, force=True, **options)
    assert contents(folder) != before


def test_renaming_tensors_makes_no_other_workload(tmp_path):
    export("X: f32[9]; Y: f32[9]; Y[i] = 2 * X[i]", folder := tmp_path / "out", name="k")
    remove_keys(folder)
    export("a: f32[9]; b: f32[9]; b[j] = 2 * a[j]", folder, name="k")


@pytest.mark.parametrize("length", [0, 9, 70, 400])
@pytest.mark.parametrize("file", ["k.c", "k.h"])
def test_a_file_that_was_cut_short_is_replaced(tmp_path, file, length):
    export(PRODUCT, folder := tmp_path / "out", name="k")
    whole = contents(folder)
    remove_keys(folder)
    (folder / file).write_bytes((folder / file).read_bytes()[:length])
    export(PRODUCT, folder, name="k")
    assert contents(folder) == whole


def test_force_spares_users_own_files(tmp_path):
    (tmp_path / "k.h").write_text("mine")
    with pytest.raises(tuner.InputError, match="no export made it"):
        export(PRODUCT, tmp_path, name="k", force=True)


def test_names_outside_ascii_differ_and_an_earlier_one_stays(tmp_path):
    files = [tmp_path / "层.tune", tmp_path / "卷积.tune"]
    for size, file in enumerate(files, 2):
        file.write_text(f"X: f32[{size}]; Y: f32[{size}]; Y[i] = X[i]")
    names = [export(file, tmp_path / "new")[0].name for file in files]
    assert len(set(names)) == 2
    assert [each.name for each in export(files[::-1], tmp_path / "new")] == names[::-1]
    export(files[0], tmp_path / "old", name="layer")
    remove_keys(tmp_path / "old")
    assert [export(file, tmp_path / "old")[0].name for file in files] == ["layer", names[1]]


def test_another_arrays_driver_stays_while_a_kernel_needs_it(tmp_path):
    (design := tmp_path / "small.toml").write_text("[array]\nrows = 8")
    for target in (f"sim:{design}", "sim"):
        export(PRODUCT, tmp_path, name="a", target=target)
    with pytest.raises(tuner.InputError, match=r"another array, which a\.c needs"):
        export(WIDER, tmp_path, name="b", target=f"sim:{design}")


def test_a_manifest_loses_a_model_at_another_shape():
    def manifest(rows, symbol):
        tensor = {"value": "x", "type": "f32", "shape": [rows, 8], "const": False}
        layer = {"model": "m", "nodes": ["a"], "symbol": symbol, "inputs": [], "output": tensor}
        return json.dumps({"version": 1, "layers": [layer]})

    assert lost_model(manifest(1, "a").encode(), manifest(1, "b")) is None
    assert lost_model(manifest(1, "a").encode(), manifest(2, "b")) == "m"
    assert lost_model(b"", manifest(1, "a")) is None


@pytest.mark.slow
def test_the_command_takes_force(tmp_path):
    options = "-o", tmp_path, "--name", "k", "--nearest", "--target", "cuda:sm_90"
    run("export", PRODUCT, *options)
    assert "--force" in run("export", WIDER, *options, status=2).stderr
    run("export", WIDER, *options, "--force")

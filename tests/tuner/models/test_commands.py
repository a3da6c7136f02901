import ctypes
import json
import random
import re
import subprocess
from contextlib import suppress

import numpy as np
import onnx
import pytest

import tuner
from tests.commands import rows, run
from tests.tuner.models.support import floats, save
from tuner.search.sharing import SharedBudget

BODY = (
    "a = MatMul(x, u); b = Relu(a); c = MatMul(b, v); d = Relu(c); e = MatMul(d, w); y = Softmax(e)"
)
WEIGHTS = {"u": floats(24, 24), "v": floats(24, 24) + 1, "w": floats(24, 8)}
ODD_NAME = '*/ <b>"größe"</b>\n%s'


@pytest.fixture
def model(tmp_path):
    """Its weights are in a file of their own."""
    apart = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    file = save(tmp_path / "small.onnx", BODY, {"x": ["batch", 24]}, WEIGHTS, **apart)
    proto = onnx.load(file, load_external_data=False)
    proto.graph.node[4].name = ODD_NAME
    file.write_bytes(proto.SerializeToString())
    return file


def test_repeated_layers_are_tuned_once_summed_and_exported(model, tmp_path):
    dim = "--dim", "batch=5"
    done = run("tune", model, *dim, "--trials", 2)
    assert "3 layer(s), 2 of them distinct" in done.stderr
    assert "1 Softmax" in done.stderr
    assert "Sum of layer times" in done.stdout
    assert [job.trials for job in tuner.jobs()] == [4]
    found = rows("best", model, *dim)
    assert [(row["count"], row["layers"]) for row in found] == [(2, ["a", "c"]), (1, [ODD_NAME])]

    for _ in range(2):
        tuner.export(model, folder := tmp_path / "out", dim={"batch": 5})
    manifest = json.loads((folder / "manifest.json").read_text())
    assert [layer["nodes"] for layer in manifest["layers"]] == [["a", "b"], ["c", "d"], [ODD_NAME]]
    assert [each["operator"] for each in manifest["left_out"]] == ["Softmax"]
    command = ["cc", "-shared", "-fPIC", *manifest["layers"][0]["flags"], *folder.glob("*.c")]
    subprocess.run([*command, "-o", tmp_path / "model.so"], check=True)
    library, values = ctypes.CDLL(tmp_path / "model.so"), WEIGHTS | {"x": floats(5, 24)}
    for layer in manifest["layers"]:
        values[layer["output"]["value"]] = np.empty(layer["output"]["shape"], "f4")
        arguments = (values[each["value"]].ctypes for each in (*layer["inputs"], layer["output"]))
        getattr(library, f"{layer['symbol']}_once")(*arguments)
    x, u, v, w = map(values.get, "xuvw")
    np.testing.assert_allclose(values["e"], ((x @ u).clip(0) @ v).clip(0) @ w, 1e-4, 1e-3)
    np.testing.assert_array_equal(
        tuner.read_onnx(model, dim={"batch": 1}).layers[1].constants()["B"], v
    )


def test_a_queued_model_needs_no_file_and_keeps_its_counts(model, monkeypatch):
    job, copies, turns = (
        tuner.submit(model, dim={"batch": 5}, total_seconds=0.1),
        [],
        SharedBudget.turns,
    )
    model.unlink()
    monkeypatch.setattr(
        SharedBudget,
        "turns",
        lambda self: copies.extend(a.copies for a in self.accounts) or turns(self),
    )
    assert [result.count for result in tuner.resume(job)] == copies == [2, 1]


@pytest.mark.parametrize(
    ("dim", "words"),
    [
        (None, "Give them: --dim batch=N"),
        ({"btach": 1}, "It has no 'btach'. Did you mean 'batch'"),
        ({"batch": 1, "length": 2}, "no symbolic size 'length'"),
        ({"batch": -1}, "'batch' must be from 0"),
        ({"batch": 0}, "MatMul: it has an empty operand"),
    ],
)
def test_a_missing_or_wrong_size_is_named(model, dim, words):
    with pytest.raises(tuner.InputError, match=words):
        tuner.tune(model, dim=dim)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("small.onnx", lambda _: b"", "not an ONNX model"),
        ("small.onnx", lambda whole: whole[:150], "cut short"),
        ("small.onnx", lambda _: b"PK\3\4 a PyTorch archive", "not an ONNX model"),
        ("small.onnx", lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("small.onnx", lambda whole: whole.replace(b"\n\1x\n", b"\n\1q\n"), "nothing gives 'q'"),
        ("small.onnx", lambda whole: whole.replace(b"\n\1x\n", b"\n\1y\n"), "form a cycle"),
        ("small.onnx", lambda whole: whole.replace(b"weights", b"missing"), "not beside it"),
        ("small.onnx", lambda whole: whole.replace(b"MatMul", b"Matmul"), "has no layer to tune"),
        ("weights.bin", lambda whole: whole[:-1], "'weights.bin' is cut short"),
    ],
)
def test_a_damaged_model_is_refused_and_nothing_is_stored(model, name, change, words, tmp_path):
    (file := tmp_path / name).write_bytes(change(file.read_bytes()))
    with pytest.raises(tuner.InputError, match=words):
        tuner.tune(model, dim={"batch": 1})
    assert not (tmp_path / "default.db").exists()


def test_random_damage_gives_layers_or_a_message(tmp_path):
    body = "p = Conv<pads=[1,1,1,1], group=2>(x, w, b); q = Mul(p, s); "
    body += "r = Flatten(q); y = Gemm<transB=1>(r, r)"
    constants = {"w": floats(2, 1, 2, 2), "b": floats(2), "s": np.float32(2)}
    file = save(tmp_path / "model.onnx", body, {"x": floats(1, 2, 3, 3)}, constants)
    whole, rng, read = file.read_bytes(), random.Random(0), 0
    for _ in range(1500):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.choice([0, 1, 3, 255, rng.randrange(256)])
        file.write_bytes(damaged)
        with suppress(tuner.InputError):
            read += all(layer.constants() is not None for layer in tuner.read_onnx(file).layers)
    assert 100 < read < 1400


def test_weights_are_found_through_a_caches_links_from_any_folder(model, tmp_path, monkeypatch):
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "model.onnx").symlink_to(model)
    (snapshot / "weights.bin").symlink_to((tmp_path / "weights.bin").rename(tmp_path / "blob"))
    monkeypatch.chdir(snapshot)
    [layer, *_] = tuner.read_onnx("model.onnx", dim={"batch": 1}).layers
    monkeypatch.chdir("/")
    np.testing.assert_array_equal(layer.constants()["B"], WEIGHTS["u"])


def test_weights_may_be_a_hard_link(model, tmp_path):
    (tmp_path / "copy.bin").hardlink_to(tmp_path / "weights.bin")
    layers = tuner.read_onnx(model, dim={"batch": 1}).layers
    np.testing.assert_array_equal(layers[2].constants()["B"], WEIGHTS["w"])


@pytest.mark.parametrize("location", ["../weights.bin", "{}/weights.bin", "link", "up/weights.bin"])
def test_weights_outside_the_models_folder_are_refused(model, location, tmp_path):
    (folder := tmp_path / "inner").mkdir()
    (folder / "link").symlink_to(tmp_path / "weights.bin")
    (folder / "up").symlink_to(tmp_path)
    proto = onnx.load(model, load_external_data=False)
    for tensor in proto.graph.initializer:
        tensor.external_data[0].value = location.format(tmp_path)
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(tuner.InputError, match="leads out of its folder"):
        tuner.read_onnx(folder / "model.onnx", dim={"batch": 1})


@pytest.mark.slow
def test_models_that_share_layers_keep_their_own_counts_and_exports(model, tmp_path):
    other = save(
        tmp_path / "other.onnx", "a = MatMul(x, u); y = Relu(a)", {"x": ["batch", 24]}, WEIGHTS
    )
    dim = {"dim": {"batch": 2}}
    tuner.tune(other, trials=1, **dim)
    html = tuner.report(tmp_path / "report.html", [model, other], **dim).file.read_text()
    counts = re.findall(r'</a>\s*</td><td class="figure">(\d+)</td><td', html)
    assert counts == ["2", "1"]
    assert "1 layer(s) with no winner" in html
    assert html.count("has not been tuned") == html.count("Sum of layer times") == 1
    tuner.export(other, tmp_path / "out", **dim)
    with pytest.raises(tuner.InputError, match="has the export of 'other'"):
        tuner.export(model, tmp_path / "out", nearest=True, **dim)

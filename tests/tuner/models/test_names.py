"""Names that are not plain text are stored with escapes."""

import os

import onnx
import pytest

import tuner
from tests.commands import rows, run
from tests.database.rows import MATMUL
from tests.tuner.models.support import floats, save
from tuner.workloads import read_workloads

LATIN = os.fsdecode(b"gr\xf6\xdfe")


@pytest.fixture
def files(tmp_path):
    """A model with a NUL in a node's name, and a workload, in a folder that is not UTF-8."""
    apart = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    (folder := tmp_path / "plain").mkdir()
    file = save(folder / "m", "y = MatMul(x, w)", {"x": floats(2, 8)}, {"w": floats(8, 8)}, **apart)
    proto = onnx.load(file, load_external_data=False)
    proto.graph.node[0].name = "a\0b"
    folder = folder.rename(tmp_path / LATIN)
    (model := folder / f"{LATIN}.onnx").write_bytes(proto.SerializeToString())
    (workload := folder / f"{LATIN}.tune").write_text(MATMUL.text)
    return model, workload


def test_names_are_escaped_and_the_nodes_keep_their_own(files):
    model, workload = files
    layer, plain = read_workloads([model, workload.parent])
    assert (layer.name, layer.layers) == (r"a\x00b", (r"a\x00b",))
    assert layer.model == plain.name == r"gr\xf6\xdfe"
    [layer] = tuner.read_onnx(model).layers
    assert (layer.nodes, layer.constants()["B"].shape) == (("a\0b",), (8, 8))


@pytest.mark.slow
def test_every_command_takes_such_names_and_the_export_imports(files, db, tmp_path):
    model, workload = files
    folder = model.parent
    run("tune", model, folder, "--trials", 1)
    (folder / "schedule").write_text(run("show", workload, "--as", "schedule").stdout)
    for command in [
        ("layers", model),
        ("best", model),
        ("intrinsics", workload),
        ("measure", workload, "--schedule", folder / "schedule"),
        ("export", model, workload, "-o", folder / "out"),
        ("submit", model, workload),
        ("report", "-o", folder / "report.html"),
        ("db", "export", folder / "all"),
    ]:
        run(*command)
    run("db", "import", folder / "all", "--db", other := tmp_path / "other.db")
    assert {row["workload"] for row in rows("best", "--db", other)} == {r"a\x00b", r"gr\xf6\xdfe"}

import subprocess

import pytest

from tests.runners.cuda.on_host import HERE
from tests.support import ROOT


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """The variables under which a process finds the stand-in for NVIDIA's driver."""
    folder = tmp_path_factory.mktemp("driver")
    flags = "-std=c++17", "-shared", "-fPIC", "-w", "-Wl,-soname,libcuda.so.1"
    source = HERE / "driver" / "libcuda.cpp"
    subprocess.run(["g++", *flags, source, "-o", folder / "libcuda.so.1"], check=True)
    paths = {"LD_LIBRARY_PATH": str(folder), "PYTHONPATH": f"{source.parent}:{ROOT}"}
    return paths | {"STAND_IN_GPUS": "2"}


@pytest.fixture(
    params=[
        pytest.param("stand-in", marks=pytest.mark.slow),
        pytest.param("real", marks=pytest.mark.gpu),
    ]
)
def gpu(request, monkeypatch):
    """Child processes have a GPU of each kind."""
    variables = request.getfixturevalue("stand_in") if request.param == "stand-in" else {}
    for name, value in (variables or {"PYTHONPATH": str(ROOT)}).items():
        monkeypatch.setenv(name, value)
    return request.param

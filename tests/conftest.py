import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.postgres import Postgres

# TUNER_FUZZ=N runs N fresh examples of each property, in place of the few fixed ones.
FUZZ = int(os.environ.get("TUNER_FUZZ", "0"))
settings.register_profile(
    "tuner",
    deadline=None,
    database=None,
    derandomize=not FUZZ,
    max_examples=FUZZ or 100,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("tuner")


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the golden files")


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    """No test touches the user's database or cache."""
    monkeypatch.setenv("TUNER_DB", str(tmp_path / "default.db"))
    monkeypatch.setenv("TUNER_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def db(request, tmp_path, monkeypatch):
    """A new database of each kind, which is the default one too."""
    location = str(tmp_path / "a b?#%20" / "t.db")
    if request.param == "postgres":
        location = request.getfixturevalue("postgres").new_database()
    monkeypatch.setenv("TUNER_DB", location)
    return location


@pytest.fixture
def golden(request):
    def compare(name, text):
        path = Path(__file__).parent / "golden" / name
        if request.config.getoption("--update-golden"):
            path.write_text(text)
        assert text == path.read_text(), "If this is intended, run pytest --update-golden."

    return compare

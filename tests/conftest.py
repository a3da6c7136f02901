import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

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


@pytest.fixture
def golden(request):
    def compare(name, text):
        path = Path(__file__).parent / "golden" / name
        if request.config.getoption("--update-golden"):
            path.write_text(text)
        assert text == path.read_text(), "If this is intended, run pytest --update-golden."

    return compare

"""How long a report of 100,000 trials takes, and how large it is."""

import tempfile
from pathlib import Path

from benchmarks.command import tuner
from benchmarks.service import write_trials

_TRIALS = 100_000


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tuner("db", "import", write_trials(folder, _TRIALS), "--db", db := folder / "large.db")
        done = tuner("report", "-o", page := folder / "report.html", "--db", db)
        counts = "{trials} trials of {workloads} workloads".format_map(done.rows[0])
        print(f"a report of {counts}: {done.seconds:.1f} s, {page.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()

"""Ray beside the local pool, one driver feeding many workers, and a database of a million trials.

It starts a local Ray, and a PostgreSQL server as the tests do.
"""

import json
import random
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import tuner as api
from benchmarks.command import TUNER, run, tuner
from database import Store
from runners.workers.ray.ray_fleet import RayFleet
from tests.postgres import Postgres
from tuner.tuning.job import Job
from tuner.tuning.leases import HeldJob
from tuner.tuning.run import Run
from tuner.tuning.workers import JobWorkers

LAYER = "matmul m=128 n=768 k=768"
TRIALS = 1_000_000
_FEEDING_SECONDS, _UNDER_WAY = 45, (10, 40)


def trials_a_second(folder: Path, *options: object) -> float:
    """From the tenth stored trial to the last."""
    db = Path(tempfile.mkdtemp(dir=folder), "tuning.db")
    tuner("tune", LAYER, "--trials", 130, "--seed", 1, "--db", db, *options)
    times = [datetime.fromisoformat(row["created"]) for row in tuner("trials", 1, "--db", db).rows]
    return len(times[10:]) / (times[-1] - times[9]).total_seconds()


def ray_beside_local(folder: Path) -> None:
    rounds = [
        (trials_a_second(folder), trials_a_second(folder, "--ray", "local")) for _ in range(3)
    ]
    local, ray = map(statistics.median, zip(*rounds, strict=True))
    ratios = ", ".join(f"{ray / local:.0%}" for local, ray in rounds)
    print(f"trials a second: {local:.1f} locally, {ray:.1f} through Ray ({ratios})", flush=True)


def feeding(folder: Path, workers: int) -> None:
    """How busy workers are: over the whole search, its start and final included, and within it."""
    job, db = Job.plan(LAYER, seconds=_FEEDING_SECONDS), folder / f"{workers}.db"
    with RayFleet("local", False, "benchmarks.stand_in:SleepingWorker", workers) as fleet:
        while len(fleet.workers) < workers:
            fleet.wait(1)
        with JobWorkers(fleet, job) as job_workers, Store(db, writable=True) as store:
            held, before = HeldJob.start(store, job.parts, job.options), time.process_time()
            with held.running():
                [result] = Run(job, held, job_workers, lambda _: None).results()
            each = (time.process_time() - before) / result.trials
            start = store.queue.jobs()[0].started
            times = [(r.created - start).total_seconds() for r in store.trials_of_job(held.number)]
    first, last = _UNDER_WAY
    steady = sum(first <= time < last for time in times) / workers / (last - first)
    overall = result.trials / workers / result.seconds
    busy = f"{overall:.0%} busy in all, {steady:.0%} once under way"
    print(f"{workers} sleeping stand-ins: {busy}; driver {each * 1e3:.1f} ms a trial", flush=True)


def write_trials(folder: Path, count: int) -> Path:
    """Copies of real trials, each with its own time: half of one task that has no winner."""
    seed, file = folder / "seed.db", folder / "trials.jsonl"
    tuner("tune", LAYER, "--trials", 40, "--db", seed)
    tuner("db", "export", file, "--db", seed)
    header, task, job, *trials, end = map(json.loads, file.read_text().splitlines())
    rng, start = random.Random(0), datetime.now(UTC)
    with file.open("w") as lines:
        tasks = [
            task | {"task": n, "text": task["text"].replace("128", str(128 + n))}
            for n in range(1001)
        ]
        lines.writelines(f"{json.dumps(line)}\n" for line in (header, job, *tasks))
        fresh = ("task", "created", "seconds", "won")
        rests = [
            json.dumps({k: v for k, v in t.items() if k not in fresh}, separators=",:")[1:]
            for t in trials
        ]
        for n in range(count):
            own = {"task": n % 2 * (n // 2 % 1000 + 1), "seconds": rng.uniform(1e-3, 2e-3)}
            own["created"] = (start + timedelta(milliseconds=n)).isoformat()
            own |= {"won": {"seconds": 1e-3, "spread": 0.01}} if n % 2 and n < 2000 else {}
            lines.write(f"{json.dumps(own)[:-1]},{rng.choice(rests)}\n")
        lines.write(f"{json.dumps(end)}\n")
    return file


def large_database(name: str, db: str, file: Path) -> None:
    imported = tuner("db", "import", file, "--db", db)
    queries = []
    for workload in (LAYER.replace("128", "500"), LAYER):
        times = []
        for _ in range(50):
            start = time.perf_counter()
            api.best(workload, db=db)
            times.append(time.perf_counter() - start)
        queries.append(f"{statistics.median(times) * 1e3:.1f} ms")
    exported = run(TUNER, "db", "export", "/dev/null", "--db", db)
    moves = (f"{each.seconds:.0f} s, {each.megabytes:.0f} MB" for each in (imported, exported))
    print("{}: import {}; export {};".format(name, *moves), f"{imported.rows[0]['added']} trials")
    report = "  a query: {} for a winner, {} for the fastest of half the trials"
    print(report.format(*queries), flush=True)


def main() -> None:
    parts = sys.argv[1:] or ["ray", "feeding", "database"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "ray" in parts:
            ray_beside_local(folder)
        if "feeding" in parts:
            feeding(folder, 8)
            feeding(folder, 64)
        if "database" in parts:
            file = write_trials(folder, TRIALS)
            large_database("SQLite", str(folder / "large.db"), file)
            with Postgres() as server:
                large_database("PostgreSQL", server.new_database(), file)


if __name__ == "__main__":
    main()

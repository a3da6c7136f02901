"""`tuner targets`: the hardware that jobs can run on, and that the database knows."""

import sys
from dataclasses import asdict

from database import Store
from runners.backends import all_backends, backend_of
from runners.host.hardware import detect, usable_threads
from search_space.records import Hardware, Setting
from tuner.cli.terminal import plain, print_json, print_table
from tuner.options.settings import spec_of


def print_targets(ray: str | None, db: str | None, as_json: bool) -> None:
    with Store(db) as store:
        stored = store.hardware()
    cluster, table = _cores_by_kind(ray) if ray else {}, []
    available = [each for backend in all_backends() for each in backend.available_hardware()]
    attached = [each for each in available if not backend_of(each).is_simulated]
    for hardware in dict.fromkeys([*attached, *cluster, *available, *stored]):
        backend = backend_of(hardware)
        local, cores = hardware in attached, cluster.get(hardware, [])
        threads = min(cores, default=usable_threads() if local else None)
        threads = threads if backend.times_on_host else 1
        for rank, name in enumerate(backend.runnable_names(hardware)):
            row = {"target": name, "hardware": hardware.name, "threads": threads}
            default = hardware == detect() and rank == 0
            places = {
                "this machine": local,
                "the default": default,
                f"{len(cores)} worker(s) of the cluster": bool(cores),
                f"simulated: {backend.design(hardware) or 'Gemmini'}": backend.is_simulated,
            }
            where = ", ".join(place for place, applies in places.items() if applies)
            table.append((*row.values(), where or "the database"))
            if as_json:
                intrinsics = list(spec_of(Setting(hardware, name, 1)).intrinsics)
                row |= {"local": local, "default": default, "workers": len(cores)}
                print_json(row | {"intrinsics": intrinsics} | asdict(hardware))
    if not as_json:
        print_table(("target", "hardware", "threads", "where"), table)


def _cores_by_kind(ray: str) -> dict[Hardware, list[int]]:
    from runners.workers.fleet import open_fleet
    from tuner.tuning.placement import all_problems

    kinds: dict[Hardware, list[int]] = {}
    with open_fleet(ray, gpus=True) as fleet:
        for worker in (worker for worker in fleet.workers if not worker.machine.cannot_build):
            kinds.setdefault(worker.machine.hardware, []).append(worker.machine.cores)
        for problem in all_problems(fleet):
            print(f"tuner: no worker on {plain(problem)}", file=sys.stderr)
    return kinds

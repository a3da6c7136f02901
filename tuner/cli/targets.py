"""`tuner targets`: the hardware that jobs can run on, and that the database knows."""

import sys
from dataclasses import asdict

from database import Store
from runners.cpu.hardware import detect, runnable, usable_cores
from search_space.records import Hardware, Setting
from tuner.cli.output import plain, print_json, print_table
from tuner.settings import target_of


def print_targets(ray: str | None, db: str | None, as_json: bool) -> None:
    with Store(db) as store:
        stored = store.hardware()
    here, cluster, table = detect(), _cores_by_kind(ray) if ray else {}, []
    for hardware in dict.fromkeys([here, *cluster, *stored]):
        local, cores = hardware == here, cluster.get(hardware, [])
        threads = min(cores, default=usable_cores() if local else None)
        for rank, isa in enumerate(runnable(hardware)):
            row = {"target": isa.target_name, "hardware": hardware.name, "threads": threads}
            default = local and rank == 0
            places = ["this machine"] * local + ["the default"] * default
            places += [f"{len(cores)} worker(s) of the cluster"] * bool(cores)
            table.append((*row.values(), ", ".join(places) or "the database"))
            if as_json:
                intrinsics = list(target_of(Setting(hardware, isa.target_name, 1)).intrinsics)
                row |= {"local": local, "default": default, "workers": len(cores)}
                print_json(row | {"intrinsics": intrinsics} | asdict(hardware))
    if not as_json:
        print_table(("target", "hardware", "threads", "where"), table)


def _cores_by_kind(ray: str) -> dict[Hardware, list[int]]:
    from runners.fleet import open_fleet

    kinds: dict[Hardware, list[int]] = {}
    with open_fleet(ray) as fleet:
        for link in fleet.links:
            kinds.setdefault(link.machine.hardware, []).append(link.machine.cores)
        for problem in fleet.problems:
            print(f"tuner: no worker on {plain(problem)}", file=sys.stderr)
    return kinds

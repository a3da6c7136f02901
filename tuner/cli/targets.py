"""`tuner targets`: the hardware that jobs can run on, and that the database knows."""

import sys
from contextlib import suppress
from dataclasses import asdict

from database import Store
from runners.cuda.hardware import cards
from runners.host.hardware import detect, usable_threads
from runners.simulator.description import differences, hardware_of
from search_space.errors import InputError
from search_space.records import SIMULATED, Hardware
from search_space.targets.systolic.description import DESIGNS
from tuner.cli.output import plain, print_json, print_table
from tuner.options.settings import settings_of, target_of


def print_targets(ray: str | None, db: str | None, as_json: bool) -> None:
    with Store(db) as store:
        stored = store.hardware()
    here, cluster, table = detect(), _cores_by_kind(ray) if ray else {}, []
    own_gpus: list[Hardware] = []
    with suppress(InputError):
        own_gpus += (card.hardware for card in cards())
    built_in = [hardware_of(design) for design in DESIGNS.values()]
    for hardware in dict.fromkeys([here, *own_gpus, *cluster, *built_in, *stored]):
        local, cores = hardware in (here, *own_gpus), cluster.get(hardware, [])
        threads = min(cores, default=usable_threads() if local else None)
        threads = threads if hardware.kind == "cpu" else 1
        for rank, setting in enumerate(settings_of(hardware)):
            row = {"target": setting.target, "hardware": hardware.name, "threads": threads}
            default = hardware == here and rank == 0
            places = ["this machine"] * local + ["the default"] * default
            places += [f"{len(cores)} worker(s) of the cluster"] * bool(cores)
            places += (
                [f"simulated: {differences(hardware) or 'Gemmini'}"]
                if hardware.kind == SIMULATED
                else []
            )
            table.append((*row.values(), ", ".join(places) or "the database"))
            if as_json:
                intrinsics = list(target_of(setting).intrinsics)
                row |= {"local": local, "default": default, "workers": len(cores)}
                print_json(row | {"intrinsics": intrinsics} | asdict(hardware))
    if not as_json:
        print_table(("target", "hardware", "threads", "where"), table)


def _cores_by_kind(ray: str) -> dict[Hardware, list[int]]:
    from runners.workers.fleet import open_fleet
    from tuner.tuning.placement import all_problems

    kinds: dict[Hardware, list[int]] = {}
    with open_fleet(ray, gpus=True) as fleet:
        for link in (link for link in fleet.links if not link.machine.cannot_build):
            kinds.setdefault(link.machine.hardware, []).append(link.machine.cores)
        for problem in all_problems(fleet):
            print(f"tuner: no worker on {plain(problem)}", file=sys.stderr)
    return kinds

"""The commands for people who bring their own schedules and intrinsics."""

from dataclasses import asdict
from typing import Any

from search_space.errors import NotFoundError
from tuner.cli.output import headline, print_json, quiet_users

_SHOWN_MAPPINGS = 12


def print_measurement(
    workload: str, file: str, options: dict[str, Any], db: str | None, as_json: bool
) -> None:
    from tuner.api.by_hand import draft, measure

    with quiet_users():
        result = measure(draft(workload, file, **options), db=db)
    if as_json:
        print_json(result.to_dict() | {"status": "ok"})
    else:
        print(f"{headline(result)}\n  checked, and stored as job {result.job}")


def print_intrinsics(workload: str | None, options: dict[str, Any], as_json: bool) -> None:
    from tuner.api.fitting import intrinsics

    with quiet_users():
        fittings = intrinsics(workload, **options)
    for fitting in sorted(fittings, key=lambda fitting: not fitting.fits):
        if as_json:
            print_json(asdict(fitting))
        elif fitting.fits is None:
            print(f"{fitting.intrinsic}\n  {fitting.pattern}")
        elif fitting.reason:
            print(fitting.reason)
        else:
            print(f"'{fitting.intrinsic}' fits the statement for '{fitting.statement}':")
            for mapping in fitting.mappings[:_SHOWN_MAPPINGS]:
                tensors = " ".join(f"{formal}={name}" for formal, name in mapping.operands.items())
                axes = " ".join(f"{role}={','.join(names)}" for role, names in mapping.axes.items())
                print(f"  {'; '.join([tensors, axes, *mapping.adds])}")
            if (more := len(fitting.mappings) - _SHOWN_MAPPINGS) > 0:
                print(f"  and in {more} more ways, which --json lists")
    if "intrinsic" in options and workload and not any(fitting.fits for fitting in fittings):
        raise NotFoundError(f"'{options['intrinsic']}' fits no statement.")

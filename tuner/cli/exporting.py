"""`tuner export` on a terminal."""

import shlex
from dataclasses import asdict
from typing import Any

from tuner.cli.output import plain, print_json, quiet_users
from tuner.exporting.export import export


def print_export(workloads: list[str], folder: str, options: dict[str, Any], as_json: bool) -> None:
    with quiet_users():
        exported = export(workloads, folder, **options)
    for each in exported:
        if as_json:
            print_json(asdict(each) | {"source": str(each.source), "header": str(each.header)})
            continue
        notes = ""
        if each.predicted:
            notes += "; a prediction, never timed"
        if not each.checked:
            notes += "; not checked here, where it cannot run"
        print(plain(f"{each.workload}: {each.source}, {each.header}{notes}"))
        print(
            plain(
                f"  build with: {shlex.join([each.compiler, '-c', *each.flags, str(each.source)])}"
            )
        )


def write_report(workloads: list[str], file: str, options: dict[str, Any], as_json: bool) -> None:
    from tuner.reporting.page import report

    with quiet_users():
        written = report(file, workloads or None, **options)
    if as_json:
        print_json(asdict(written) | {"file": str(written.file)})
    else:
        counts = f"{written.trials} trial(s) of {written.workloads} workload(s)"
        print(plain(f"Wrote {written.file}: {counts}."))

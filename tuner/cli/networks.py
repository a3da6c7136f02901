"""A model's layers on a terminal."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from textwrap import indent

from tuner.cli.output import plain, print_json, print_table
from tuner.figures import cost, measured, rate
from tuner.models.records import Network
from tuner.results import Result
from tuner.workloads import Sizes, read_onnx


def tell_left_out(arguments: Iterable[object]) -> None:
    for network in (each for each in arguments if isinstance(each, Network) and each.layers):
        counts = f"{len(network.layers)} layer(s), {len(network.workloads)} of them distinct"
        print(f"tuner: {plain(network.name)} has {counts}.", file=sys.stderr)
        print(_left_out(network), end="", file=sys.stderr)


def _left_out(network: Network) -> str:
    by_reason: dict[str, Counter[str]] = {}
    for each in network.left_out:
        by_reason.setdefault(each.reason, Counter())[each.operator] += 1
    lines = (
        f"left out, as {reason}: {', '.join(f'{n} {op}' for op, n in operators.most_common())}"
        for reason, operators in by_reason.items()
    )
    return "".join(f"  {plain(line)}\n" for line in lines)


def print_layer_times(results: Sequence[Result]) -> None:
    total = sum(result.count * result.latency_us for result in results)
    print_table(
        ("layer", "count", "time", "GFLOP/s", "share", "job", "intrinsic"),
        (
            (
                *(r.workload, r.count, cost(r), rate(r.gflops)),
                *(f"{r.count * r.latency_us / total:.1%}", r.job or "predicted", r.intrinsic),
            )
            for r in results
        ),
    )
    disturbed = any(result.disturbed for result in results)
    print(f"Sum of layer times: {measured(total / 1e6, disturbed)}. Other operators are left out.")


def print_layers(file: str, dim: Sizes, as_json: bool) -> None:
    network = read_onnx(file, dim=dim)
    if as_json:
        for layer in network.layers:
            row = {"layer": layer.name, "nodes": layer.nodes, "text": layer.workload.text}
            print_json(row | {"inputs": layer.inputs, "output": layer.output})
        for each in network.left_out:
            print_json(asdict(each))
        return
    for workload in network.workloads:
        print(f"# {plain(workload.name)}, {len(workload.layers)} time(s)")
        print(indent(workload.text.strip(), "  "), end="\n\n")
    print(_left_out(network), end="")

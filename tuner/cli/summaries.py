"""Results, and a model's layers, as text for the terminal."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from textwrap import indent

from search_space.targets.systolic.profile import STALLS
from tuner.api.queries import describe
from tuner.cli.terminal import plain, print_json, print_table
from tuner.figures import cost, measured, rate
from tuner.models.records import Network
from tuner.results import DISTURBED, Result
from tuner.workloads import Sizes, read_onnx


def headline(result: Result) -> str:
    """A result's time and target, with a simulator's profile if it has one."""
    spread = "not raced" if result.spread is None else f"spread {result.spread:.1%}"
    figures = f"({'predicted' if result.predicted else spread}), {rate(result.gflops)} GFLOP/s"
    if result.profile:
        figures = f"({result.utilisation:.1%} of the array's rate)"
    through = f", through {result.intrinsic}" if result.intrinsic else ""
    lines = [
        f"{plain(result.workload)}: {cost(result)} {figures}",
        f"on {describe(result)}{through}",
    ]
    if result.disturbed:
        lines.append(f"the time is disturbed: {DISTURBED}")
    return "\n  ".join([*lines, *(_profile(result.profile) if result.profile else ())])


def _profile(counts: Mapping[str, int]) -> list[str]:
    def share(name: str) -> str:
        return f"{counts[name] / counts['cycles']:.1%}"

    traffic = f"{counts['bytes_read']:,} bytes read, {counts['bytes_written']:,} written"
    waits = sorted((name for name in STALLS if counts[name]), key=lambda name: -counts[name])
    return [
        f"DRAM: {traffic}; the DMA is busy for {share('dma_cycles')}",
        f"the array streams tiles for {share('streaming')}, and waits",
        *(f"  {share(name):>6} for {STALLS[name]}" for name in waits),
    ]


def origin(result: Result) -> str:
    if not result.predicted:
        return f"found by job {result.job}"
    basis = f"the nearest tuned workload is '{plain(result.nearest)}'"
    basis = basis if result.nearest else "no tuned workload guides it"
    return f"a prediction that was never timed; {basis}"


def tell_left_out(arguments: Iterable[object]) -> None:
    """Says, for each model, how many layers it has and which operators will not be tuned."""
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
    rows = []
    for r in results:
        share, job = f"{r.count * r.latency_us / total:.1%}", r.job or "predicted"
        rows.append((r.workload, r.count, cost(r), rate(r.gflops), share, job, r.intrinsic))
    print_table(("layer", "count", "time", "GFLOP/s", "share", "job", "intrinsic"), rows)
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

"""Real models' layers, tuned by the command from an empty database, beside ONNX Runtime's."""

import statistics
import tempfile

import click
import numpy as np
import onnx

import tuner as api
from benchmarks.command import tuner
from benchmarks.downloads import MODELS
from benchmarks.peers import onnx_nodes
from benchmarks.race import Arena
from benchmarks.summary import summary
from runners.host.arrays import Array
from runners.host.hardware import usable_cores
from tuner.models.records import Network


def example_inputs(model: onnx.ModelProto, sizes: dict[str, int]) -> dict[str, Array]:
    """A random image, or random words with nothing masked."""
    rng, inputs = np.random.default_rng(0), {}
    for value in model.graph.input:
        shape = [d.dim_value or sizes[d.dim_param] for d in value.type.tensor_type.shape.dim]
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            inputs[value.name] = rng.standard_normal(shape, np.float32)
        else:
            inputs[value.name] = rng.integers(1, 9999 if value.name == "input_ids" else 2, shape)
    return inputs


def coverage(model: onnx.ModelProto, network: Network, values: dict[str, Array]) -> float:
    """A node that is left out counts an operation for each element that it reads or writes."""
    names = {each.node for each in network.left_out}
    others = [node for node in model.graph.node if (node.name or node.output[0]) in names]
    assert not any(word in n.op_type for n in others for word in ("MatMul", "Gemm", "Conv", "Ein"))
    rest = sum(values[v].size for n in others for v in (*n.input, *n.output) if v in values)
    covered = sum(layer.workload.operations for layer in network.layers)
    return covered / (covered + rest)


def measure(name: str, seconds: float, db: str) -> None:
    file, sizes = MODELS[name][0](), MODELS[name][1]
    dims = (f"--dim={size}={value}" for size, value in sizes.items())
    done = tuner("tune", file, *dims, "--total-seconds", seconds, "--db", db)
    model, network = onnx_nodes.load(file), api.read_onnx(file, dim=sizes)
    values = onnx_nodes.all_values(model, inputs := example_inputs(model, sizes))
    layers, worst = {layer.name: layer for layer in network.layers}, 0.0
    for layer in network.layers:
        kernel = api.load(layer.workload, db=db).bind(**layer.constants())
        result = kernel(*onnx_nodes.variable_inputs(layer, values).values())
        worst = max(worst, onnx_nodes.difference(result, values[layer.output]))

    sums, ratios, latencies = np.zeros(2), [], []
    whole = {"whole": (f"{onnx_nodes.__name__}:whole_model", file, inputs, usable_cores())}
    with Arena() as arena:
        for workload in network.workloads:
            layer = layers[workload.name]
            given, like = onnx_nodes.variable_inputs(layer, values), values[layer.output]
            ours = workload.text, db, layer.constants(), given, like
            theirs = file, given, layer.output, like, usable_cores()
            rivals = {
                "tuned": (f"{onnx_nodes.__name__}:our_ways", *ours),
                "ONNX Runtime": (f"{onnx_nodes.__name__}:their_ways", *theirs),
            }
            times = np.array(list(arena.race(rivals).seconds.values()))
            sums += len(workload.layers) * times
            ratios.append(times[1] / times[0])
            latencies.append(arena.race(whole, rounds=3).seconds["whole"])
            shapes = " ".join(str(list(tensor.shape)) for tensor in workload.inputs[:2])
            rates = "{:.0f} and {:.0f} GFLOP/s".format(*workload.operations / times / 1e9)
            print(f"  {len(workload.layers)} x {shapes}: {rates}, {ratios[-1]:.2f}x")
    latency = statistics.median(latencies)
    print(
        f"{name}: {len(network.layers)} layers, {len(network.workloads)} distinct, with "
        f"{coverage(model, network, values):.1%} of the arithmetic; differences to {worst:.1e}; "
        f"tuned in {done.seconds:.0f} s\n"
        f"  our layers sum to {sums[0] * 1e3:.1f} ms, and its whole model takes "
        f"{latency * 1e3:.1f} ms: at best {latency / sums[0]:.2f}x\n"
        f"  its nodes alone sum to {sums[1] * 1e3:.1f} ms; layer by layer, {summary(ratios)}",
        flush=True,
    )


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(MODELS)))
@click.option("--total-seconds", "seconds", default=120.0)
@click.option("--keep", metavar="PREFIX", help="Keeps each model's database.")
def main(names: tuple[str, ...], seconds: float, keep: str | None) -> None:
    for name in names or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, seconds, f"{keep or f'{folder}/'}{name}.db")


if __name__ == "__main__":
    main()

"""The record of an exported kernel, and the manifest that says which serves which ONNX nodes."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from search_space.ir.expr import Tensor
from tuner.models.records import Layer, Network

START = '{\n "generator": "tensor-tuner"'


@dataclass(frozen=True)
class Exported:
    """One kernel's files, and how to build them.

    `name` prefixes the symbols. A kernel is `checked` unless this machine cannot run it.
    """

    workload: str
    name: str
    source: Path
    header: Path
    compiler: str
    flags: tuple[str, ...]
    link: tuple[str, ...]
    predicted: bool
    checked: bool


def text(networks: Sequence[Network], kernels: Mapping[str, Exported]) -> str:
    """The contents of `manifest.json`. `kernels` go by their workloads' keys."""
    layers = [
        {"model": network.name} | _entry(layer, kernels[layer.workload.key])
        for network in networks
        for layer in network.layers
    ]
    left_out = [{"model": n.name} | asdict(each) for n in networks for each in n.left_out]
    whole = {"generator": "tensor-tuner", "version": 1, "layers": layers, "left_out": left_out}
    return json.dumps(whole, indent=1) + "\n"


def lost_model(old: bytes, new: str) -> str | None:
    """A model with a layer that an earlier manifest has, and the new one lacks."""
    with suppress(ValueError, LookupError, TypeError):
        return min((layer[0] for layer in _layers(old) - _layers(new)), default=None)
    return None


def _layers(manifest: str | bytes) -> set[tuple[str, ...]]:
    """Each layer's model and first node, with the types and shapes of its tensors."""
    return {
        (
            layer["model"],
            layer["nodes"][0],
            *(f"{each['type']}{each['shape']}" for each in (*layer["inputs"], layer["output"])),
        )
        for layer in json.loads(manifest)["layers"]
    }


def _entry(layer: Layer, kernel: Exported) -> dict[str, object]:
    def described(tensor: Tensor, value: str) -> dict[str, object]:
        return {"value": value, "type": tensor.dtype, "shape": tensor.shape, "const": tensor.const}

    return {
        "nodes": layer.nodes,
        "symbol": kernel.name,
        "source": kernel.source.name,
        "header": kernel.header.name,
        "flags": kernel.flags,
        "link": kernel.link,
        "inputs": [described(each, layer.inputs[each.name]) for each in layer.workload.inputs],
        "output": described(layer.workload.outputs[0], layer.output),
    }

"""What an export of a model says of which symbol serves which nodes."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING

from search_space.expr import Tensor
from tuner.networks.records import Layer, Network

if TYPE_CHECKING:
    from tuner.exporting import Exported

START = '{\n "generator": "tensor-tuner"'


def text(networks: Sequence[Network], kernels: Mapping[str, Exported]) -> str:
    """`kernels` go by their workloads' keys."""
    layers = [
        {"model": network.name} | _entry(layer, kernels[layer.workload.key])
        for network in networks
        for layer in network.layers
    ]
    left_out = [{"model": n.name} | asdict(each) for n in networks for each in n.left_out]
    whole = {"generator": "tensor-tuner", "version": 1, "layers": layers, "left_out": left_out}
    return json.dumps(whole, indent=1) + "\n"


def other_models(old: bytes, networks: Sequence[Network]) -> list[str]:
    """Those that an earlier manifest has, and a new one would lose."""
    with suppress(ValueError, LookupError, TypeError):
        return sorted(
            {layer["model"] for layer in json.loads(old)["layers"]} - {n.name for n in networks}
        )
    return []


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

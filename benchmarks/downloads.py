"""Real models from Hugging Face, as ONNX files, each with its symbolic sizes."""

from collections.abc import Callable
from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks.workloads import BUILD


def _resnet() -> Path:
    """It is published as PyTorch's weights, and exported here."""
    if not (path := BUILD / "resnet-50.onnx").exists():
        import torch
        from transformers import ResNetForImageClassification

        model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
        BUILD.mkdir(exist_ok=True)
        torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), path, dynamo=False)
    return path


def _minilm() -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


MODELS: dict[str, tuple[Callable[[], Path], dict[str, int]]] = {
    "ResNet-50": (_resnet, {}),
    "MiniLM": (_minilm, {"batch_size": 1, "sequence_length": 128}),
}

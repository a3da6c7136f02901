"""ONNX models as workloads. All but `records` and `manifest` need the `onnx` extra."""

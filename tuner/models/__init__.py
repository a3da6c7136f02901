"""ONNX models as layers that can be tuned."""

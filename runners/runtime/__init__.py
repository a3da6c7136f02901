"""Kernels as Python functions on tensors."""

"""Emitting, building, calling and timing kernels on NVIDIA GPUs."""

"""Kernels as files that build without this project."""

"""Benchmarks. Run one with `python -m benchmarks.NAME`, with nothing else running."""

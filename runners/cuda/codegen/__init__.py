"""The loop IR as CUDA, and the files that hold it."""

"""Passes, each of which rewrites a block of the loop IR. `Lowering.passes` gives their order."""

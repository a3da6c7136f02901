"""The rivals. Each module's `ways(text, ...)` gives its ways to compute a workload."""

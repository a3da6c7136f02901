"""Workloads, schedules, intrinsics, targets, templates and lowering. Pure: no I/O, no state."""

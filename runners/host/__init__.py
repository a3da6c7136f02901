"""This machine: its processor, its limits, its memory and its processes."""

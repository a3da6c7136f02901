"""Systolic arrays with scratchpads and a DMA engine."""

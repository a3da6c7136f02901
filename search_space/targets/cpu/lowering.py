"""What a processor adds to lowering."""

from search_space.lowering.program import Lowering


class CpuLowering(Lowering):
    """Lowering for a processor, which the default passes suit."""

"""What a processor adds to lowering."""

from search_space.lowering.program import Lowering


class CpuLowering(Lowering):
    pass

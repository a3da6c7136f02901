"""A schedule as an array's commands."""

from search_space.lowering.program import Lowering


class ArrayLowering(Lowering):
    pass

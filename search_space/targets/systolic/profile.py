"""What the simulator counts for one call of a kernel."""

from dataclasses import dataclass

STALLS = {
    "call": "the host's call",
    "move_in": "operands or a bias to move in",
    "preload": "stationary tiles to shift in, and sums to drain",
    "move_out": "results to move out",
    "slots": "a slot in its queue",
}
"""What the array may wait for."""


@dataclass(frozen=True)
class Profile:
    """The `cycles` are those in which the array is `streaming` tiles, and its `STALLS`."""

    cycles: int
    multiply_adds: int
    compute_cycles: int
    dma_cycles: int
    bytes_read: int
    bytes_written: int
    streaming: int
    call: int
    move_in: int
    preload: int
    move_out: int
    slots: int

"""How long a stream takes: three queues, each in order, that wait for hazards and for slots."""

from dataclasses import dataclass, field

import numpy as np

from runners.host.arrays import Array
from runners.simulator.model.accesses import EXECUTE, LOAD, STORE, Hazards
from runners.simulator.model.commands import TENSOR_BITS, Stream, expanded
from search_space.targets.systolic.description import Design
from search_space.targets.systolic.profile import Profile

_MOVE_IN, _MOVE_OUT, _PRELOAD, _SLOT = range(4)


@dataclass
class _Queue:
    """A queue's commands: how many of each queue's each one `needs`, and when each is `done`."""

    needs: list[list[int]]
    done: list[int]
    costs: list[list[int]] = field(default_factory=list)


def profile(hazards: Hazards) -> Profile:
    """The cycles that a stream takes, and what they are spent on."""
    stream = hazards.stream
    design, moves, products = stream.design, stream.moves, stream.products
    is_store = moves.is_store
    executes = np.concatenate([stream.tables["preload"].at, products.at])
    order = np.argsort(executes)
    places = [moves.at[~is_store], executes[order], moves.at[is_store]]
    queues = [_Queue(_needs(hazards, places, q), [design.host.call_cycles]) for q in range(3)]

    busy, lasts, traffic = _dma_costs(stream)
    for queue, own in ((LOAD, ~is_store), (STORE, is_store)):
        queues[queue].costs = [busy[own].tolist(), lasts[own].tolist()]
    streamed = products.m if design.holds_weights else products.k
    if design.array.overlap_preloads:
        streamed = np.maximum(streamed, design.array.least_cycles)
    # A preload is marked by a length of 0.
    lengths = np.concatenate([np.zeros(len(executes) - len(products), int), streamed])[order]
    array = _Array(design, queues, lengths.tolist())
    _interleave(array, queues[LOAD], queues[STORE])

    cycles, streaming = max(queue.done[-1] for queue in queues), int(streamed.sum())
    return Profile(
        cycles=cycles,
        multiply_adds=int((products.m * products.k * products.n).sum()),
        # From the first weight's cycle to the last sum's, if nothing else held the array up.
        compute_cycles=streaming + array.stalls[_PRELOAD] + array.drain - 1,
        dma_cycles=int(busy.sum()),
        bytes_read=int(traffic[~is_store].sum()),
        bytes_written=int(traffic[is_store].sum()),
        streaming=streaming,
        call=design.host.call_cycles,
        move_in=array.stalls[_MOVE_IN],
        move_out=array.stalls[_MOVE_OUT] + max(0, cycles - array.free - array.drain),
        preload=array.stalls[_PRELOAD] + min(array.drain, cycles - array.free),
        slots=array.stalls[_SLOT],
    )


def _needs(hazards: Hazards, places: list[Array], own: int) -> list[list[int]]:
    queues, at = hazards.stream.design.queues, places[own]
    fences = np.concatenate([[0], hazards.stream.tables["fence"].at])
    fenced = fences[np.searchsorted(fences, at, "right") - 1]
    needs = []
    for other, slots in enumerate((queues.load, queues.execute, queues.store)):
        # A command has entered its queue once the one that had its slot is done.
        passed = at if other == own else at - queues.lookahead
        counts = [np.searchsorted(places[other], passed, "right") - slots]
        counts.append(np.searchsorted(places[other], fenced))
        if other != own:
            counts.append(np.searchsorted(places[other], hazards.waits[other][at], "right"))
        needs.append(np.max(counts, axis=0).tolist())
    return needs


def _dma_costs(stream: Stream) -> tuple[Array, Array, Array]:
    """For each move: how long it keeps the DMA, how long until it is done, and its bytes."""
    moves, dma = stream.moves, stream.design.dma
    fetched = np.select([moves.is_zeros, moves.stride == 0], [0, 1], moves.rows)
    owners, row = expanded(fetched)
    length = moves.columns * moves.far_size
    first, pitch = moves.memory % (1 << TENSOR_BITS), moves.stride * moves.far_size
    start = first[owners] + row * pitch[owners]
    end = start + length[owners] - 1

    def crossed(unit: int) -> Array:
        return np.bincount(owners, end // unit - start // unit + 1, len(moves)).astype(int)

    def in_flight(requests: Array) -> Array:
        return np.asarray(-(-(requests * dma.latency_cycles + beats) // dma.requests_in_flight))

    # A local memory takes one row a cycle.
    local = moves.rows * -(-(moves.skip + moves.columns) // moves.width)
    requests, beats = crossed(dma.request_bytes), crossed(dma.bytes_per_cycle)
    least = np.maximum(beats, local)
    lasts = np.maximum(least, in_flight(requests - dma.requests_in_flight))
    latency = np.where(requests > 0, dma.latency_cycles, 0)
    return np.maximum(least, in_flight(requests)), lasts + latency, fetched * length


class _Array:
    """The execute queue. `free` is when the last tile streamed in; its sums take `drain` more."""

    def __init__(self, design: Design, queues: list[_Queue], lengths: list[int]):
        array = design.array
        self._overlaps, self.drain = array.overlap_preloads, array.rows + array.columns - 2
        self._shift = array.rows if self._overlaps or design.holds_weights else 0
        self._queues, self._commands = queues, zip(*queues[EXECUTE].needs, lengths, strict=True)
        self.done, self.stalls = queues[EXECUTE].done, [0] * 4
        self.free = self.done[0]
        self._next = next(self._commands, None)
        self._state = self.free, self.free, _PRELOAD, self.free

    def advance(self) -> None:
        """Times commands, as far as the moves that have been timed allow."""
        loads, done, stores = (queue.done for queue in self._queues)
        loaded, stored, stalls, commands = len(loads), len(stores), self.stalls, self._commands
        (may_preload, held, held_cause, idle), free, command = self._state, self.free, self._next
        while command and command[LOAD] < loaded and command[STORE] < stored:
            load, slot, store, length = command
            ready, cause = loads[load], _MOVE_IN
            if stores[store] > ready:
                ready, cause = stores[store], _MOVE_OUT
            if done[slot] > ready:
                ready, cause = done[slot], _SLOT
            if not length:
                held, held_cause = max(ready, may_preload) + self._shift, cause
                idle = may_preload + self._shift
                done.append(max(held, done[-1]))
            else:
                if held > ready:
                    ready, cause = held, held_cause
                if idle > free:
                    stalls[_PRELOAD] += idle - free
                    free = idle
                if ready > free:
                    stalls[cause] += ready - free
                    free = ready
                may_preload = free if self._overlaps else free + length + self.drain
                free += length
                done.append(free + self.drain)
            command = next(commands, None)
        self._state, self.free, self._next = (may_preload, held, held_cause, idle), free, command


def _interleave(array: _Array, loads: _Queue, stores: _Queue) -> None:
    """Times the loads and stores. They share the DMA, which takes whichever is ready first."""
    done, port = (loads.done, array.done, stores.done), 0

    def ready(queue: _Queue) -> int | None:
        if (head := len(queue.done) - 1) == len(queue.costs[0]):
            return None
        load, execute, store = (needs[head] for needs in queue.needs)
        if load >= len(done[LOAD]) or execute >= len(done[EXECUTE]) or store >= len(done[STORE]):
            return None
        return max(done[LOAD][load], done[EXECUTE][execute], done[STORE][store])

    while True:
        array.advance()
        load, store = ready(loads), ready(stores)
        store_first = load is None or (store is not None and store < load)
        queue, start = (stores, store) if store_first else (loads, load)
        if start is None:
            return
        start, (busy, lasts) = max(start, port), (cost[len(queue.done) - 1] for cost in queue.costs)
        port = start + busy
        queue.done.append(max(start + lasts, queue.done[-1]))

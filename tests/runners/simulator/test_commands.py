"""The two models, on streams that are written by hand."""

import numpy as np
import pytest
from msgspec.structs import replace

from runners.simulator.model.accesses import Hazards
from runners.simulator.model.commands import CommandError
from runners.simulator.model.functional import Simulator
from search_space.targets.systolic.description import Design, Dma, Host, Queues
from tests.runners.simulator.support import (
    SUMS,
    X,
    compute,
    counted,
    move_in,
    move_out,
    preload,
    stream,
)

LOADED = move_in(0), move_in(256, X + 16)
PRODUCT = *LOADED, preload(256), compute(0)
QUICK = Design(dma=Dma(latency_cycles=0), host=Host(call_cycles=0))


def test_commands_multiply_add_and_move_out():
    x = np.random.default_rng(0).integers(-128, 128, (64, 64), np.int8)
    y = np.zeros((16, 16), np.int32)
    simulator = Simulator(
        Hazards(
            stream(*PRODUCT, move_in(0, X + 32, 5), compute(0, rows=5, accumulate=1), move_out())
        )
    )
    simulator.run([array.reshape(-1).view(np.uint8) for array in (x, y)])
    wide = x.astype(np.int32)
    wanted = wide[:16, :16] @ wide[:16, 16:32]
    wanted[:5] += wide[:5, 32:48] @ wide[:16, 16:32]
    assert np.array_equal(y, wanted)


@pytest.mark.parametrize(
    ("commands", "words"),
    [
        ([move_in((256 << 10) - 240)], "command 1, move_in .*overflows its memory"),
        ([move_in(1 << 28)], "overflows its memory"),
        ([*PRODUCT[:3], compute(0, SUMS + (64 << 10) - 64)], "command 4, .*overflows"),
        ([move_in(0, X + 64 * 49)], "leaves its tensor"),
        ([move_in(0, 7 << 40)], "leaves its tensor"),
        ([move_in(0, rows=17)], "1 to 16 rows"),
        ([*PRODUCT, move_out(memory=X)], "writes to an input"),
        ([*PRODUCT[:3], compute(0, 512)], "wrong memory"),
        ([*PRODUCT[:3], compute(0, rows=17)], "do not fit the array"),
        ([*LOADED, compute(0)], "nothing has been preloaded"),
        ([*PRODUCT[:3], compute(16 * 17)], "never written"),
        ([move_in(0, columns=15), *PRODUCT[1:]], "command 4, .*never written"),
        ([*PRODUCT[:3], compute(0, accumulate=1)], "never written"),
        ([*PRODUCT[:3], compute(0, rows=15), move_out()], "command 5, .*never written"),
        ([*LOADED, move_in(240)], "command 3, .*still in use"),
        ([*PRODUCT, compute(0)], "command 5, .*still in use"),
        ([*PRODUCT, move_in(256), compute(0, accumulate=1)], "command 5, .*preloaded weights"),
    ],
)
def test_an_illegal_stream_is_an_error_that_names_the_command(commands, words):
    with pytest.raises(CommandError, match=words):
        Simulator(Hazards(stream(*commands)))


def test_one_product_takes_its_steps_in_turn():
    counts = counted(stream(*PRODUCT, move_out(), design=QUICK))
    # Two tiles in, the weights shifted, the rows streamed, the array drained, 1 KiB out.
    assert counts.cycles == 16 + 16 + 16 + 16 + 30 + 64
    assert (counts.move_in, counts.preload, counts.streaming, counts.move_out) == (32, 46, 16, 64)
    assert (counts.bytes_read, counts.bytes_written, counts.multiply_adds) == (512, 1024, 4096)


@pytest.mark.parametrize(
    ("rows", "new_weights", "each"), [(16, True, 16), (7, True, 16), (7, False, 7), (1, False, 4)]
)
def test_a_tile_takes_its_rows_unless_weights_are_loading(rows, new_weights, each):
    step = [preload(256)] * new_weights + [compute(0, rows=rows, accumulate=1)]
    design = replace(QUICK, queues=Queues(execute=64))
    few, many = (counted(stream(*PRODUCT, *step * n, design=design)).cycles for n in (10, 20))
    assert many - few == 10 * each


def test_queues_overlap_unless_a_hazard_a_fence_or_a_lack_of_slots_stops_them():
    def cycles(buffers, between=(), design=QUICK):
        commands = [*PRODUCT]
        for n in range(40):
            tile = 512 + 256 * (n % buffers)
            commands += [move_in(tile), compute(tile, accumulate=1), *between]
        return counted(stream(*commands, design=design)).cycles

    assert cycles(8) < 16 * 48
    assert 40 * (16 + 16 + 30) <= cycles(1) <= cycles(8, [("fence",)])
    assert cycles(8, design=replace(QUICK, queues=Queues(execute=1))) >= 40 * (16 + 30)


def test_the_dma_is_bound_by_its_width_or_by_the_requests_in_flight():
    def each(columns, offset=0, **dma):
        design = replace(QUICK, dma=Dma(**dma))
        moves = [move_in(1024 * n, X + offset, columns=columns) for n in range(20)]
        return (
            counted(stream(*moves, design=design)).cycles
            - counted(stream(*moves[:10], design=design)).cycles
        ) / 10

    assert each(64, latency_cycles=0) == 64
    assert each(64, latency_cycles=0, bytes_per_cycle=8) == 128
    assert (each(16), each(64), each(64, offset=16)) == (101, 104, 204)
    assert each(64, requests_in_flight=32) == 64


def test_an_output_stationary_stream_may_not_transpose_b():
    design = replace(QUICK, array=replace(QUICK.array, dataflow="output-stationary"))
    commands = move_in(0), move_in(256), preload(SUMS), ("compute", 0, 256, 16, 0, 1, 0)
    with pytest.raises(CommandError, match="cannot transpose"):
        Simulator(Hazards(stream(*commands, design=design)))

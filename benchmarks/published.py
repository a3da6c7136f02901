"""Cycles of Gemmini's RTL under its stock tiler, by M x N x K, with i8 outputs and no bias.

Measured on FireSim by the authors of DOSA (ucb-bar/dosa, data/firesim_test_data).
"""

RTL_CYCLES = {
    (128, 128, 64): (6_706, 6_854, 7_405),
    (128, 768, 768): (345_931, 368_984, 370_440),
    (128, 768, 3072): (1_518_059, 1_532_514, 1_577_878),
    (128, 64, 128): (7_472, 7_517, 7_690),
    (128, 3072, 768): (1_533_044, 1_565_908, 1_623_624),
    (1, 1000, 2048): (510_617, 511_246),
}

"""What the benchmarks run: the suite, and shapes drawn from a seed."""

import math
import random
from pathlib import Path

from runners.host.hardware import detect
from search_space.notation.shorthands import expand

SUITE = {path.stem: path for path in sorted(Path(__file__).with_name("suite").glob("*/*.tune"))}
TWELVE = (
    *("bert_projection", "matmul_1024", "matmul_transposed", "attention_scores", "conv_unpadded"),
    *("resnet_3x3", "matmul_prime", "matmul_tall", "batch_small", "decode_8", "depthwise"),
    "contraction",
)
"""Those of the suite that MetaSchedule tunes."""
HELD_OUT_SEED = 2027
"""Draws shapes that the analytic estimate's prices were not fitted to."""

BUILD = Path(__file__).parents[1] / "build"
METASCHEDULE_PYTHON = BUILD / "tvm" / "bin" / "python"


def text_of(name: str) -> str:
    """For a workload of the suite, or a shorthand."""
    return SUITE[name].read_text() if name in SUITE else expand(name)


def held_out() -> list[str]:
    """The drawn shapes on which MetaSchedule's search is raced."""
    return drawn(HELD_OUT_SEED, 6)


def metaschedule_folder(name: str) -> Path:
    """Where its search of a workload is kept. Its winners count only on this processor."""
    return BUILD / f"metaschedule-{detect().name}" / name.replace(" ", "_")


def drawn(seed: int, count: int) -> list[str]:
    """Shorthands for products and convolutions in turn, two large and then two small."""
    rng = random.Random(seed)
    return [(_product, _convolution)[n % 2](rng, large=n % 4 < 2) for n in range(count)]


def _size(rng: random.Random, low: int, high: int) -> int:
    """Spread evenly in its logarithm. Half are multiples of 8, as layers' sizes often are."""
    size = round(math.exp(rng.uniform(math.log(low), math.log(high))))
    return size + -size % 8 if rng.random() < 0.5 else size


def _flags(rng: random.Random, **chances: float) -> str:
    chosen = (name for name, chance in chances.items() if rng.random() < chance)
    return "".join(f" {name}".replace("relu", "activation=relu") for name in chosen)


def _product(rng: random.Random, large: bool) -> str:
    m, n, k = (_size(rng, *((96, 1536) if large else (3, 160))) for _ in "mnk")
    if rng.random() < 0.25:
        m, n, k = (min(size, 200) for size in (m, n, k))
        return f"batch_matmul b={_size(rng, 2, 48)} m={m} n={n} k={k}" + _flags(
            rng, transpose_b=0.4
        )
    flags = _flags(rng, transpose_a=0.15, transpose_b=0.3, const=0.5, bias=0.4, relu=0.3)
    return f"matmul m={m} n={n} k={k}{flags}"


def _convolution(rng: random.Random, large: bool) -> str:
    c, o = (_size(rng, *((24, 256) if large else (3, 48))) for _ in "co")
    side = _size(rng, *((12, 64) if large else (7, 32)))
    kernel, style = rng.choice((1, 3, 3, 3, 5)), rng.random()
    dilation = rng.choice((1, 1, 1, 1, 2)) if kernel == 3 else 1
    head = f"conv2d c={c} o={o}"
    if style < 0.2:
        head, kernel = f"depthwise_conv2d c={c}", max(kernel, 3)
    elif style < 0.35:
        groups = rng.choice((2, 4, 8))
        head = f"conv2d c={c + -c % groups} o={o + -o % groups} groups={groups}"
    padding = kernel // 2 * dilation if rng.random() < 0.75 else 0
    window = f"kernel={kernel} stride={rng.choice((1, 1, 2))} padding={padding} dilation={dilation}"
    image = f"n={rng.choice((1, 1, 1, 2))} h={side} w={side} layout={rng.choice(('nchw', 'nhwc'))}"
    return f"{head} {image} {window} const" + _flags(rng, bias=0.6, relu=0.5)

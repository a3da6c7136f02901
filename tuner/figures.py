"""Times and rates, as people read them."""

from tuner.results import Result


def duration(seconds: float) -> str:
    for unit, scale in (("ns", 1e9), ("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def rate(gflops: float) -> str:
    return f"{gflops:.0f}" if gflops >= 100 else f"{gflops:.3g}"


def measured(seconds: float, disturbed: bool) -> str:
    return f"{duration(seconds)} (disturbed)" if disturbed else duration(seconds)


def cost(result: Result) -> str:
    if result.cycles is None:
        return measured(result.latency_us / 1e6, result.disturbed)
    return f"{result.cycles:,} cycles"

"""How long the matcher takes, with nothing cached: on the suite, and at 16 indices."""

import time

from benchmarks.workloads import SUITE
from search_space.intrinsics.intrinsic import Intrinsic
from search_space.intrinsics.matcher import match
from search_space.notation import parse
from search_space.notation.shorthands import expand
from search_space.targets.cpu.description import AVX2
from search_space.targets.cpu.target import cpu_target

PATTERNS = {
    "tile": "a: f32[16, 16]; b: f32[16, 16]; c: f32[16, 16]; c[i, j] = sum(a[i, k] * b[k, j])",
    "tile_i8": "a: i8[16, 16]; b: i8[16, 16]; c: i32[16, 16]; c[i, j] = sum(a[i, k] * b[k, j])",
    "window": "x: f32[8, 3, 10]; t: f32[4, 8, 3, 3]; y: f32[4, 8]\n"
    "y[o, w] = sum(x[c, r, w + s] * t[o, c, r, s])",
    "six_axes": "a: f32[2, 2, 2, 2]; b: f32[2, 2, 2, 2]; c: f32[2, 2, 2, 2]\n"
    "c[i, j, m, n] = sum(a[i, j, k, l] * b[k, l, m, n])",
}
EQUATIONS = ["abcdeklmnop,fghijklmnop->abcdefghij", "abcdefghijklmnop,ijklmnop->abcdefgh"]


def slowest(texts: list[str]) -> float:
    """Milliseconds to match the slowest workload against one intrinsic: the best of three tries."""
    intrinsics = [Intrinsic(name, pattern, body=";") for name, pattern in PATTERNS.items()]
    intrinsics += cpu_target(AVX2, 1, (1, 1, 1)).intrinsics.values()

    def once(text: str, intrinsic: Intrinsic) -> float:
        statements, start = parse(text).statements, time.perf_counter()
        for statement in statements:
            match(statement, intrinsic)
        return time.perf_counter() - start

    return 1e3 * max(min(once(t, i) for _ in range(3)) for t in texts for i in intrinsics)


if __name__ == "__main__":
    extents = " ".join(f"{letter}=2" for letter in "abcdefghijklmnop")
    wide = [expand(f"einsum {equation} {extents}") for equation in EQUATIONS]
    texts = [path.read_text() for path in SUITE.values()]
    print(f"slowest match on the suite   {slowest(texts):.2f} ms")
    print(f"slowest match at 16 indices  {slowest(wide):.1f} ms")

"""The C at the top of a kernel that keeps it right, whoever builds it and calls it."""

QUICK_BUILD = "#define KERNEL_QUICK_BUILD\n"
"""Precedes code that only our quick build compiles. Before GCC 12, any `#pragma GCC optimize` drops
that build's tuning flags. Its flags already promise all that the pragma does: it never vectorises.
"""

_COMPILER_GUARD = """\
// Results rest on these: only this code fuses products, integers wrap, vectors may alias, and a
// guarded read never becomes a load of a whole vector, which may pass a tensor's end.
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#elif __GNUC__ >= 12 || !defined(KERNEL_QUICK_BUILD)
#pragma GCC optimize("fp-contract=off", "wrapv", "no-strict-aliasing", "no-tree-loop-if-convert")
#endif
"""

_LOCK = """\
// One thread at a time may use the intrinsic. The lock is weak, so a program's kernels share it.
__attribute__((weak, visibility("default"))) int tensor_tuner_lock;
int sched_yield(void);
static inline void tensor_tuner_acquire(void) {
  while (__atomic_exchange_n(&tensor_tuner_lock, 1, __ATOMIC_ACQUIRE)) {
#if defined(__unix__) || defined(__APPLE__)
    sched_yield();
#endif
  }
}
static inline void tensor_tuner_release(void) {
  __atomic_store_n(&tensor_tuner_lock, 0, __ATOMIC_RELEASE);
}
"""


def guards(is_exclusive: bool) -> list[str]:
    """What a file starts with. One whose intrinsic `is_exclusive` can then use `locked`."""
    return [_COMPILER_GUARD, _LOCK] if is_exclusive else [_COMPILER_GUARD]


def locked(lines: list[str]) -> list[str]:
    """A function's body, for one thread at a time.

    The weak lock works without OpenMP. OpenMP's also reaches libraries that were loaded apart.
    """
    body = ["tensor_tuner_acquire();", *lines, "tensor_tuner_release();"]
    return ["#pragma omp critical", "{", *(f"  {line}" for line in body), "}"]

"""The environment variables that set libraries' threads, such as OPENBLAS_NUM_THREADS."""

import os
from collections.abc import Mapping

_SUFFIX = "_NUM_THREADS"
_set_here: set[str] = set()


def keep_blas_idle() -> None:
    """Limits BLAS to one thread, before NumPy loads: idle ones would spin on the timed cores."""
    if (name := f"OPENBLAS{_SUFFIX}") not in os.environ:
        os.environ[name] = "1"
        _set_here.add(name)


def callers_thread_counts() -> dict[str, str]:
    """The thread counts that the user has set in the environment."""
    names = {name for name in os.environ if name.endswith(_SUFFIX)} - _set_here
    return {name: os.environ[name] for name in names}


def with_thread_counts(counts: Mapping[str, str]) -> dict[str, str]:
    """This process's environment, with these thread counts in place of any that it has."""
    return {n: v for n, v in os.environ.items() if not n.endswith(_SUFFIX)} | dict(counts)

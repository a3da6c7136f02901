"""Times rivals side by side: each called from Python in a process of its own, in turns."""

import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection

import numpy as np

Rival = Callable[[], Callable[[], object]]
"""Sets a rival up, and returns the call to time, which returns its result."""

ROUNDS = 21
_WARM_SECONDS = 0.02
_TURN_SECONDS = 0.05


def _serve(rival: Rival, channel: Connection) -> None:
    call = rival()
    channel.send(np.asarray(call()))
    while channel.recv():
        for seconds in (_WARM_SECONDS, _TURN_SECONDS):
            calls, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < seconds:
                call()
                calls += 1
        channel.send(elapsed / calls)


def race(rivals: Mapping[str, Rival]) -> dict[str, float]:
    """Median seconds a call. Results must agree. A rival is stopped outside its turn, since idle
    threads spin.
    """
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    context, running, results = multiprocessing.get_context("spawn"), {}, []
    times: dict[str, list[float]] = {name: [] for name in rivals}
    try:
        for name, rival in rivals.items():
            ours, theirs = context.Pipe()
            running[name] = process, _ = context.Process(target=_serve, args=(rival, theirs)), ours
            process.start()
            theirs.close()
            results.append(ours.recv())
            os.kill(process.pid, signal.SIGSTOP)
        for result in results[1:]:
            np.testing.assert_allclose(result, results[0], atol=1e-5 * abs(results[0]).max())
        for _ in range(ROUNDS):
            for name, (process, channel) in running.items():
                os.kill(process.pid, signal.SIGCONT)
                channel.send(True)
                times[name].append(channel.recv())
                os.kill(process.pid, signal.SIGSTOP)
    finally:
        for process, _ in running.values():
            process.kill()
            process.join()
    return {name: statistics.median(samples) for name, samples in times.items()}

"""Comparing the speed of builds in a way that does not depend on what else the machine is doing.

Latency by the wall clock cannot rank builds. A busy machine multiplies it, by a factor that changes
from one second to the next and is greatest for the runtime whose threads wait for each other most.
"""

import math
import time
from collections.abc import Callable, Sequence

_ROUNDS = 7
_TURN_SECONDS = 0.03  # a turn repeats a short pass, as some systems count CPU time in coarse ticks
_ENOUGH_SECONDS = 20  # no round starts after this much CPU time, because long passes vary little


def cpu_seconds(passes: Sequence[Callable[[], object]]) -> list[float]:
    """Return the CPU time of one call of each function. Each must use only one thread.

    CPU time leaves out any wait for a core. Other programs can still slow a core down through its
    caches, so the functions take turns, and only the best turn of each counts.
    """
    for run in passes:
        run()  # the first call allocates memory
    best = [math.inf] * len(passes)
    deadline = time.process_time() + _ENOUGH_SECONDS
    for _ in range(_ROUNDS):
        best = [min(seconds, _one_turn(run)) for seconds, run in zip(best, passes, strict=True)]
        if time.process_time() > deadline:
            break
    return best


def _one_turn(run: Callable[[], object]) -> float:
    start, calls = time.process_time(), 0
    while (spent := time.process_time() - start) < _TURN_SECONDS or not calls:
        run()
        calls += 1
    return spent / calls

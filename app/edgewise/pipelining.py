"""Tools for pipelines: keeping work in flight while results stay in order, and timing stages."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


def run_ahead(started: Iterable[T], depth: int) -> Iterator[T]:
    """Yield the items of `started` in order, while staying `depth` items ahead of the consumer.

    If `started` submits a future for each item, this keeps `depth` futures in flight.
    """
    pending: deque[T] = deque()
    for item in started:
        pending.append(item)
        if len(pending) > depth:
            yield pending.popleft()
    while pending:
        yield pending.popleft()


@contextmanager
def thread_pool(threads: int, job: str) -> Iterator[ThreadPoolExecutor]:
    """Open a thread pool named after `job`. On exit, cancel queued work and join threads."""
    native_ids: list[int] = []
    pool = ThreadPoolExecutor(
        max(threads, 1), f"edgewise-{job}", lambda: native_ids.append(threading.get_native_id())
    )
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        # A joined thread still frees its OpenCV state, under a lock. A loader's worker that was
        # forked at that moment would wait for the lock for ever.
        while any(os.path.exists(f"/proc/self/task/{each}") for each in native_ids):
            time.sleep(0.0001)


@contextmanager
def repeating(action: Callable[[], None], seconds: float, job: str) -> Iterator[None]:
    """Call `action` every `seconds` during the block, in a thread that is named after `job`."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, name=f"edgewise-{job}", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


class Stopwatch:
    """Adds up the `seconds` spent in each named stage. Use it from one thread at a time."""

    def __init__(self, *stages: str) -> None:
        self.seconds = dict.fromkeys(stages, 0.0)  # these stages appear even if they never run
        self.restart()

    def restart(self) -> None:
        """Start a new lap, and discard the time since the previous lap."""
        self._last = time.perf_counter()

    def lap(self, stage: str) -> None:
        """Add the time since the previous lap to `stage`."""
        now = time.perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0.0) + now - self._last
        self._last = now

    def add(self, seconds: dict[str, float]) -> None:
        """Add the `seconds` that another stopwatch has measured."""
        for stage, spent in seconds.items():
            self.seconds[stage] = self.seconds.get(stage, 0.0) + spent

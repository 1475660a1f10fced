"""What the loaders with worker processes share."""

import gc
import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from typing import Any

import torch

from edgewise.errors import InputError, TrainingError

# A fork shares the records and the memory cache with no copy. Elsewhere it is not safe.
CONTEXT: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


def free_shared_memory() -> float:
    with suppress(OSError):
        found = os.statvfs("/dev/shm")
        return found.f_bavail * found.f_frsize
    return float("inf")


def shared_bytes(size: int) -> torch.Tensor:
    """A flat uint8 tensor in shared memory. It has no name, so it cannot outlive its processes."""
    free = free_shared_memory()
    with suppress(RuntimeError):
        if size <= free:  # writing past the end of /dev/shm would be a bus error
            storage = torch.UntypedStorage._new_shared(max(size, 1))
            return torch.empty(0, dtype=torch.uint8).set_(storage)[:size]
    raise InputError(
        f"Too little shared memory: the loader needs {size / 1e6:.1f} MB more, and /dev/shm has "
        f"{free / 1e6:.1f} MB free. Enlarge it (docker run --shm-size=2g), or use loader=hybrid3."
    )


def start_worker(_: int = 0) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which stops us
    gc.freeze()  # a collection would write to, and so copy, every page of inherited objects


def worker_died(pid: int | None, exit_code: int | None, doing: str = "") -> TrainingError:
    how = f"was killed by signal {-exit_code}" if exit_code and exit_code < 0 else "stopped"
    return TrainingError(
        f"Loader worker {pid} {how}{doing}. If memory ran out, lower loader.workers or "
        "loader.memory_gb, or use loader=hybrid3."
    )

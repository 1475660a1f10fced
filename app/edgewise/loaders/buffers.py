"""Reused batch memory. Fresh pages cost more to fault in than to fill."""

import math
import weakref
from collections import deque

import numpy as np
import torch


class BufferPool:
    """A buffer comes back only when the last tensor that views it is gone."""

    def __init__(self, keep: int) -> None:
        self._free: deque[np.ndarray] = deque(maxlen=keep)

    def take(self, shape: tuple[int, ...]) -> torch.Tensor:
        size = math.prod(shape)
        memory = self._free.pop() if self._free else None
        if memory is None or len(memory) < size:
            memory = np.empty(size, np.uint8)
        lease = memory[:size].reshape(shape)
        weakref.finalize(lease, self._free.append, memory).atexit = False
        return torch.from_numpy(lease)

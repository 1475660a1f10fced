"""Long-lived worker processes that decode into a ring of shared-memory slots."""

import os
import queue
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import connection
from typing import Any, NamedTuple

import numpy as np
import torch

from edgewise.loaders.memory_cache import view_decoded
from edgewise.loaders.processes import CONTEXT, shared_bytes, start_worker, worker_died
from edgewise.loaders.samples import Sample, SampleReader
from edgewise.pipelining import Stopwatch
from edgewise.runner.images import Decoded

SLOTS_A_WORKER = 2  # it decodes into one while the other is being read


class _Slot(NamedTuple):
    memory: np.ndarray
    pipe: Any  # to the worker that fills it
    worker: Any


class DecodingRing:
    def __init__(self, reader: SampleReader, workers: int, slot_bytes: int, pin: bool) -> None:
        self._reader = reader
        self._memory = shared_bytes(workers * SLOTS_A_WORKER * slot_bytes)
        self._slots: list[_Slot] = []
        self._free: queue.SimpleQueue[_Slot] = queue.SimpleQueue()
        for memory in self._memory.view(workers, SLOTS_A_WORKER, slot_bytes):
            ours, theirs = zip(*(CONTEXT.Pipe() for _ in memory), strict=True)
            worker = CONTEXT.Process(
                target=_serve, args=(reader, memory, theirs, os.getpid()), daemon=True
            )
            worker.start()
            for pipe in theirs:
                pipe.close()  # so that the worker's death reads as the end of the pipe
            self._slots += [_Slot(*each, worker) for each in zip(memory.numpy(), ours, strict=True)]
        for turn in range(SLOTS_A_WORKER):
            for slot in self._slots[turn::SLOTS_A_WORKER]:
                self._free.put(slot)
        self._owner, self._pinned = os.getpid(), pin
        if pin:
            torch.cuda.check_error(
                torch.cuda.cudart().cudaHostRegister(self._memory.data_ptr(), len(self._memory), 0)
            )

    @contextmanager
    def decoded(self, sample: Sample, watch: Stopwatch) -> Iterator[Decoded]:
        """The image in a slot, which is not reused until the block ends. Safe in any thread."""
        slot = self._free.get()
        try:
            try:
                slot.pipe.send(sample)
                reply, seconds = slot.pipe.recv()
            except (EOFError, OSError):
                slot.worker.join(1)
                doing = f" before it had decoded {self._reader.dataset.describe(sample.plan.index)}"
                raise worker_died(slot.worker.pid, slot.worker.exitcode, doing) from None
            if isinstance(reply, Exception):
                raise reply
            watch.add(seconds)
            watch.restart()
            yield (
                reply
                if isinstance(reply, Decoded)
                else view_decoded(slot.memory, sample.plan, reply)
            )
        finally:
            self._free.put(slot)

    def close(self) -> None:
        if os.getpid() != self._owner:  # a copy in another loader's forked worker
            return
        for slot in self._slots:
            slot.worker.kill()  # it holds nothing that needs saving
            slot.worker.join()
            slot.pipe.close()
        if self._pinned:
            self._pinned = False
            torch.cuda.cudart().cudaHostUnregister(self._memory.data_ptr())


def _serve(reader: SampleReader, memory: torch.Tensor, pipes: list[Any], parent: int) -> None:
    start_worker()
    slots = dict(zip(pipes, memory.numpy(), strict=True))
    with suppress(EOFError, OSError):
        while os.getppid() == parent:
            ready: list[Any] = connection.wait(pipes, timeout=1)
            for pipe in ready:
                pipe.send(_decode_into(slots[pipe], reader, pipe.recv()))


def _decode_into(
    slot: np.ndarray, reader: SampleReader, sample: Sample
) -> tuple[Any, dict[str, float]]:
    """The reply is the image's reduction; or the image, if it is too large for the slot."""
    watch = Stopwatch()
    try:
        image = reader.decode(sample, watch)
    except Exception as error:
        return error, {}
    if image.pixels.size > len(slot):
        return image, watch.seconds
    slot[: image.pixels.size] = image.pixels.reshape(-1)
    watch.lap("transfer")
    return image.reduction, watch.seconds

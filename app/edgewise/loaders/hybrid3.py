"""Threads that decode straight into reused batch buffers. No processes, nothing pickled."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from edgewise.data.sampler import BatchPlan
from edgewise.loaders.base import Batch, Batches, Loader
from edgewise.loaders.buffers import BufferPool, batch_memory
from edgewise.loaders.samples import load_sample
from edgewise.structures import Targets


class Hybrid3Loader(Loader):
    def _load(self, plans: Iterator[BatchPlan]) -> Batches:
        buffers = BufferPool(keep=self.prefetch + 2)
        threads = ThreadPoolExecutor(max(self.workers, 1), "edgewise-loader")
        pending: deque[tuple[BatchPlan, torch.Tensor, list[Future[Targets]]]] = deque()
        try:
            for plan in plans:
                shape = (len(plan.plans), plan.canvas[1], plan.canvas[0], 3)
                pixels = batch_memory(buffers, shape, self.device)
                work = zip(plan.plans, pixels.numpy(), strict=True)
                futures = [threads.submit(load_sample, self.dataset, *sample) for sample in work]
                pending.append((plan, pixels, futures))
                if len(pending) > self.prefetch:
                    yield self._finish(*pending.popleft())
            while pending:
                yield self._finish(*pending.popleft())
        finally:
            threads.shutdown(cancel_futures=True)

    def _finish(self, plan: BatchPlan, pixels: torch.Tensor, work: list[Future[Targets]]) -> Batch:
        targets = [future.result() for future in work]
        return self._batch(plan, pixels.to(self.device, non_blocking=True), targets)

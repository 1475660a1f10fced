"""Long-lived workers decode into shared memory. The plan is applied on the training device."""

import weakref
from collections.abc import Iterator
from functools import partial
from typing import Any

from edgewise.loaders.base import Batches
from edgewise.loaders.ring import SLOTS_A_WORKER, DecodingRing
from edgewise.loaders.samples import Sample, Work
from edgewise.loaders.threaded import ThreadedLoader
from edgewise.pipelining import Stopwatch


class Hybrid2Loader(ThreadedLoader):
    def __init__(self, *arguments: Any, slot_mb: float = 16, **options: Any) -> None:
        """A slot holds the largest decoded image, up to `slot_mb`. A larger one goes by pipe."""
        super().__init__(*arguments, **options)
        self._slot_bytes = max(1, min(int(slot_mb * 1e6), int(self.sampler.decoded_bytes().max())))
        self._ring: DecodingRing | None = None

    def _load(self, work: Iterator[Work]) -> Batches:
        if not self.workers:
            return self._load_in_threads(work, self._decode_here, 1)
        if self._ring is None:
            self._ring = DecodingRing(
                self.reader, self.workers, self._slot_bytes, pin=self.device.type == "cuda"
            )
            self._stop_ring = weakref.finalize(self, self._ring.close)
        return self._load_in_threads(
            work, partial(self._fill, self._ring), self.workers * SLOTS_A_WORKER
        )

    def _fill(self, ring: DecodingRing, sample: Sample, canvas: Any, watch: Stopwatch) -> None:
        if self.reader.memory.holds(sample.plan.index):
            self._decode_here(sample, canvas, watch)
        else:
            with ring.decoded(sample, watch) as image:
                self._paint(image, sample.plan, canvas, watch)

    def close(self) -> None:
        super().close()
        if self._ring:
            self._stop_ring()
            self._ring = None

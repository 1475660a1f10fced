"""DataLoader workers only decode. The plan is applied on the training device."""

import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch

from edgewise.loaders.base import Batches
from edgewise.loaders.dataloader import in_workers, outgoing_bytes
from edgewise.loaders.memory_cache import view_decoded
from edgewise.loaders.samples import Sample, SampleReader, Work
from edgewise.loaders.threaded import Fill, ThreadedLoader
from edgewise.pipelining import Stopwatch

Place = tuple[int, int] | None  # offset and reduction, or None for an image in the memory cache

_HEADER = 64  # bytes before the pixels; the first is 1 while the main process may read them
_SPARE = 1.25  # a new buffer's size over the need, so that it also fits most later batches


class Hybrid1Loader(ThreadedLoader):
    def _load(self, work: Iterator[Work]) -> Batches:
        # While a buffer is held here, receiving it again does not map its pages anew.
        mapped: deque[torch.Tensor] = deque(maxlen=2 * (self.workers + 1) * (self.prefetch + 1))

        def fills(done: Work, pixels: torch.Tensor, *rest: Any) -> tuple[Work, list[Fill]]:
            mapped.append(pixels)
            return done, self._fills(done, pixels, *rest)

        with closing(in_workers(_BatchDecoder(self.reader), work, self, pin=False)) as results:
            yield from self._assemble(
                (fills(done, *result) for done, result in results), self.workers
            )

    def _fills(
        self, work: Work, pixels: torch.Tensor, places: list[Place], seconds: dict[str, float]
    ) -> list[Fill]:
        memory = pixels.numpy()

        def fill(sample: Sample, place: Place, canvas: Any, watch: Stopwatch) -> None:
            watch.add({stage: spent / len(places) for stage, spent in seconds.items()})
            if place:
                image = view_decoded(memory[place[0] :], sample.plan, place[1])
                self._paint(image, sample.plan, canvas, watch)
            else:
                self._decode_here(sample, canvas, watch)

        weakref.finalize(fill, memory[:1].fill, 0).atexit = False  # the worker may reuse it
        return [partial(fill, *pair) for pair in zip(work.samples, places, strict=True)]


class _BatchDecoder:
    """Puts a batch's pixels in one shared buffer, and reuses it: fresh shared pages are slow."""

    def __init__(self, reader: SampleReader) -> None:
        self._reader = reader
        self._buffers: list[torch.Tensor] = []

    def __call__(self, work: Work) -> Any:
        reader, watch = self._reader, Stopwatch()
        images = [
            None if reader.memory.holds(each.plan.index) else reader.decode(each, watch)
            for each in work.samples
        ]
        ends = np.cumsum(
            [_HEADER, *(image.pixels.size if image else 0 for image in images)]
        ).tolist()
        pixels = self._free_buffer(ends[-1])
        places: list[Place] = []
        for image, start, end in zip(images, ends, ends[1:], strict=False):
            if image:
                pixels.numpy()[start:end] = image.pixels.reshape(-1)
            places.append((start, image.reduction) if image else None)
        watch.lap("transfer")
        return pixels, places, watch.seconds

    def _free_buffer(self, size: int) -> torch.Tensor:
        self._buffers = [each for each in self._buffers if each[0] or len(each) >= size]
        buffer = next((each for each in self._buffers if not each[0] and len(each) >= size), None)
        if buffer is None:
            self._buffers.append(buffer := outgoing_bytes(int(size * _SPARE)))
        buffer[0] = 1
        return buffer

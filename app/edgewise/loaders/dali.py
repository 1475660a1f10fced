"""A DALI pipeline fed with encoded bytes: mixed decoding on a GPU, CPU operators otherwise."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import cv2
import numpy as np
import torch

from edgewise.data.pixels import decode_image, is_plain_jpeg
from edgewise.errors import InputError, first_line, missing_extra, some
from edgewise.loaders.base import Batches, Loader
from edgewise.loaders.buffers import BufferPool
from edgewise.loaders.samples import Work
from edgewise.loaders.streams import SideStream
from edgewise.pipelining import Stopwatch, run_ahead, thread_pool
from edgewise.structures import PAD_VALUE, EncodedImage, Targets

try:
    from nvidia import dali
    from nvidia.dali.plugin.pytorch import feed_ndarray
except ImportError:
    raise missing_extra("loader=dali", "dali") from None

_NO_COLOUR = np.eye(3, 4).ravel()
_INPUTS = ("encoded", "size", "flip", "start", "shape")


def _graph(on_gpu: bool, coloured: bool) -> Any:
    fn, types = dali.fn, dali.types
    encoded, size, flip, start, shape = (fn.external_source(name=name) for name in _INPUTS)
    images = fn.decoders.image(
        encoded, device="mixed" if on_gpu else "cpu", jpeg_fancy_upsampling=True
    )
    images = fn.flip(fn.resize(images, size=size), horizontal=flip)
    if coloured:  # the slowest step on a CPU
        images = fn.coord_transform(images, MT=fn.external_source(name="colour"), dtype=types.UINT8)
    return fn.slice(
        images,
        start=start,
        shape=shape,
        axes=[0, 1],
        out_of_bounds_policy="pad",
        fill_values=PAD_VALUE,
    )


class DaliLoader(Loader):
    keeps_decoded_images = False

    def _load(self, work: Iterator[Work]) -> Batches:
        side, buffers = SideStream(self.device), BufferPool(keep=self.prefetch + 3)
        on_gpu = side.stream is not None

        @cache
        def pipeline(coloured: bool) -> Any:
            # Fed one batch of any length at a time, it never pads a short one.
            return dali.pipeline_def(partial(_graph, on_gpu, coloured))(
                batch_size=self.sampler.batch_size,
                num_threads=max(self.workers, 1),
                device_id=side.stream.device.index if side.stream else None,
                prefetch_queue_depth=1,
            )

        def run(work: Work, prepared: Any) -> tuple[Work, torch.Tensor, list[Targets], Stopwatch]:
            images, targets, watch = prepared.result()
            watch.restart()
            output = self._run(pipeline, work, images)
            with side.active():
                shape = work.plan.shape
                pixels = (
                    torch.empty(shape, dtype=torch.uint8, device=self.device)
                    if on_gpu
                    else buffers.take(shape)
                )
                feed_ndarray(output.as_tensor(), pixels, cuda_stream=side.stream)
            if side.stream:
                side.stream.synchronize()  # DALI reuses its output at the next run
            watch.lap("decode and transform")
            return work, pixels, targets, watch

        with thread_pool(1, "labels") as preparing, thread_pool(1, "dali") as running:
            started = (
                running.submit(run, each, preparing.submit(self._prepare, each)) for each in work
            )
            for future in run_ahead(started, self.prefetch):
                done, pixels, targets, watch = future.result()
                yield self._batch(done, side.hand_over(pixels), targets, watch)

    def _prepare(self, work: Work) -> tuple[list[EncodedImage], list[Targets], Stopwatch]:
        watch = Stopwatch()
        images = [_for_dali(self.reader.read(sample, watch)) for sample in work.samples]
        return (
            images,
            [self.reader.targets(plan, work.plan.canvas, watch) for plan in work.plan.plans],
            watch,
        )

    def _run(self, pipeline: Any, work: Work, images: list[EncodedImage]) -> Any:
        plans = work.plan.plans
        inputs = (
            [np.frombuffer(image.data, np.uint8) for image in images],
            np.array([plan.size[::-1] for plan in plans], np.float32),
            np.array([plan.flip for plan in plans], np.int32),
            -np.array([plan.offset[::-1] for plan in plans], np.int32),
            np.array([work.plan.canvas[::-1]] * len(plans), np.int32),
        )
        named: dict[str, Any] = dict(zip(_INPUTS, inputs, strict=True))
        if any(plan.colour for plan in plans):
            colours = [plan.colour or _NO_COLOUR for plan in plans]
            named["colour"] = np.array(colours, np.float32).reshape(-1, 3, 4)
        try:
            return pipeline("colour" in named).run(**named)[0]
        except RuntimeError as error:
            for image in images:  # DALI does not say which it was
                decode_image(image)
            names = some([image.name for image in images])
            raise InputError(
                f"DALI failed on {names}: {first_line(error)}. Try loader=hybrid3."
            ) from error


def _for_dali(image: EncodedImage) -> EncodedImage:
    """Other formats, CMYK and EXIF turns go through our decoder, so that they mean the same."""
    if is_plain_jpeg(image):
        return image
    pixels = cv2.cvtColor(decode_image(image).pixels, cv2.COLOR_RGB2BGR)
    return EncodedImage(image.name, cv2.imencode(".bmp", pixels)[1].tobytes())

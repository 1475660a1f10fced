"""A Predictor for a torch model."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack

import numpy as np
import torch

from edgewise.data.transforms.augmentation import Plan, apply_plan
from edgewise.inference import DecodingPredictor
from edgewise.machine import usable_cores
from edgewise.models.base import Model
from edgewise.pipelining import run_ahead, thread_pool
from edgewise.runner.imaging import IMPORTED_LETTERBOXES, Prepared, prepare, tile_scale
from edgewise.runner.postprocess import DECODERS
from edgewise.runner.postprocess.limits import settings_for
from edgewise.runner.postprocess.tiles import detect_in_tiles
from edgewise.structures import (
    DEFAULT_THRESHOLD,
    ArrayImage,
    Channels,
    Detections,
    ImageInput,
    LoadedImage,
    as_images,
)
from edgewise.structures.images import decode_image, decoding


class ModelPredictor(DecodingPredictor):
    """Runs a torch model with training's preprocessing, as the reference for checking a bundle.

    Args:
        model: The model is put in eval mode, and stays on its current device.
        max_detections, min_score: See `opening.open_model`.
        thresholds: Each class's tuned confidence threshold. `predict` also gives fainter ones.
        threads: How many CPU threads torch uses during a forward pass, and only then.
    """

    kind = "checkpoint"

    def __init__(
        self,
        model: Model,
        max_detections: int | None = None,
        min_score: float = 0,
        thresholds: Sequence[float] | None = None,
        threads: int | None = None,
    ) -> None:
        self._threads = threads
        self.thresholds = thresholds or [DEFAULT_THRESHOLD] * len(model.categories)
        self.model = model.eval()
        self.categories = model.categories
        self.kinds = model.kinds
        self.device_type = model.device.type
        self.preprocessing = model.policy.describe()
        self._decoding = model.describe_decoding()
        self.min_score = min_score
        self.max_detections = max_detections

    def predict(self, images: Iterable[ImageInput], channels: Channels = "bgr") -> list[Detections]:
        loaded = as_images(images, channels, self.model.policy.range)
        return [self._finish(found) for found in self._predict_loaded(loaded)]

    def _predict_loaded(self, loaded: Sequence[LoadedImage]) -> list[Detections]:
        if not loaded:
            return []
        if self.model.policy.tile and any(map(self._needs_tiles, loaded)):
            return [self._predict_tiles(image) for image in loaded]
        # Images cannot share a batch if their inputs or outputs differ in shape.
        if self.model.open_ended or self.model.policy.dynamic:
            return self._predict_each(loaded)
        return self._predict_batch(*self.prepare(loaded))

    def prepare(self, images: Sequence[LoadedImage]) -> tuple[np.ndarray, list[Plan]]:
        """Decode, resize and letterbox a batch, in threads.

        Returns:
            RGB uint8 (n, height, width, 3), and the plan that placed each image on its canvas.
        """
        policy = self.model.policy
        width, height = policy.canvas(images[0].size())
        pixels = np.empty((len(images), height, width, 3), np.uint8)
        if len(images) == 1:
            return pixels, [self._letterbox(images[0], pixels[0])]
        with thread_pool(usable_cores(), "decoder") as pool:
            plans = list(pool.map(self._letterbox, images, pixels))
        return pixels, plans

    def _letterbox(self, image: LoadedImage, canvas: np.ndarray) -> Plan:
        original = image.size()
        size = self.model.policy.fit(original)
        plan = Plan(0, original, size)  # no augmentation; the record index is unused
        if self.model.policy.resize in IMPORTED_LETTERBOXES:  # it was not trained by our code
            pixels = decode_image(image).pixels
            canvas[:] = (
                prepare(pixels, dict(self.preprocessing), "rgb").tensor[0].transpose(1, 2, 0)
            )
        else:
            apply_plan(decode_image(image, plan.size), plan, canvas)
        return plan

    def _predict_each(self, images: Sequence[LoadedImage]) -> list[Detections]:
        """Predict on one image at a time, while threads prepare the next images."""
        threads = usable_cores()
        with thread_pool(threads, "decoder") as pool:
            started = (pool.submit(self.prepare, [image]) for image in images)
            prepared = (future.result() for future in run_ahead(started, threads))
            return [self._predict_batch(pixels, plans)[0] for pixels, plans in prepared]

    def _needs_tiles(self, image: LoadedImage) -> bool:
        return tile_scale(image.size(), dict(self.preprocessing)) is not None

    def _predict_tiles(self, image: LoadedImage) -> Detections:
        """Predict on an image tile by tile, cutting and merging with the same code as a bundle."""

        def detect(tile: Prepared) -> Detections:
            plan = Plan(0, tile.original, tile.resized)
            return self._predict_batch(tile.tensor.transpose(0, 2, 3, 1), [plan])[0]

        data = image.rgb if isinstance(image, ArrayImage) else image.data
        with decoding(image.name):
            return detect_in_tiles(detect, data, dict(self.preprocessing), "rgb")

    @torch.no_grad()
    def _predict_batch(self, pixels: np.ndarray, plans: Sequence[Plan]) -> list[Detections]:
        batch = torch.from_numpy(pixels).to(self.model.device).permute(0, 3, 1, 2)
        with ExitStack() as undo:  # the caller's own thread count is restored afterwards
            if self._threads and self._threads != torch.get_num_threads():
                undo.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(self._threads)
            tensors = zip(self.model.output_names, self.model(batch), strict=True)
        outputs = {name: tensor.cpu().numpy() for name, tensor in tensors}
        decode = DECODERS[self._decoding["decoder"]]
        settings = settings_for(self._decoding, self.thresholds, self.min_score, self.limit)
        found = []
        for index, plan in enumerate(plans):
            image_outputs = {name: output[index] for name, output in outputs.items()}
            found.append(decode(image_outputs, plan.original, plan.size, settings))
        return found

"""A torch model as a Predictor."""

from collections.abc import Sequence

import numpy as np
import torch

from edgewise.data.pixels import decode_image, paint
from edgewise.data.plans import Plan
from edgewise.models.base import Model
from edgewise.runner.detections import DECODERS, Detections
from edgewise.structures import EncodedImage


class ModelPredictor:
    """Prepares images as training did, not from a manifest, so a bundle has a true reference."""

    def __init__(self, model: Model, max_detections: int | None = None) -> None:
        self.model = model.eval()
        self.categories = model.categories
        self._decoding = model.decoding()
        if max_detections:
            self._decoding["max_detections"] = max_detections

    @torch.inference_mode()
    def predict(self, images: Sequence[EncodedImage]) -> list[Detections]:
        policy = self.model.policy
        pixels = np.empty((len(images), policy.height, policy.width, 3), np.uint8)
        plans = [self._paint(image, canvas) for image, canvas in zip(images, pixels, strict=True)]
        batch = torch.from_numpy(pixels).to(self.model.device).permute(0, 3, 1, 2)
        outputs = [output.float().cpu().numpy() for output in self.model(batch)]
        decode = DECODERS[self._decoding["decoder"]]
        named = [
            dict(zip(self.model.output_names, row, strict=True))
            for row in zip(*outputs, strict=True)
        ]
        return [
            decode(output, plan.original, plan.size, self._decoding)
            for output, plan in zip(named, plans, strict=True)
        ]

    def _paint(self, image: EncodedImage, canvas: np.ndarray) -> Plan:
        original = image.size()
        plan = Plan(0, original, self.model.policy.fit(original))
        paint(decode_image(image, plan.size), plan, canvas)
        return plan

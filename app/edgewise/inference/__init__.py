"""Running a model. A `Predictor` takes images and returns detections in their original pixels.

`opening.open_model` turns a model's name into a checkpoint, bundle or endpoint predictor.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from edgewise.runner.postprocess.limits import MinScore
from edgewise.structures import CLASS, Category, Channels, Detections, ImageInput


class Predictor(ABC):
    """An opened checkpoint, bundle or endpoint, with what is known about its model.

    Attributes:
        kind: "checkpoint", "bundle" or "endpoint".
        categories: The classes. A detection's label is an index into this sequence.
        kinds: What the model predicts. A classifier has "class". A detector has "bbox", and also
            "segm" if it predicts masks and "keypoints" if it predicts keypoints.
        thresholds: The model's own confidence threshold for each class.
        path: The weights file or the bundle's folder. It is None for an endpoint.
        preprocessing: How an image becomes the model's input, in the format of manifest.json.
        provenance: How the model was trained, including on which data.
        accuracy: For a bundle, the scores that the accuracy gate measured when it was compiled.
        device_type: "cpu" or "cuda". Callers choose their batch size by it.
        reopen: Opens the same model in another process, given that process's `local_rank`.
    """

    kind: Literal["checkpoint", "bundle", "endpoint"]
    categories: Sequence[Category]
    kinds: Sequence[str]
    thresholds: Sequence[float]
    path: Path | None = None
    preprocessing: Mapping[str, Any] = MappingProxyType({})
    provenance: Mapping[str, Any] = MappingProxyType({})
    accuracy: Mapping[str, Any] | None = None
    device_type = "cpu"
    reopen: Callable[..., "Predictor"] | None = None

    @property
    def image_size(self) -> int | None:
        """The longer side of the model's input in pixels, or None for an endpoint."""
        sides = [self.preprocessing.get(side, 0) for side in ("width", "height")]
        return max(sides) or None

    @abstractmethod
    def predict(self, images: Iterable[ImageInput], channels: Channels = "bgr") -> list[Detections]:
        """Return the detections in each image.

        Args:
            images: A list that may mix paths, open files, bytes, PIL images, tensors and arrays. An
                array is uint8 (height, width, 3), and gives the same detections as that picture
                saved as a PNG. A torch tensor is RGB (3, height, width), uint8 or from 0 to 1.
            channels: The colour order of any arrays: "bgr", as OpenCV gives them, or "rgb".

        Returns:
            One `Detections` for each image, with xywh boxes in the image's own pixels after any
            EXIF rotation. A detection is always returned if its score reaches either 0.1 or its
            class's threshold. Because mAP needs them, detections with lower scores are included
            too, until the image has 100 detections. Remove them with `Detections.above`.
        """

    def narrowed(self, min_score: MinScore, scoring_limit: int | None = None) -> "Predictor":
        """Return a predictor for a caller who needs only some detections. It may give others too.

        Args:
            min_score: The lowest confidence needed, as one value or one for each label. Infinity
                leaves a class out, so that the class takes no place within any limit.
            scoring_limit: How many detections of each image or tile a protocol scores.
        """
        return self


class DecodingPredictor(Predictor):
    """A predictor whose decoder can be told which detections to give, as Edgewise's own can.

    Attributes:
        min_score, max_detections: See `opening.open_model`.
    """

    min_score: MinScore = 0
    max_detections: int | None = None
    _scoring_limit: int | None = None

    @property
    def limit(self) -> int | None:
        """The most detections to decode in an image or a tile, or None to trim only faint ones."""
        return self.max_detections or self._scoring_limit

    def narrowed(self, min_score: MinScore, scoring_limit: int | None = None) -> Predictor:
        narrowed = copy.copy(self)
        narrowed.min_score = np.maximum(self.min_score, min_score)
        narrowed._scoring_limit = scoring_limit
        return narrowed

    def _finish(self, found: Detections) -> Detections:
        """Apply `max_detections` to a whole image's detections, and attach the model's facts."""
        if self.max_detections and found.kind != CLASS:
            found = found.best(self.max_detections)
        return found._replace(
            categories=self.categories,
            thresholds=self.thresholds,
            value_range=self.preprocessing.get("range"),
        )

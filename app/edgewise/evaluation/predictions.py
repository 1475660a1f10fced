"""Detections for a whole split, as columns in the terms of its records."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgewise.runner.detections import Detections


@dataclass(frozen=True)
class Predictions:
    kinds: tuple[str, ...]  # what there is to score
    images: np.ndarray  # int64: rows of the records' images
    labels: np.ndarray  # int64: positions in the records' categories
    boxes: np.ndarray  # float64 (n, 4): x, y, width, height; (n, 0) for a classifier
    scores: np.ndarray  # float64
    masks: list[dict[str, Any]] | None = None  # compressed RLE
    keypoints: np.ndarray | None = None  # float64 (n, k, 3)

    @classmethod
    def of(cls, kinds: Sequence[str], found: Sequence[Detections]) -> "Predictions":
        """From each image's detections, in order."""
        images = np.repeat(np.arange(len(found)), [len(each.scores) for each in found])
        boxes, scores, labels, masks, points = zip(*found, strict=True)
        return cls(
            tuple(kinds),
            images,
            np.concatenate(labels),
            np.concatenate(boxes),
            np.concatenate(scores),
            masks=[mask for each in masks for mask in each] if "segm" in kinds else None,
            keypoints=np.concatenate(points) if "keypoints" in kinds else None,
        )

    def detections(self, rows: np.ndarray) -> Detections:
        return Detections(self.boxes, self.scores, self.labels, self.masks, self.keypoints).take(
            rows
        )

    def take(self, rows: np.ndarray) -> "Predictions":
        boxes, scores, labels, masks, keypoints = self.detections(rows)
        return Predictions(self.kinds, self.images[rows], labels, boxes, scores, masks, keypoints)

    def of_image(self, index: int) -> Detections:
        rows = np.flatnonzero(self.images == index)
        return self.detections(rows[np.argsort(-self.scores[rows], kind="stable")])

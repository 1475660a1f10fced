"""Which training images are worth a step. Evaluation never comes through here."""

import logging
import math

import numpy as np

from edgewise.data.dataset import Dataset
from edgewise.data.records import Records
from edgewise.errors import InputError, some

log = logging.getLogger(__name__)

_COCO_KEYPOINTS, _ENOUGH_OF_THEM = 17, 10


def select_training_images(
    dataset: Dataset, keypoints: bool, empty_images: str = "auto", min_keypoints: int | None = None
) -> Dataset:
    """Says how many labels are no targets, and how many images are dropped or are background."""
    records, objects = dataset.records, dataset.records.objects
    if records.classifies:
        return dataset
    start, end = objects.boxes[:, :2], objects.boxes[:, :2] + objects.boxes[:, 2:]
    inside = (np.minimum(end, records.images.sizes[objects.images]) > np.maximum(start, 0)).all(1)
    tiny = ((objects.boxes[:, 2:] <= 1).any(1) | ~inside) & ~objects.crowd
    targets = ~tiny & ~objects.crowd
    if not targets.all():
        log.info(
            "Not trained on: %d crowds, and %d boxes of a pixel or less within their image.",
            objects.crowd.sum(),
            tiny.sum(),
        )
    usable, lack = np.bincount(objects.images[targets], minlength=len(records)) > 0, "usable label"
    if keypoints:
        # A smaller skeleton needs the same share of its points.
        share = math.ceil(records.keypoint_count * _ENOUGH_OF_THEM / _COCO_KEYPOINTS)
        fewest = min(_ENOUGH_OF_THEM, share) if min_keypoints is None else min_keypoints
        usable &= _visible_keypoints(records, targets) >= fewest
        lack = f"usable label, or under {fewest} visible keypoints"
    if not usable.any():
        raise InputError(f"Every training image has no {lack}. Check dataset.train.annotations.")
    drop = empty_images == "drop" or (empty_images == "auto" and keypoints)
    if len(empty := np.flatnonzero(~usable).tolist()):
        outcome = "dropped" if drop else "kept as background"
        names = some([records.images.describe(index) for index in empty], 3)
        log.info(
            "%d images with no %s are %s (train.empty_images): %s.",
            len(empty),
            lack,
            outcome,
            names,
        )
    return dataset.take(np.flatnonzero(usable)) if drop and empty else dataset


def _visible_keypoints(records: Records, counted: np.ndarray) -> np.ndarray:
    packed, images = records.objects.keypoints, records.objects.images
    seen = np.concatenate([[0], np.cumsum(packed.buffer.view(np.float64)[2::3] > 0)])[
        packed.spans // 24
    ]
    return np.bincount(images[counted], (seen[:, 1] - seen[:, 0])[counted], len(records))

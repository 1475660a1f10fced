"""Dividing images into blocks of nearby boxes, so that crowded images never compare all pairs."""

from collections.abc import Iterator

import numpy as np
from hotcoco.primitives import bbox_iou

from edgewise.data.records import Records
from edgewise.evaluation.predictions import Predictions
from edgewise.runner.postprocess.boxes import xywh_to_xyxy

_MAX_PAIRS = 16_000  # a larger block is worth dividing
_MAX_MASK_PAIRS = 1_000_000
_SLACK = 0.999  # so that rounding never loses a pair whose IoU is exactly the least one
# The rows of the array that `_described` returns.
_SIDES, _AREA, _ROW = slice(4, 6), 6, 7


def image_blocks(
    records: Records, predictions: Predictions, min_iou: float | None, inclusive: bool = False
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows of some predictions, and the rising rows of the objects to compare them with.

    Each prediction is in at most one block. That block has every object of its image whose IoU with
    it reaches `min_iou`, and every crowd that covers that share of it. If `min_iou` is None, as for
    masks, the block has all of the image's objects. `inclusive` adds a pixel to each box's sides.
    """
    padding = np.array([0, 0, inclusive, inclusive])
    by_image = np.argsort(predictions.images, kind="stable")
    starts = np.searchsorted(predictions.images[by_image], np.arange(len(records) + 1))
    for image in np.intersect1d(predictions.images, records.objects.images).tolist():
        rows = by_image[starts[image] : starts[image + 1]]
        span = records.rows_of(image)
        object_rows = np.arange(span.start, span.stop)
        if min_iou is None or len(rows) * len(object_rows) <= _MAX_PAIRS:
            step = max(1, _MAX_MASK_PAIRS // len(object_rows))
            for start in range(0, len(rows), step):
                yield rows[start : start + step], object_rows
            continue
        found = _described(predictions.boxes[rows] + padding, rows)
        objects = _described(records.objects.boxes[span] + padding, object_rows)
        objects[_AREA, records.objects.crowd[span]] = 0  # a crowd's size does not lower its IoU
        yield from _divide(found, objects, min_iou * _SLACK)


def overlapping_pairs(
    records: Records, predictions: Predictions, min_iou: float
) -> tuple[np.ndarray, ...]:
    """Return the prediction rows, object rows and IoUs of the box pairs that reach `min_iou`.

    Each prediction's objects are in rising order. As in COCO, the IoU with a crowd is the share of
    the prediction that the crowd covers.
    """
    objects = records.objects
    blocks = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    for rows, near in image_blocks(records, predictions, min_iou):
        iou = bbox_iou(predictions.boxes[rows], objects.boxes[near], objects.crowd[near])
        down, across = np.divmod(np.flatnonzero(iou >= min_iou), len(near))
        blocks.append((rows[down], near[across], iou[down, across]))
    return tuple(map(np.concatenate, zip(*blocks, strict=True)))


def _described(xywh: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return (8, boxes): each box's left, top, right, bottom, width, height, area and row."""
    return np.vstack([xywh_to_xyxy(xywh).T, xywh[:, 2:].T, xywh[:, 2] * xywh[:, 3], rows]).copy()


def _divide(
    found: np.ndarray, objects: np.ndarray, min_iou: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Halve the predictions as a k-d tree does, dropping the objects that a half cannot match."""
    low, high = found.min(axis=1), found.max(axis=1)
    within = np.minimum(objects[2:4], high[2:4, None]) - np.maximum(objects[:2], low[:2, None])
    sides = np.maximum(np.minimum(within, high[_SIDES, None]), 0)
    most_shared = sides[0] * sides[1]
    objects = objects.compress(most_shared >= min_iou * np.maximum(objects[_AREA], low[_AREA]), 1)
    count = found.shape[1]
    if count > 1 and count * objects.shape[1] > _MAX_PAIRS:
        order = found[(high - low)[:4].argmax()].argpartition(count // 2)
        for half in (order[: count // 2], order[count // 2 :]):
            yield from _divide(found.take(half, axis=1), objects, min_iou)
    elif objects.shape[1]:
        yield found[_ROW].astype(np.int64), objects[_ROW].astype(np.int64)

"""Which detection found which object. Thresholds, diagnoses and the bootstrap all start here."""

from dataclasses import dataclass

import numpy as np

from edgewise.data.records import Records
from edgewise.evaluation.coco import evaluators, stand_in_ids
from edgewise.evaluation.predictions import Predictions
from edgewise.evaluation.protocol import Protocol

_VOC_IOU = 0.5


@dataclass(frozen=True)
class Matches:
    """For each prediction, at each of the protocol's IoU thresholds. The first of those is 0.5."""

    order: np.ndarray  # rows of the predictions: by class, and then best first
    hits: np.ndarray  # bool (thresholds, predictions)
    ignored: np.ndarray  # bool, the same: on a crowd or the like, or past the limit
    objects: np.ndarray  # the row of the object that each hit at 0.5, or -1
    counted: np.ndarray  # bool (objects,): whether each has to be found

    def of_class(self, predictions: Predictions, label: int) -> np.ndarray:
        return self.order[predictions.labels[self.order] == label]


def match(records: Records, predictions: Predictions, protocol: Protocol, kind: str) -> Matches:
    order = np.lexsort(
        (stand_in_ids(records)[predictions.images], -predictions.scores, predictions.labels)
    )
    if protocol.name.startswith("voc"):
        return _by_voc(records, predictions, order, protocol.limit())
    hits = np.zeros((10, len(order)), bool)
    objects, counted, ignored = np.full(len(order), -1), np.zeros(len(records.objects), bool), ~hits
    ignored[:, records.class_counts()[predictions.labels] == 0] = False  # wrong, but in no score
    for evaluator, _, rows in evaluators(records, predictions, kind):
        settings = evaluator.params
        settings.max_dets = [protocol.limit(kind)]
        settings.area_rng, settings.area_rng_lbl = settings.area_rng[:1], settings.area_rng_lbl[:1]
        evaluator.evaluate()
        cells = list(filter(None, evaluator.eval_imgs))

        def joined(name: str, cells: list[dict[str, list[int]]] = cells) -> np.ndarray:
            return np.concatenate([each[name] for each in cells], axis=-1).astype(np.int64)

        at, found = rows[joined("dtIds") - 1], joined("dtMatches")
        ignored[:, at] = joined("dtIgnore") > 0
        hits[:, at] = (found > 0) & ~ignored[:, at]
        objects[at] = np.where(hits[0, at], found[0] - 1, -1)
        counted[joined("gtIds") - 1] = joined("gtIgnore") == 0
    return Matches(order, hits, ignored, objects, counted)


def _by_voc(records: Records, predictions: Predictions, order: np.ndarray, limit: int) -> Matches:
    """As in the VOC kit, a detection claims the object it overlaps most, even a taken one."""
    nearest, iou = nearest_objects(records, predictions, same_class=True, inclusive=True)
    counted = ~(records.objects.difficult | records.objects.crowd)
    best_first = np.lexsort((-predictions.scores, predictions.images))
    images, ignored = predictions.images[best_first], np.zeros(len(order), bool)
    ignored[best_first] = np.arange(len(order)) - np.searchsorted(images, images) >= limit
    near = (iou >= _VOC_IOU) & ~ignored
    ignored[near] = ~counted[nearest[near]]
    claims, hits = order[(near & ~ignored)[order]], np.zeros(len(order), bool)
    hits[claims[np.unique(nearest[claims], return_index=True)[1]]] = True
    return Matches(order, hits[None], ignored[None], np.where(hits, nearest, -1), counted)


def nearest_objects(
    records: Records, predictions: Predictions, same_class: bool, inclusive: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """For each prediction, the object whose box it overlaps most (or -1), and their IoU.

    `inclusive` counts both end pixels in a box's width and height, as VOC does.
    """
    nearest, best = np.full(len(predictions.scores), -1), np.zeros(len(predictions.scores))
    order = np.argsort(predictions.images, kind="stable")
    starts = np.searchsorted(predictions.images[order], np.arange(len(records) + 1))
    for image in np.intersect1d(predictions.images, records.objects.images).tolist():
        rows, own = order[starts[image] : starts[image + 1]], records.rows_of(image)
        first, second = predictions.boxes[rows, None], records.objects.boxes[own]
        sides = first[..., 2:] + inclusive, second[:, 2:] + inclusive
        end = np.minimum(first[..., :2] + sides[0], second[:, :2] + sides[1])
        shared = (end - np.maximum(first[..., :2], second[:, :2])).clip(0).prod(-1)
        iou = shared / (sides[0].prod(-1) + sides[1].prod(-1) - shared).clip(1e-12)
        if same_class:
            iou *= predictions.labels[rows, None] == records.objects.labels[own]
        best[rows] = iou.max(1)
        nearest[rows] = np.where(best[rows] > 0, own.start + iou.argmax(1), -1)
    return nearest, best

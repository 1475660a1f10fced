"""Matching detections to objects, and the scores that follow from the matches.

Thresholds, error analysis and the gate all start from `match`. Scores can weight each image, so
that a bootstrap can resample the images without matching them again.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgewise.data.records import Records
from edgewise.evaluation.metrics.blocks import image_blocks
from edgewise.evaluation.metrics.coco import (
    IOU_THRESHOLD_COUNT,
    CocoSubset,
    coco_image_ids,
    coco_subsets,
)
from edgewise.evaluation.metrics.crowded import CrowdedMatcher, is_crowded
from edgewise.evaluation.predictions import Predictions
from edgewise.evaluation.protocol import Protocol
from edgewise.machine import collection_paused
from edgewise.runner.postprocess.boxes import box_intersection, xywh_to_xyxy

_VOC_IOU = 0.5
_MAX_AREA = 1e10  # COCO ignores a detection of more square pixels than this
_PAIRS_PER_BOX = 500  # one box in COCOeval's `eval_imgs` takes the memory of this many pairs
# COCO samples precision at 101 recalls and VOC 2007 at 11. Later VOC takes the whole area.
_RECALL_STEPS = {"coco": 100, "voc07": 10}
_MAX_ARRAY_SIZE = 1_000_000  # elements, so that memory does not grow with the resamples
_MANY_HITS = 300  # above this many, it is quicker to look up each sampled recall


@dataclass(frozen=True)
class Matches:
    """The outcome of each prediction at each of the protocol's IoU thresholds, starting at 0.5.

    A prediction that is neither a hit nor ignored is a false positive.
    """

    records: Records
    predictions: Predictions
    protocol: Protocol
    kind: str  # what was matched: bbox, segm or keypoints
    order: np.ndarray  # int64 (predictions,): the rows, sorted by class and then by confidence
    hits: np.ndarray  # bool (IoU thresholds, predictions): true positives
    ignored: np.ndarray  # bool, the same shape: on a crowd, of an unlisted class, or past the limit
    objects: np.ndarray  # int64 (predictions,): the row of the object hit at IoU 0.5, or -1
    counted: np.ndarray  # bool (objects,): whether each object has to be found

    def of_class(self, label: int) -> np.ndarray:
        """Return the rows of one class's predictions, the most confident first."""
        return self.order[self.predictions.labels[self.order] == label]

    def detected(self, thresholds: np.ndarray) -> np.ndarray:
        """Return a bool (objects,) mask of the objects that a prediction matches at IoU 0.5.

        A prediction only counts if its confidence reaches its class's value in `thresholds`.
        """
        hit_objects = self.objects[self.predictions.confident(thresholds)]
        return np.isin(np.arange(len(self.counted)), hit_objects)

    def precision_recall(
        self, thresholds: np.ndarray, weights: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """Return `precision`, `recall` and `f1` of all classes together, at IoU 0.5.

        `thresholds` (classes,) are confidences. Each figure is one number, or one for each row of
        `weights` (resamples, images), and is NaN where it is undefined.
        """

        def total(images: np.ndarray) -> np.ndarray:
            counts = np.bincount(images, minlength=len(self.records))
            return counts.sum() if weights is None else weights @ counts

        kept = self.predictions.confident(thresholds) & ~self.ignored[0]
        true_positives = total(self.predictions.images[kept & self.hits[0]])
        detections = total(self.predictions.images[kept])
        objects = total(self.records.objects.images[self.counted])
        with np.errstate(invalid="ignore"):
            return {
                "precision": true_positives / detections,
                "recall": true_positives / objects,
                "f1": 2 * true_positives / (detections + objects),
            }

    def class_ap(self, label: int, weights: np.ndarray) -> np.ndarray:
        """Return one class's AP, or the recall of proposals, in each resample of the images.

        `weights` is int (resamples, images), and says how many times each image counts. The
        scores are float64 (resamples,), with NaN where a resample has no object of the class.
        """
        objects = self.records.objects
        scores = np.full(len(weights), np.nan)
        object_images = objects.images[self.counted & (objects.labels == label)]
        if len(object_images) == 0:
            return scores
        rows = self.of_class(label)
        images = self.predictions.images[rows]
        outcomes = [
            (np.flatnonzero(is_hit[rows]), np.flatnonzero(is_ignored[rows]))
            for is_hit, is_ignored in zip(self.hits, self.ignored, strict=True)
        ]
        chunk_size = max(1, _MAX_ARRAY_SIZE // max(len(rows), len(object_images)))
        for start in range(0, len(weights), chunk_size):
            chunk = slice(start, start + chunk_size)
            by_image = weights[chunk].T  # picking an image's row copies all its resamples at once
            counts = _pick(by_image, object_images).sum(axis=1)
            values = _weighted_ap(
                _pick(by_image, images), outcomes, counts.clip(min=1), self.protocol
            )
            scores[chunk] = np.where(counts > 0, values, np.nan)
        return scores


def match(
    records: Records, predictions: Predictions, protocol: Protocol, kind: str | None = None
) -> Matches:
    """Match predictions to labelled objects by `kind`, such as bbox (default: the first scored)."""
    kind = kind or protocol.kinds(records, predictions.kinds)[0]
    image_ids = coco_image_ids(records)[predictions.images]
    order = np.lexsort((image_ids, -predictions.scores, predictions.labels))
    if protocol.is_voc:
        outcomes = _match_as_voc(records, predictions, order, protocol.limit())
    else:
        outcomes = _match_as_coco(records, predictions, protocol.limit(kind), kind)
    return Matches(records, predictions, protocol, kind, order, *outcomes)


@collection_paused()  # garbage collection among millions of short-lived lists would take longest
def _match_as_coco(
    records: Records, predictions: Predictions, limit: int, kind: str
) -> tuple[np.ndarray, ...]:
    shape = (IOU_THRESHOLD_COUNT, len(predictions.scores))
    hits = np.zeros(shape, bool)
    objects = np.full(len(predictions.scores), -1)
    counted = np.zeros(len(records.objects), bool)
    # COCOeval does not report detections past the limit, so they stay ignored. Detections of a
    # class with no objects are false positives, although they affect no AP.
    ignored = np.ones(shape, bool)
    is_listed = records.is_listed(predictions.images, predictions.labels)
    ignored[:, is_listed & (records.class_counts()[predictions.labels] == 0)] = False

    for subset in coco_subsets(records, predictions, kind):
        if is_crowded(subset):
            matcher = CrowdedMatcher(subset, limit)
            hit_objects, ignored[:, matcher.rows], has_to_be_found = matcher.match()
            hits[:, matcher.rows], objects[matcher.rows] = hit_objects >= 0, hit_objects[0]
            counted[subset.object_rows] = has_to_be_found[subset.object_rows]
            continue
        is_false = _certain_false_positives(subset, limit)
        ignored[:, subset.rows[is_false]] = False
        for batch in replace(subset, rows=subset.rows[~is_false]).batches(_PAIRS_PER_BOX):
            entries = _evaluate(batch, limit)
            rows = batch.rows[_concatenate(entries, "dtIds") - 1]
            matched_ids = _concatenate(entries, "dtMatches")
            ignored[:, rows] = _concatenate(entries, "dtIgnore") > 0
            hits[:, rows] = (matched_ids > 0) & ~ignored[:, rows]
            objects[rows] = np.where(hits[0, rows], matched_ids[0] - 1, -1)
            counted[_concatenate(entries, "gtIds") - 1] = _concatenate(entries, "gtIgnore") == 0
    return hits, ignored, objects, counted


def _certain_false_positives(subset: CocoSubset, limit: int) -> np.ndarray:
    """Mark the subset's predictions whose image has no object of their class: bool (rows,).

    These are false positives without matching; any that COCO might ignore are left unmarked. With
    many classes, most predictions are marked.
    """
    class_count = len(subset.records.categories)
    objects = subset.records.objects
    predictions = subset.predictions.take(subset.rows)
    object_cells = objects.images.astype(np.int64) * class_count + objects.labels
    cells = predictions.images.astype(np.int64) * class_count + predictions.labels
    distinct, cell_of_row, counts = np.unique(cells, return_inverse=True, return_counts=True)
    is_plain = (counts <= limit) & ~np.isin(distinct, object_cells)
    areas = predictions.boxes[:, 2] * predictions.boxes[:, 3]
    return is_plain[cell_of_row] & (areas >= 0) & (areas <= _MAX_AREA)


def _evaluate(subset: CocoSubset, limit: int) -> list[dict[str, Any]]:
    """Return COCOeval's entry for each class in each image."""
    evaluator = subset.evaluator()
    params = evaluator.params
    params.max_dets = [limit]
    params.area_rng = params.area_rng[:1]  # only "all"
    params.area_rng_lbl = params.area_rng_lbl[:1]
    evaluator.evaluate()
    return [entry for entry in evaluator.eval_imgs if entry]


def _concatenate(entries: list[dict[str, Any]], field: str) -> np.ndarray:
    return np.concatenate([entry[field] for entry in entries], axis=-1).astype(np.int64)


def _match_as_voc(
    records: Records, predictions: Predictions, order: np.ndarray, limit: int
) -> tuple[np.ndarray, ...]:
    """Match as the VOC kit does: a detection claims the object it overlaps most, even if taken."""
    nearest, iou = nearest_objects(records, predictions, _VOC_IOU, same_class=True, inclusive=True)
    counted = ~(records.objects.difficult | records.objects.crowd)
    listed = np.flatnonzero(records.is_listed(predictions.images, predictions.labels))
    ignored = np.ones(len(order), bool)
    ignored[listed] = predictions.take(listed).ranks() >= limit
    overlapping = (iou >= _VOC_IOU) & ~ignored
    ignored[overlapping] = ~counted[nearest[overlapping]]

    is_claim = overlapping & ~ignored
    claims = order[is_claim[order]]
    # An object's most confident claim is a hit, and the others are duplicates.
    _, first_claims = np.unique(nearest[claims], return_index=True)
    hits = np.zeros(len(order), bool)
    hits[claims[first_claims]] = True
    return hits[None], ignored[None], np.where(hits, nearest, -1), counted


def nearest_objects(
    records: Records,
    predictions: Predictions,
    min_iou: float,
    same_class: bool,
    inclusive: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row of the object that each prediction overlaps most (or -1), and their IoU.

    Both are (predictions,), and an IoU below `min_iou` counts as 0. `same_class` considers only
    objects of the predicted class. `inclusive` counts both end pixels of a side, as VOC does.
    """
    padding = np.array([0, 0, inclusive, inclusive])
    found, labelled = predictions.boxes + padding, records.objects.boxes + padding
    boxes, object_boxes = xywh_to_xyxy(found), xywh_to_xyxy(labelled)
    # Areas from the corners would be rounded differently, which decides an IoU of exactly 0.5.
    areas, object_areas = found[:, 2:].prod(axis=1), labelled[:, 2:].prod(axis=1)
    nearest = np.full(len(predictions.scores), -1)
    best_iou = np.zeros(len(predictions.scores))
    for rows, object_rows in image_blocks(records, predictions, min_iou, inclusive):
        shared = box_intersection(boxes[rows].T[:, :, None], object_boxes[object_rows])
        iou = shared / (areas[rows, None] + object_areas[object_rows] - shared).clip(min=1e-12)
        if same_class:
            other_class = predictions.labels[rows, None] != records.objects.labels[object_rows]
            iou[other_class] = 0
        best_iou[rows] = iou.max(axis=1)
        nearest[rows] = object_rows[iou.argmax(axis=1)]
    is_near = best_iou >= min_iou
    return np.where(is_near, nearest, -1), np.where(is_near, best_iou, 0)


def _pick(by_image: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Return the weights of boxes in these images, as int32 (resamples, boxes)."""
    return by_image.take(images, axis=0).T.astype(np.int32, order="C")


def _weighted_ap(
    weights: np.ndarray,
    outcomes: list[tuple[np.ndarray, np.ndarray]],
    object_counts: np.ndarray,
    protocol: Protocol,
) -> np.ndarray:
    """Return one class's AP (resamples,), averaged over the IoU thresholds.

    `weights` is (resamples, detections), with the most confident detection first. For each IoU
    threshold, `outcomes` has the indices of the hits and of the ignored detections. `object_counts`
    is (resamples,). Recall rises only at hits, so precision is computed only there.
    """
    detections_so_far = weights.cumsum(axis=1, dtype=np.int32)
    total = np.zeros(len(object_counts))
    steps = _RECALL_STEPS.get(protocol.name)
    for hits, ignored in outcomes:
        if len(hits) == 0:
            continue
        true_positives = weights.take(hits, axis=1).cumsum(axis=1, dtype=np.int32)
        if protocol.ignores_classes:
            total += true_positives[:, -1] / object_counts  # proposals are scored by recall
            continue
        positives = detections_so_far.take(hits, axis=1)
        if len(ignored):
            # The leading zeros are for hits that no ignored detection comes before.
            ignored_so_far = np.pad(weights[:, ignored].cumsum(axis=1), ((0, 0), (1, 0)))
            positives -= ignored_so_far.take(np.searchsorted(ignored, hits), axis=1)
        precision = true_positives / np.maximum(positives, 1, out=positives)
        if steps and len(hits) > _MANY_HITS:
            total += _sampled_area(precision, true_positives, object_counts, steps)
            continue
        recall = true_positives * float(steps or 1) / object_counts[:, None]
        if steps:  # count the sampled recalls that have been reached, including 0
            recall = (np.floor(recall) + 1) / (steps + 1)
        total += np.einsum("rd,rd->r", envelope(precision), np.diff(recall, prepend=0))
    return total / len(outcomes)


def _sampled_area(
    precision: np.ndarray, true_positives: np.ndarray, object_counts: np.ndarray, steps: int
) -> np.ndarray:
    """Return the mean (resamples,) of the best precision from each of `steps` + 1 recalls on."""
    resamples, hits = precision.shape
    needed = -(-np.arange(steps + 1) * object_counts[:, None] // steps)  # this rounds up
    pairs = zip(true_positives, needed.astype(np.int32), strict=True)
    firsts = np.array([so_far.searchsorted(counts) for so_far, counts in pairs])
    starts = np.minimum(firsts, hits - 1) + hits * np.arange(resamples)[:, None]
    best = np.maximum.reduceat(precision.ravel(), starts.ravel()).reshape(starts.shape)
    return (envelope(best) * (firsts < hits)).mean(axis=1)


def envelope(precision: np.ndarray) -> np.ndarray:
    """Return the best precision at each recall or any higher one, which is what AP averages."""
    return np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1]

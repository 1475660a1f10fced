"""COCO's matching of boxes in crowded images, where hotcoco's comparing of all pairs is slow.

Only the pairs that overlap enough to match are looked at. The outcomes are exactly hotcoco's.
"""

import hotcoco
import numpy as np
from hotcoco.metrics import average_precision

from edgewise.evaluation.metrics.blocks import overlapping_pairs
from edgewise.evaluation.metrics.coco import UNDEFINED, CocoSubset
from edgewise.evaluation.predictions import ranks_in_groups

_CROWDED_PAIRS_PER_BOX = 100  # as with 200 objects and 200 detections in each image


def is_crowded(subset: CocoSubset) -> bool:
    """Return whether a subset is of boxes, and is crowded enough for `CrowdedMatcher` to pay."""
    objects, detections = subset.counts_by_image()
    boxes = len(subset.object_rows) + len(subset.rows)
    return subset.kind == "bbox" and bool(objects @ detections > _CROWDED_PAIRS_PER_BOX * boxes)


class CrowdedMatcher:
    """Matches a subset's predictions, up to `limit` of each class in each image.

    Attributes:
        rows: The rows of those predictions, by class and then from the most confident.
    """

    def __init__(self, subset: CocoSubset, limit: int) -> None:
        self._subset = subset
        self._params = hotcoco.Params("bbox")
        found = subset.predictions.take(subset.rows)
        order = np.lexsort((subset.image_ids[found.images], -found.scores, found.labels))
        cells = found.images[order].astype(np.int64) * len(subset.records.categories)
        cells += found.labels[order]
        ranks = ranks_in_groups(cells, np.argsort(cells, kind="stable"))
        order, self._ranks = order[ranks < limit], ranks[ranks < limit]
        self.rows = subset.rows[order]
        self._found = found.take(order)
        self._pairs = self._find_pairs()

    def _find_pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the prediction, object and IoU of each possible match.

        The pairs are sorted by prediction, and then from the highest IoU.
        """
        records, found = self._subset.records, self._found
        rows, near, iou = overlapping_pairs(records, found, self._params.iou_thrs[0])
        same_class = np.flatnonzero(found.labels[rows] == records.objects.labels[near])[::-1]
        # The pairs were reversed, because COCO gives a tie to the later object.
        order = same_class[np.lexsort((-iou[same_class], rows[same_class]))]
        return rows[order], near[order], iou[order]

    def match(self, size: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Match within one of COCO's area ranges, of which the first has all sizes.

        Returns:
            The row of the object that each of `rows` hits, or -1: int64 (IoU thresholds, rows).
            Which of `rows` are ignored: bool, the same shape.
            Which objects have to be found: bool (objects,).
        """
        objects = self._subset.records.objects
        low, high = self._params.area_rng[size]
        counted = ~objects.crowd & (objects.areas >= low) & (objects.areas <= high)
        areas = self._found.boxes[:, 2] * self._found.boxes[:, 3]
        is_other_size = (areas < low) | (areas > high)
        rows, near, iou = self._pairs
        order = np.argsort(2 * rows + ~counted[near], kind="stable")  # ignored objects come last
        rows, near, iou = rows[order], near[order], iou[order]
        hit_objects, ignored = [], []
        for threshold in self._params.iou_thrs:
            kept = np.flatnonzero(iou >= threshold)
            rows, near, iou = rows[kept], near[kept], iou[kept]
            taken = _take_in_turn(rows, near, len(self.rows), objects.crowd)
            is_hit = (taken >= 0) & counted[taken]
            hit_objects.append(np.where(is_hit, taken, -1))
            ignored.append(np.where(taken >= 0, ~is_hit, is_other_size))
        return np.array(hit_objects), np.array(ignored), counted

    def accumulate(self, limits: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return AP and recall, in the same shapes as `CocoSubset.accumulate`."""
        labels, true_labels = self._subset.labels, self._subset.records.objects.labels
        shape = (len(self._params.iou_thrs), len(labels), len(self._params.area_rng))
        ap, recall = np.full(shape, UNDEFINED), np.full((*shape, len(limits)), UNDEFINED)
        starts = np.searchsorted(self._found.labels, [*labels, labels[-1] + 1])
        for size in range(shape[2]):
            hit_objects, ignored, counted = self.match(size)
            counts = np.bincount(true_labels[counted], minlength=labels[-1] + 1)[labels]
            for index in np.flatnonzero(counts).tolist():
                own, count = slice(starts[index], starts[index + 1]), int(counts[index])
                scores, hits = self._found.scores[own], hit_objects[:, own] >= 0
                ap[:, index, size] = [
                    average_precision(scores[~skipped], is_hit[~skipped], count)
                    for is_hit, skipped in zip(hits, ignored[:, own], strict=True)
                ]
                for column, limit in enumerate(limits):
                    detected = np.count_nonzero(hits & (self._ranks[own] < limit), axis=1)
                    recall[:, index, size, column] = detected / count
        return ap, recall


def _take_in_turn(
    rows: np.ndarray, choices: np.ndarray, count: int, is_crowd: np.ndarray
) -> np.ndarray:
    """Give each of `count` predictions, in turn, its first choice of object that is free, or -1.

    `rows` (sorted) and `choices` list each prediction's choices, and a crowd is always free. All
    predictions choose at once, and any that loses its object to an earlier one chooses again. That
    is deferred acceptance, which ends as taking turns would, without a Python loop over the boxes.
    """
    lengths = np.bincount(rows, minlength=count)
    ends = lengths.cumsum()
    cursors = ends - lengths
    holders = np.full(len(is_crowd), count)
    choosing = np.flatnonzero(lengths)
    while len(choosing):
        choosing = choosing[~is_crowd[choices[cursors[choosing]]]]
        wanted = choices[cursors[choosing]]
        displaced = holders[wanted]
        np.minimum.at(holders, wanted, choosing)
        losers = np.where(holders[wanted] == choosing, displaced, choosing)
        losers = losers[losers < count]
        cursors[losers] += 1
        choosing = losers[cursors[losers] < ends[losers]]
    return np.where(cursors < ends, np.append(choices, -1)[cursors], -1)

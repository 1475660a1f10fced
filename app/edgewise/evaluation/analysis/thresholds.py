"""Precision-recall curves at IoU 0.5, and choosing a confidence threshold for each class."""

from dataclasses import dataclass

import numpy as np

from edgewise.evaluation.metrics.matches import Matches
from edgewise.structures import DEFAULT_THRESHOLD

_MIN_OBJECTS = 10  # a class with fewer objects takes the pooled threshold, as its own is noise
_BELOW_LOWEST_SCORE = 0.9  # times a curve's last score, as a stand-in for the next score


@dataclass(frozen=True)
class Curve:
    """A precision-recall curve, with one point for each distinct confidence, from the highest."""

    scores: np.ndarray  # float64 (points,), like the other two fields
    precision: np.ndarray
    recall: np.ndarray

    @classmethod
    def of(cls, matches: Matches, rows: np.ndarray, object_count: int) -> "Curve":
        """Trace the curve of the predictions in `rows`, which are sorted most confident first."""
        rows = rows[~matches.ignored[0, rows]]
        scores = matches.predictions.scores[rows]
        # A threshold cannot separate tied scores, so only the last of each tie makes a point.
        points = np.flatnonzero(np.diff(scores, append=-np.inf))
        true_positives = matches.hits[0, rows].cumsum()[points]
        precision = true_positives / (points + 1)
        return cls(scores[points], precision, true_positives / max(object_count, 1))

    def choose(self, min_precision: float | None) -> float | None:
        """Return the confidence threshold with the best F1, or None if no object was detected.

        With `min_precision`, choose the most recall at that precision instead. If no threshold
        reaches that precision, choose the best precision.
        """
        if not self.recall.any():
            return None
        precision, recall = self.precision, self.recall
        if not min_precision:
            merit = 2 * precision * recall / (precision + recall).clip(min=1e-12)
        elif (precision >= min_precision).any():
            merit = np.where(precision >= min_precision, recall, 0)
        else:
            merit = precision
        best = int(merit.argmax())
        next_score = np.append(self.scores, self.scores[-1] * _BELOW_LOWEST_SCORE)[best + 1]
        # Go half-way to the next score, so that a small change of a score changes no decision.
        return float(self.scores[best] + next_score) / 2

    def at(self, threshold: float) -> tuple[float | None, float]:
        """Return precision and recall at a threshold. With no detections, precision is None."""
        count = int((self.scores >= threshold).sum())
        if count == 0:
            return None, 0.0
        return float(self.precision[count - 1]), float(self.recall[count - 1])


@dataclass(frozen=True)
class Thresholds:
    """A confidence threshold for each class, with the curves that they were chosen on."""

    curves: dict[int, Curve]  # by label, for the classes that have objects
    values: np.ndarray  # float64 (classes,)
    pooled: float  # the threshold for all classes together, which classes with few objects use

    @classmethod
    def choose(cls, matches: Matches, min_precision: float | None) -> "Thresholds":
        """Choose each class's threshold for the best F1, or the most recall at `min_precision`."""
        records = matches.records
        counted_labels = records.objects.labels[matches.counted]
        counts = np.bincount(counted_labels, minlength=len(records.categories))
        all_rows = np.argsort(-matches.predictions.scores, kind="stable")
        pooled_curve = Curve.of(matches, all_rows, counts.sum())
        pooled = pooled_curve.choose(min_precision) or DEFAULT_THRESHOLD

        curves = {}
        values = np.full(len(counts), pooled)
        for label in np.flatnonzero(counts).tolist():
            curves[label] = Curve.of(matches, matches.of_class(label), counts[label])
            if counts[label] >= _MIN_OBJECTS:
                values[label] = curves[label].choose(min_precision) or pooled
        return cls(curves, values, pooled)

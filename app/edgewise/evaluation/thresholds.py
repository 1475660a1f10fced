"""Precision against recall at IoU 0.5, and the score threshold to use for each class."""

from dataclasses import dataclass

import numpy as np

from edgewise.data.records import Records
from edgewise.evaluation.matches import Matches
from edgewise.evaluation.predictions import Predictions
from edgewise.structures import DEFAULT_THRESHOLD

_FEWEST_OBJECTS = 10  # with fewer, a class's own threshold would mostly be chance


@dataclass(frozen=True)
class Curve:
    """One point for each distinct score, from the highest."""

    scores: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @classmethod
    def of(
        cls, rows: np.ndarray, predictions: Predictions, matches: Matches, objects: int
    ) -> "Curve":
        rows = rows[~matches.ignored[0, rows]]
        scores, right = predictions.scores[rows], matches.hits[0, rows].cumsum()
        last = np.flatnonzero(np.diff(scores, append=-np.inf))
        return cls(scores[last], right[last] / (last + 1), right[last] / max(objects, 1))

    @property
    def envelope(self) -> np.ndarray:
        """The best precision at each recall or any higher one, which is what AP averages."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    def choose(self, min_precision: float | None) -> float | None:
        """For the best F1; or the most recall at that precision, or else the best precision."""
        if not self.recall.any():
            return None
        merit = 2 * self.precision * self.recall / (self.precision + self.recall).clip(1e-12)
        if min_precision:
            enough = self.precision >= min_precision
            merit = self.recall * enough if enough.any() else self.precision
        at = int(merit.argmax())
        # Half-way to the next score, so that a small change of a score changes no decision.
        return (
            float(
                self.scores[at]
                + (self.scores[at + 1] if at + 1 < len(self.scores) else self.scores[at] * 0.9)
            )
            / 2
        )

    def at(self, threshold: float) -> tuple[float | None, float]:
        """Precision and recall."""
        count = int((self.scores >= threshold).sum())
        return (
            (float(self.precision[count - 1]), float(self.recall[count - 1]))
            if count
            else (None, 0.0)
        )


@dataclass(frozen=True)
class Thresholds:
    curves: dict[int, Curve]  # by label, for the classes that have objects
    values: np.ndarray  # by label
    pooled: float  # for all classes together, which stands in for those with few objects

    @classmethod
    def choose(
        cls,
        records: Records,
        predictions: Predictions,
        matches: Matches,
        min_precision: float | None = None,
    ) -> "Thresholds":
        counts = np.bincount(
            records.objects.labels[matches.counted], minlength=len(records.categories)
        )
        everything = Curve.of(
            np.argsort(-predictions.scores, kind="stable"), predictions, matches, counts.sum()
        )
        pooled = everything.choose(min_precision) or DEFAULT_THRESHOLD
        curves, values = {}, np.full(len(counts), pooled)
        for label in np.flatnonzero(counts).tolist():
            curves[label] = Curve.of(
                matches.of_class(predictions, label), predictions, matches, counts[label]
            )
            if counts[label] >= _FEWEST_OBJECTS:
                values[label] = curves[label].choose(min_precision) or pooled
        return cls(curves, values, pooled)

    def confident(self, predictions: Predictions) -> np.ndarray:
        return predictions.scores >= self.values[predictions.labels]

    def found(self, predictions: Predictions, matches: Matches) -> np.ndarray:
        """For each object, whether a confident detection hit it."""
        return np.isin(
            np.arange(len(matches.counted)), matches.objects[self.confident(predictions)]
        )

"""One evaluator for checkpoints, bundles and endpoints: from image files to scores."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from edgewise.data.classes import match_classes
from edgewise.data.dataset import Dataset
from edgewise.errors import InputError
from edgewise.evaluation.metrics import Scores, scorable_kinds, score
from edgewise.evaluation.predictions import Predictions
from edgewise.runner.detections import Detections
from edgewise.structures import Category, Predictor

log = logging.getLogger(__name__)


class Evaluator:
    """Scores any predictor of the given classes and kinds on every image of a split."""

    def __init__(
        self,
        dataset: Dataset,
        categories: Sequence[Category],
        kinds: Sequence[str] = ("bbox",),
        batch_size: int = 4,
        max_detections: int = 100,
    ) -> None:
        records = dataset.records
        if unscored := set(kinds) - set(scorable_kinds(records, tuple(kinds))):
            log.warning(
                "The validation labels have no %s, which go unscored.", " or ".join(unscored)
            )
        self._labels = match_classes(categories, records)
        if "keypoints" in kinds:
            _check_skeletons(
                categories, [records.categories[at] if at >= 0 else None for at in self._labels]
            )
        if records.classifies and len(lacking := np.flatnonzero(self._labels < 0)):
            # Choosing one of these is still a wrong answer, so they cannot just be dropped.
            added = tuple(
                replace(categories[at], id=categories[at].name) for at in lacking.tolist()
            )
            self._labels[lacking] = len(records.categories) + np.arange(len(added))
            records = replace(records, categories=records.categories + added)
        self.dataset, self.records = replace(dataset, records=records), records
        self._batch_size, self.max_detections = batch_size, max_detections

    def predict(
        self, predictor: Predictor, advance: Callable[[int], None] = lambda images: None
    ) -> Predictions:
        """`advance` is told how many more images are done."""
        found: list[Detections] = []
        for batch in self.dataset.batches(self._batch_size):
            found += map(self.relabel, predictor.predict(batch))
            advance(len(batch))
        return Predictions.of(predictor.kinds, found)

    def relabel(self, found: Detections) -> Detections:
        """Under the records' labels, without the classes that they do not list."""
        labels = self._labels[found.labels]
        return found._replace(labels=labels).take(np.flatnonzero(labels >= 0))

    def score(self, predictions: Predictions) -> Scores:
        return score(self.records, predictions, self.max_detections)


def _check_skeletons(learnt: Sequence[Category], listed: Sequence[Category | None]) -> None:
    for ours, theirs in zip(learnt, listed, strict=True):
        if ours.skeleton and theirs and theirs.skeleton:
            names, others = ours.skeleton.names, theirs.skeleton.names
            if len(names) != len(others) or (names != others and set(names) == set(others)):
                raise InputError(
                    f"The keypoints of {ours.name} are {', '.join(names)} in the model, and "
                    f"{', '.join(others)} in the validation labels. Use labels that fit it."
                )

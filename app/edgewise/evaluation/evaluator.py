"""One evaluator for checkpoints, bundles and endpoints: from image files to scores."""

from collections.abc import Callable, Sequence

import numpy as np

from edgewise.data.classes import match_classes
from edgewise.data.dataset import Dataset
from edgewise.evaluation.metrics import Predictions, Scores, score_boxes
from edgewise.runner.detections import Detections
from edgewise.structures import Category, Predictor


class Evaluator:
    """Scores any predictor of the given classes on every image of a split."""

    def __init__(
        self,
        dataset: Dataset,
        categories: Sequence[Category],
        batch_size: int = 4,
        max_detections: int = 100,
    ) -> None:
        self.dataset = dataset
        self._labels = match_classes(categories, dataset.records)
        self._batch_size = batch_size
        self.max_detections = max_detections

    def predict(
        self, predictor: Predictor, advance: Callable[[int], None] = lambda images: None
    ) -> Predictions:
        """`advance` is told how many more images are done."""
        found: list[Detections] = []
        for batch in self.dataset.batches(self._batch_size):
            found += predictor.predict(batch)
            advance(len(batch))
        images = np.repeat(np.arange(len(found)), [len(each.scores) for each in found])
        boxes, scores, labels = (
            np.concatenate(column) for column in list(zip(*found, strict=True))[:3]
        )
        labels = self._labels[labels]
        listed = labels >= 0
        return Predictions(images[listed], labels[listed], boxes[listed], scores[listed])

    def score(self, predictions: Predictions) -> Scores:
        return score_boxes(self.dataset.records, predictions, self.max_detections)

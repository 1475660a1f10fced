"""One evaluator for checkpoints, bundles and endpoints: from image files to scores."""

import copy
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from edgewise.data.classes import match_classes
from edgewise.data.dataset import Dataset
from edgewise.distributed import World
from edgewise.errors import InputError, Stopped
from edgewise.evaluation.metrics import Scores, score
from edgewise.evaluation.predictions import Predictions
from edgewise.evaluation.protocol import Protocol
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
        protocol: Protocol | None = None,
        world: World | None = None,
    ) -> None:
        self.protocol = protocol or Protocol()
        records = self.protocol.view(dataset.records)
        if unscored := set(kinds) - set(self.protocol.kinds(records, tuple(kinds))):
            log.warning("These labels and this protocol leave %s unscored.", " or ".join(unscored))
        agnostic = self.protocol.ignores_classes
        self.labels = (
            np.zeros(len(categories), int) if agnostic else match_classes(categories, records)
        )
        if "keypoints" in kinds:
            _check_skeletons(
                categories, [records.categories[at] if at >= 0 else None for at in self.labels]
            )
        if records.classifies and len(lacking := np.flatnonzero(self.labels < 0)):
            # Choosing one of these is still a wrong answer, so they cannot just be dropped.
            added = tuple(
                replace(categories[at], id=categories[at].name) for at in lacking.tolist()
            )
            self.labels[lacking] = len(records.categories) + np.arange(len(added))
            records = replace(records, categories=records.categories + added)
        self.dataset, self.records = replace(dataset, records=records), records
        self._batch_size = batch_size
        self._world = world or World()

    def predict(
        self,
        predictor: Predictor,
        advance: Callable[[int], None] = lambda images: None,
        stopping: Callable[[], bool] = bool,
    ) -> Predictions:
        """`advance` is told how many more images are done. Every rank calls this and gets them all.

        Ranks take whole batches in turn, so each image is computed just as one process would.
        """
        world, everything = self._world, np.arange(len(self.records))
        mine = everything[everything // self._batch_size % world.size == world.rank]
        found: list[Detections] = []
        for batch in (self.dataset if world.size == 1 else self.dataset.take(mine)).batches(
            self._batch_size
        ):
            if stopping():
                break
            found += map(self.relabel, predictor.predict(batch))
            advance(len(batch) * world.size)
        shares = world.gather(
            dict(zip(self.records.images.ids[mine].tolist(), found, strict=False))
        )
        by_id = {id_: each for share in shares for id_, each in share.items()}
        if len(by_id) < len(everything):
            raise Stopped
        return Predictions.of(
            predictor.kinds, [by_id[id_] for id_ in self.records.images.ids.tolist()]
        )

    def alone(self) -> "Evaluator":
        """For one rank to use without the others."""
        evaluator = copy.copy(self)
        evaluator._world = World()
        return evaluator

    def relabel(self, found: Detections) -> Detections:
        """Under the records' labels, without the classes that they do not list."""
        labels = self.labels[found.labels]
        return found._replace(labels=labels).take(np.flatnonzero(labels >= 0))

    def score(self, predictions: Predictions) -> Scores:
        return score(self.records, predictions, self.protocol)


def _check_skeletons(learnt: Sequence[Category], listed: Sequence[Category | None]) -> None:
    for ours, theirs in zip(learnt, listed, strict=True):
        if ours.skeleton and theirs and theirs.skeleton:
            names, others = ours.skeleton.names, theirs.skeleton.names
            if len(names) != len(others) or (names != others and set(names) == set(others)):
                raise InputError(
                    f"The keypoints of {ours.name} are {', '.join(names)} in the model, and "
                    f"{', '.join(others)} in the validation labels. Use labels that fit it."
                )

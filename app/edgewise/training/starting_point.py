"""Judging a fine-tuned model against the weights that it started from."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from edgewise.evaluation.evaluator import Evaluator
from edgewise.evaluation.metrics import Scores, main_metric
from edgewise.models.base import Model
from edgewise.training.snapshots import StartingScores

_LEARNT = 0.1  # the gain in score at which new classes or heads count as learnt


@dataclass(frozen=True)
class StartingPoint:
    """Divides the validation classes into those that a fine-tuned model inherited and new ones.

    The starting weights are scored as the run's own model, with its classes and its input size.
    They stay the best until later weights score higher, or have learnt what is new: a user who adds
    a class needs a model that finds it, even at some cost to the other classes.
    """

    inherited: list[int]  # labels in the validation records
    new: list[int]  # the same, or -1 for a class that the validation labels lack
    new_metrics: list[str]  # the main metric of each new head

    @classmethod
    def of(cls, model: Model, evaluator: Evaluator, trained: np.ndarray) -> "StartingPoint | None":
        """Return None unless the model inherits a class. `trained` marks classes with examples."""
        if not model.inherited_labels:
            return None
        is_inherited = np.isin(np.arange(len(model.categories)), model.inherited_labels)
        inherited = evaluator.labels[is_inherited & (evaluator.labels >= 0)].tolist()
        new = evaluator.labels[trained & ~is_inherited].tolist()
        heads = [kind for kind in model.kinds if kind not in model.inherited_kinds]
        return cls(inherited, new, [f"{kind}_mAP" for kind in heads])

    def measure(self, scores: Scores) -> StartingScores:
        """Split the scores of any weights into those of what was inherited and of what is new."""
        metric = main_metric(scores.metrics)
        by_class = scores.by_class[metric]
        new = [by_class[label] if label >= 0 else None for label in self.new]
        new += [scores.metrics.get(name) for name in self.new_metrics]
        inherited = _mean(by_class[label] for label in self.inherited) or 0.0
        return StartingScores(metric, scores.main or 0.0, inherited, _mean(new) if new else 0.0)


def beats(later: StartingScores, start: StartingScores) -> bool:
    """Return whether later weights should replace the starting weights as the best."""
    if later.new_score is None or start.new_score is None or not start.score:
        return True  # the validation images cannot speak for the starting weights
    return later.score > start.score or later.new_score >= start.new_score + _LEARNT


def describe_outcome(start: StartingScores) -> str:
    """Say how a fine-tuned run fell short of its starting weights, or return "" if it did not."""
    if start.is_best:
        return (
            f"Training never beat the starting weights, whose {start.metric} is {start.score:.3f}, "
            "so they are the best checkpoint. Try a lower train.lr, a longer run or more images."
        )
    if start.best_inherited_score < start.inherited_score:
        return (
            f"On the classes that the starting weights knew, {start.metric} fell from "
            f"{start.inherited_score:.3f} to {start.best_inherited_score:.3f}. Try a lower "
            "train.lr or a longer run, or add images of those classes."
        )
    return ""


def _mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None

"""The gate, which checks that a model keeps the accuracy of a reference on the same labels.

The reference is a baseline run, or the checkpoint that a bundle was built from. The gate checks
each main metric, each class and, for a bundle, precision and recall at its confidence thresholds.
This module measures, and `verdict.py` decides.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from statistics import NormalDist

import numpy as np

from edgewise.config.schema.tasks import CompileTask, DeployTask, EvalTask
from edgewise.data.records import Records
from edgewise.evaluation.analysis.thresholds import Thresholds
from edgewise.evaluation.gate.verdict import Change, ClassLoss, Comparison
from edgewise.evaluation.metrics import Scores, class_ranks, gated_metrics, score
from edgewise.evaluation.metrics.matches import Matches, match
from edgewise.evaluation.predictions import Predictions
from edgewise.evaluation.protocol import Protocol
from edgewise.runner.postprocess.detections import CLASS
from edgewise.runs.result import Metrics

_RESAMPLES = 500
_INTERVAL = (5, 95)  # percentiles
_FALSE_ALARM_RATE = 0.01  # the chance that any of the classes fails by noise alone
_SINGLE_TEST_Z = NormalDist().inv_cdf(0.95)  # the z-score if a class were the only one tested
_MIN_LISTED_CHANGE = 0.005  # a class whose score changes by less is not listed as having moved

GatedTask = EvalTask | CompileTask | DeployTask  # each has max_drop and max_class_drop


@dataclass(frozen=True)
class BundleThresholds:
    """The confidence thresholds that a bundle ships with, as (classes,) by the records' labels.

    Attributes:
        of_reference: The reference model's own thresholds, unless both use `thresholds`.
        changed: Whether the user has set `thresholds` with the bundle's thresholds.py.
        exact: Whether a measured loss at these thresholds fails the gate. If not, only a loss
            beyond noise does.
    """

    thresholds: np.ndarray
    of_reference: np.ndarray | None = None
    changed: bool = False
    exact: bool = False

    @property
    def reference(self) -> np.ndarray:
        """The thresholds at which the reference model is scored."""
        return self.thresholds if self.of_reference is None else self.of_reference


class Gate:
    """Checks that candidate models keep a reference model's accuracy, on each of its outputs.

    The measured loss decides. To compare different models, pass the reference's name as `baseline`:
    a paired bootstrap from `seed` then says whether chance could explain the loss. Omit `baseline`
    to compare a build with its own checkpoint. `scores` are the reference's.
    """

    def __init__(
        self,
        records: Records,
        reference: Predictions,
        protocol: Protocol,
        task: GatedTask,
        *,
        seed: int = 0,
        baseline: str | None = None,
        scores: Scores | None = None,
    ) -> None:
        self._records = records
        self._protocol = protocol
        self._task = task
        self._seed = seed
        self._baseline = baseline
        self.scores = scores or score(records, reference, protocol)
        weights = cache(partial(_bootstrap_weights, len(records), seed))
        self._side = partial(_Side, records, protocol, weights)
        kinds = protocol.kinds(records, reference.kinds)
        self._reference = [self._side(kind, reference, self.scores) for kind in kinds]

    def compare(
        self,
        candidate: Predictions,
        scores: Scores | None = None,
        shipped: BundleThresholds | None = None,
    ) -> Comparison:
        """Compare a candidate with the reference. `shipped` holds a bundle's thresholds."""
        records = self._records
        scores = scores or score(records, candidate, self._protocol)
        kind_count = len(self._reference)
        class_tests = int(np.count_nonzero(records.class_counts())) * kind_count
        changes, moved, lost, at_thresholds = [], [], [], []
        missed: set[int] = set()
        for old in self._reference:
            before, after = self.scores.metrics[old.metric], scores.metrics[old.metric]
            if before is None or after is None:
                continue
            new = self._side(old.kind, candidate, scores)
            suffix = f" ({old.metric})" if kind_count > 1 else ""
            pair = _Pair(old, new, shipped, self._seed, suffix)
            if self._baseline is None:
                changes.append(Change.exact(old.metric, before, after))
            elif len(np.unique(records.objects.images)) < 2:  # a resample would never differ
                changes.append(Change(old.metric, before, after, (before - 1, before)))
            else:
                changes.append(Change(old.metric, before, after, pair.interval()))
                moved += pair.moved_classes()
            # Rounding can take a build's only object of a class just below the threshold.
            fewest_found = 1 if self._baseline else 2
            lost += pair.lost_classes(self._task.max_class_drop, class_tests, fewest_found)
            missed.update(np.flatnonzero(pair.old_detected & ~pair.new_detected).tolist())
            if shipped and old is self._reference[0]:
                at_thresholds = pair.at_thresholds(shipped)
        if self._baseline is None and len(changes) < kind_count:
            changes = []  # a bundle cannot pass if one of its kinds has no labels
        moved.sort(key=lambda change: -change.drop)
        lost.sort(key=lambda loss: (not loss.certain, -loss.change.drop))
        return Comparison(
            changes,
            self._task.max_drop,
            self._baseline,
            len(records),
            moved_classes=moved,
            lost_classes=lost,
            newly_missed=sorted(missed),
            at_thresholds=at_thresholds,
            exact_at_thresholds=bool(shipped and shipped.exact),
        )


def compare_metrics(checkpoint: Metrics, bundle: Metrics, task: GatedTask) -> Comparison:
    """Compare a bundle's metrics with those recorded in it, without needing their predictions.

    `checkpoint` has the checkpoint's main metrics, and any recall and precision to hold it to.
    """
    changes = []
    for name in gated_metrics(bundle):
        before, after = checkpoint.get(name), bundle[name]
        if before is None or after is None:
            return Comparison([], task.max_drop)
        changes.append(Change.exact(name, before, after))
    pairs = {name: (checkpoint.get(name), bundle.get(name)) for name in ("recall", "precision")}
    at_thresholds = [
        Change.exact(name, before, after)
        for name, (before, after) in pairs.items()
        if before is not None and after is not None
    ]
    return Comparison(changes, task.max_drop, at_thresholds=at_thresholds)


def worst_class(records: Records, checkpoint: Scores, bundle: Scores) -> tuple[str, float] | None:
    """Return the name of the class that lost most in any main metric, and its loss."""
    drops = [
        (category.name, before - after)
        for name, values in bundle.by_class.items()
        for category, before, after in zip(
            records.categories, checkpoint.by_class[name], values, strict=True
        )
        if before is not None and after is not None
    ]
    return max(drops, key=lambda pair: pair[1], default=None)


def _bootstrap_weights(images: int, seed: int) -> np.ndarray:
    """Return how many times each image is drawn in each resample: int8 (resamples, images)."""
    random = np.random.default_rng(seed)
    weights = np.empty((_RESAMPLES, images), np.int8, order="F")  # they are read by image
    for row in weights:
        row[:] = np.bincount(random.integers(images, size=images), minlength=images)
    return weights


@dataclass(frozen=True)
class _Side:
    """One model's predictions of one kind (such as boxes), with cached matches and scores."""

    records: Records
    protocol: Protocol
    weights: Callable[[], np.ndarray]  # returns the resamples, which both models share
    kind: str
    predictions: Predictions
    scores: Scores
    _resampled: dict[int, np.ndarray] = field(default_factory=dict)  # by label

    @property
    def metric(self) -> str:
        return self.protocol.metric(self.kind)

    @cached_property
    def by_class(self) -> np.ndarray:
        """The score of each class (classes,), with NaN for a class that has no objects."""
        return np.array(self.scores.by_class[self.metric], float)

    @cached_property
    def matches(self) -> Matches:
        return match(self.records, self.predictions, self.protocol, self.kind)

    @cached_property
    def detected_at_any_score(self) -> np.ndarray:
        if self.kind == CLASS:
            return class_ranks(self.records, self.predictions)[0] < 1
        return np.isin(np.arange(len(self.records.objects)), self.matches.objects)

    def detected(self, thresholds: np.ndarray | None) -> np.ndarray:
        """Return which objects are detected at the class `thresholds`, or else at the best F1."""
        if self.kind == CLASS:
            return self.detected_at_any_score
        if thresholds is None:
            thresholds = Thresholds.choose(self.matches, None).values
        return self.matches.detected(thresholds)

    def resampled(self, label: int) -> np.ndarray:
        """Return a class's score (resamples,), with NaN where a resample lacks the class."""
        if label not in self._resampled:
            if self.kind == CLASS:
                own = self.records.objects.labels == label
                right = self.weights()[:, own & self.detected_at_any_score].sum(1)
                with np.errstate(invalid="ignore"):
                    self._resampled[label] = right / self.weights()[:, own].sum(1)
            else:
                self._resampled[label] = self.matches.class_ap(label, self.weights())
        return self._resampled[label]


class _Pair:
    """Compares two models on one kind of prediction. `suffix` is appended to class names."""

    def __init__(
        self, old: _Side, new: _Side, shipped: BundleThresholds | None, seed: int, suffix: str
    ) -> None:
        self.old_detected = old.detected(shipped.reference if shipped else None)
        self.new_detected = new.detected(shipped.thresholds if shipped else None)
        self._old = old
        self._new = new
        self._seed = seed
        self._suffix = suffix
        self._drops = old.by_class - new.by_class
        self._labels = np.flatnonzero(~np.isnan(self._drops)).tolist()

    def interval(self) -> tuple[float, float]:
        """Return the confidence interval of the main metric's loss."""
        if self._old.kind == CLASS:  # top-1 is a mean over images, not over classes
            lost = self.old_detected.astype(int) - self.new_detected
            return _interval(self._old.weights() @ lost / len(lost))
        return _interval(np.stack(list(map(self._resampled_drop, self._labels)), axis=1).mean(1))

    def moved_classes(self) -> list[Change]:
        """Return each class's change in score, if its confidence interval excludes 0."""
        labels = [label for label in self._labels if abs(self._drops[label]) >= _MIN_LISTED_CHANGE]
        changes = [self._change(label) for label in labels]
        return [each for each in changes if each.interval[0] > 0 or each.interval[1] < 0]

    def lost_classes(self, limit: float, tests: int, fewest_found: int) -> list[ClassLoss]:
        """Return the classes that are no longer detected, or whose score falls by over `limit`.

        `tests` is the number of class scores compared, for Bonferroni's correction. A class is lost
        if the reference detects `fewest_found` of its objects and the new model is sure of none.
        It is also lost if the new model detects none at any confidence, and the reference either
        detects one at its threshold or scores over `limit` more for the class.
        """
        before, after = self._count(self.old_detected), self._count(self.new_detected)
        ever_before = self._count(self._old.detected_at_any_score)
        ever_after = self._count(self._new.detected_at_any_score)
        corrected_z = NormalDist().inv_cdf(1 - _FALSE_ALARM_RATE / max(tests, 1))
        reference = "The reference detected {} of its objects, and the new model detects none."
        setting = f"task.max_class_drop={limit}"
        losses = []
        for label in self._labels:
            # A faint hit only counts as a find if it gave the class a score worth keeping.
            faint = ever_before[label] if self._drops[label] > limit else 0
            if before[label] >= fewest_found and not after[label]:
                certain, cause = True, reference.format(before[label])
            elif (before[label] or faint) and not ever_after[label]:
                certain, cause = True, reference.format(max(before[label], faint))
            elif self._exceeds(label, limit, corrected_z):
                certain, cause = True, f"Even allowing for noise, the loss exceeds {setting}."
            elif self._exceeds(label, limit, _SINGLE_TEST_Z):
                certain, cause = False, f"The loss probably exceeds {setting}."
            else:
                continue
            losses.append(ClassLoss(self._change(label), cause, certain))
        return losses

    def at_thresholds(self, shipped: BundleThresholds) -> list[Change]:
        """Compare precision and recall at a bundle's thresholds, or F1 if both sides were tuned.

        Tuning trades precision for recall freely, so then a fall in just one of them is no loss.
        """
        is_tuned = shipped.of_reference is not None and not shipped.changed
        old_figures = partial(self._old.matches.precision_recall, shipped.reference)
        new_figures = partial(self._new.matches.precision_recall, shipped.thresholds)
        before, after = old_figures(), new_figures()
        old, new = old_figures(self._old.weights()), new_figures(self._old.weights())
        return [
            Change(name, before[name].item(), after[name].item(), _interval(old[name] - new[name]))
            for name in (["f1"] if is_tuned else ["recall", "precision"])
            # A model that reports nothing has no precision.
            if not (np.isnan(before[name]) or np.isnan(after[name]))
        ]

    def _count(self, is_selected: np.ndarray) -> np.ndarray:
        labels = self._old.records.objects.labels[is_selected]
        return np.bincount(labels, minlength=len(self._drops))

    def _exceeds(self, label: int, limit: float, z: float) -> bool:
        drop = self._drops[label]
        return bool(drop > limit and drop - z * self._resampled_drop(label).std() > limit)

    def _change(self, label: int) -> Change:
        name = self._old.records.categories[label].name + self._suffix
        before, after = float(self._old.by_class[label]), float(self._new.by_class[label])
        return Change(name, before, after, _interval(self._resampled_drop(label)))

    def _resampled_drop(self, label: int) -> np.ndarray:
        """Return a class's loss in each resample, or its measured loss if a resample lacks it.

        A bootstrap of a few images underestimates the variance, as two images that agree never
        vary. Swapping the models at random on each of n images would add a variance of drop² / n,
        so that much noise is added. It fades for a common class.
        """
        objects = self._old.records.objects
        images = len(np.unique(objects.images[objects.labels == label]))
        drop = self._drops[label]
        drops = self._old.resampled(label) - self._new.resampled(label)
        normal = np.random.default_rng([self._seed, 1, label]).standard_normal(_RESAMPLES)
        return np.where(np.isnan(drops), drop, drops) + normal * abs(drop) / np.sqrt(images)


def _interval(drops: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(np.nan_to_num(drops), _INTERVAL).tolist()
    return low, high

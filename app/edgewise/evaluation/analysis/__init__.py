"""Error analysis: where a model fails, and where the labels may be wrong instead."""

from dataclasses import dataclass, field

import numpy as np

from edgewise.data.records import Records
from edgewise.evaluation.analysis.audit import MAX_SUSPECTS, Suspect, find_suspects
from edgewise.evaluation.analysis.shapes import ShapeErrors, keypoint_errors, mask_errors
from edgewise.evaluation.analysis.thresholds import Thresholds
from edgewise.evaluation.analysis.tide import FOREGROUND_IOU, error_costs
from edgewise.evaluation.metrics import class_confusion, class_ranks
from edgewise.evaluation.metrics.blocks import overlapping_pairs
from edgewise.evaluation.metrics.matches import match
from edgewise.evaluation.predictions import Predictions
from edgewise.evaluation.protocol import Protocol

_SUSPECT_CLASS_CONFIDENCE = 0.8  # a classifier's mistake this confident suggests a label error
_MAX_WORST_IMAGES = 6


@dataclass(frozen=True)
class Diagnosis:
    """What a model gets wrong. A classifier has no thresholds and no error costs."""

    # int (true class, predicted class). For a detector, the last row and column are background.
    confusion: np.ndarray
    worst: list[tuple[int, str]]  # the image rows with most errors, and a description of each
    suspects: list[Suspect]  # likely label errors, the likeliest first
    thresholds: Thresholds | None = None
    # For each key of TIDE_TERMS, the AP50 that the type of error costs, and its count.
    error_costs: dict[str, tuple[float, int]] = field(default_factory=dict)
    # The rows of the false predictions, and of the missed objects, at the thresholds.
    false_positives: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    missed: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    shapes: dict[str, ShapeErrors] = field(default_factory=dict)  # for `segm` and `keypoints`

    def __repr__(self) -> str:
        mistakes = self.confusion.sum() - self.confusion.trace()
        return f"Diagnosis({mistakes:,} mistakes, {len(self.suspects)} likely label errors)"


def diagnose(
    records: Records,
    predictions: Predictions,
    protocol: Protocol,
    min_precision: float | None = None,
) -> Diagnosis:
    """Choose a confidence threshold for each class, and analyse the model's errors at IoU 0.5.

    The thresholds aim for `min_precision`, or for the best F1 if that is None.
    """
    if records.classifies:
        return _diagnose_classifier(records, predictions)
    matches = match(records, predictions, protocol)
    thresholds = Thresholds.choose(matches, min_precision)
    confident = predictions.confident(thresholds.values)
    missed = matches.counted & ~matches.detected(thresholds.values)
    hit_rows = np.flatnonzero(confident & matches.hits[0])
    false_rows = np.flatnonzero(confident & ~matches.hits[0] & ~matches.ignored[0])
    counted = predictions.take(np.concatenate([hit_rows, false_rows]))
    found_objects = np.where(confident, matches.objects, -1)
    kinds = protocol.kinds(records, predictions.kinds)
    analyses = {"segm": mask_errors, "keypoints": keypoint_errors}
    return Diagnosis(
        confusion=_confusion(records, counted, matches.counted),
        worst=_worst_images(records, missed, predictions.take(false_rows)),
        suspects=find_suspects(records, predictions, false_rows, hit_rows),
        thresholds=thresholds,
        error_costs=error_costs(matches),
        false_positives=false_rows,
        missed=np.flatnonzero(missed),
        shapes={
            kind: analyse(records, predictions, found_objects)
            for kind, analyse in analyses.items()
            if kind in kinds
        },
    )


def _confusion(records: Records, predictions: Predictions, counted: np.ndarray) -> np.ndarray:
    """Return a detector's confusion matrix, pairing boxes by overlap alone to reveal mix-ups."""
    background = len(records.categories)
    taken_for = np.full(len(counted), background)  # the class predicted for each object
    is_paired = np.zeros(len(predictions.scores), bool)
    rows, near, iou = overlapping_pairs(records, predictions, FOREGROUND_IOU)
    order = np.lexsort((near, rows, -predictions.scores[rows], -iou))  # by IoU, then confidence
    for row, object_row in zip(rows[order], near[order], strict=True):
        if counted[object_row] and taken_for[object_row] == background and not is_paired[row]:
            taken_for[object_row] = predictions.labels[row]
            is_paired[row] = True
    matrix = np.zeros((background + 1, background + 1), np.int32)
    np.add.at(matrix, (records.objects.labels[counted], taken_for[counted]), 1)
    np.add.at(matrix[background], predictions.labels[~is_paired], 1)
    return matrix


def _worst_images(
    records: Records, missed: np.ndarray, wrong: Predictions
) -> list[tuple[int, str]]:
    false_counts = np.bincount(wrong.images, minlength=len(records))
    missed_counts = np.bincount(records.objects.images[missed], minlength=len(records))
    error_counts = false_counts + missed_counts
    worst = np.argsort(-error_counts, kind="stable")[:_MAX_WORST_IMAGES]
    return [
        (image, f"{missed_counts[image]} missed, {false_counts[image]} false")
        for image in worst.tolist()
        if error_counts[image] > 0
    ]


def _diagnose_classifier(records: Records, predictions: Predictions) -> Diagnosis:
    _, top_labels = class_ranks(records, predictions)
    true_labels = records.objects.labels
    confidences = np.zeros(len(records))
    np.maximum.at(confidences, predictions.images, predictions.scores)
    wrong_images = np.flatnonzero((top_labels != true_labels) & (top_labels >= 0)).tolist()
    wrong_images.sort(key=lambda image: -confidences[image])

    mistakes = []
    for image in wrong_images[:MAX_SUSPECTS]:
        true_name = records.categories[true_labels[image]].name
        predicted_name = records.categories[top_labels[image]].name
        doubt = f"labelled {true_name}, looks like {predicted_name}"
        score = float(confidences[image])
        mistakes.append(Suspect(image, score, doubt, label=int(top_labels[image]), object=image))
    return Diagnosis(
        confusion=class_confusion(records, predictions),
        worst=[(mistake.image, mistake.doubt) for mistake in mistakes[:_MAX_WORST_IMAGES]],
        suspects=[mistake for mistake in mistakes if mistake.score >= _SUSPECT_CLASS_CONFIDENCE],
    )

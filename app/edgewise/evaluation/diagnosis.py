"""Where a model fails, and where the labels may be what is wrong."""

from dataclasses import dataclass, field

import numpy as np

from edgewise.data.records import Records
from edgewise.evaluation.coco import evaluators
from edgewise.evaluation.matches import Matches, match, nearest_objects
from edgewise.evaluation.metrics import class_confusion, class_ranks
from edgewise.evaluation.predictions import Predictions
from edgewise.evaluation.protocol import Protocol
from edgewise.evaluation.thresholds import Thresholds

_SAME_PLACE, _NOWHERE_NEAR = 0.5, 0.1  # IoU
_SURE_OF_A_CLASS = 0.8
_WORST_IMAGES, _SUSPECTS = 6, 50
_TIDE = {
    "Cls": "wrong class",
    "Loc": "badly placed",
    "Both": "wrong class and place",
    "Dupe": "found twice",
    "Bkg": "nothing there",
    "Miss": "missed",
}


@dataclass(frozen=True)
class Suspect:
    """A confident prediction that the labels disagree with."""

    image: int
    score: float
    doubt: str


@dataclass(frozen=True)
class Diagnosis:
    # A row for each true class and a column for each predicted one. A detector's has one more of
    # each, for nothing.
    confusion: np.ndarray
    worst: list[tuple[int, str]]  # images, with what went wrong in each
    suspects: list[Suspect]
    thresholds: Thresholds | None = None
    error_costs: dict[str, tuple[float, int]] = field(default_factory=dict)  # AP50, and how many


def diagnose(
    records: Records,
    predictions: Predictions,
    protocol: Protocol,
    min_precision: float | None = None,
) -> Diagnosis:
    if records.classifies:
        return _of_a_classifier(records, predictions)
    kind = protocol.kinds(records, predictions.kinds)[0]
    matches = match(records, predictions, protocol, kind)
    thresholds = Thresholds.choose(records, predictions, matches, min_precision)
    confident = thresholds.confident(predictions)
    false = np.flatnonzero(confident & ~matches.hits[0] & ~matches.ignored[0])
    missed = matches.counted & ~thresholds.found(predictions, matches)
    wrong = predictions.take(false[np.argsort(-predictions.scores[false], kind="stable")])
    nearest, iou = nearest_objects(records, wrong, same_class=False)

    extra, lost = (
        np.bincount(each, minlength=len(records))
        for each in (wrong.images, records.objects.images[missed])
    )
    worst = [
        at
        for at in np.argsort(-(extra + lost), kind="stable")[:_WORST_IMAGES].tolist()
        if extra[at] + lost[at]
    ]
    return Diagnosis(
        _confusion(records, matches, missed, wrong, np.where(iou >= _SAME_PLACE, nearest, -1)),
        [(at, f"{lost[at]} missed, {extra[at]} false") for at in worst],
        _suspects(
            records, wrong, nearest, iou, missed, predictions.scores[confident & matches.hits[0]]
        ),
        thresholds,
        _error_costs(records, predictions, protocol, kind),
    )


def _confusion(
    records: Records, matches: Matches, missed: np.ndarray, wrong: Predictions, on: np.ndarray
) -> np.ndarray:
    """`on` is the object that each false detection lies on, or -1."""
    labels, nothing = records.objects.labels, len(records.categories)
    taken_for, matrix = np.where(missed, nothing, labels), np.zeros((nothing + 1,) * 2, np.int32)
    for row, label in zip(on.tolist(), wrong.labels.tolist(), strict=True):
        if row >= 0 and taken_for[row] == nothing and label != labels[row]:
            taken_for[row] = label
        else:
            matrix[nothing, label] += 1
    np.add.at(matrix, (labels[matches.counted], taken_for[matches.counted]), 1)
    return matrix


def _suspects(
    records: Records,
    wrong: Predictions,
    nearest: np.ndarray,
    iou: np.ndarray,
    missed: np.ndarray,
    right: np.ndarray,
) -> list[Suspect]:
    """Only those that the model is surer of than of most of its right answers."""
    suspects = []
    for at in np.flatnonzero(wrong.scores >= (np.median(right) if len(right) else np.inf)).tolist():
        name, place = (
            records.categories[wrong.labels[at]].name,
            wrong.boxes[at].round().astype(int).tolist(),
        )
        if iou[at] < _NOWHERE_NEAR:
            doubt = f"an unlabelled {name} at {place}"
        elif (
            iou[at] >= _SAME_PLACE
            and missed[nearest[at]]
            and records.objects.labels[nearest[at]] != wrong.labels[at]
        ):
            doubt = (
                f"the {records.categories[records.objects.labels[nearest[at]]].name} at {place} "
                f"looks like {name}"
            )
        else:
            continue
        suspects.append(Suspect(int(wrong.images[at]), float(wrong.scores[at]), doubt))
    return suspects[:_SUSPECTS]


def _error_costs(
    records: Records, predictions: Predictions, protocol: Protocol, kind: str
) -> dict[str, tuple[float, int]]:
    """TIDE (Bolya et al., 2020): how much AP50 would rise if one kind of error were mended."""
    for evaluator, _, _ in evaluators(records, predictions, "segm" if kind == "segm" else "bbox"):
        evaluator.params.max_dets = [protocol.limit()]
        evaluator.evaluate()
        found = evaluator.tide_errors()
        return {
            words: (found["delta_ap"][name], found["counts"][name]) for name, words in _TIDE.items()
        }
    return {}


def _of_a_classifier(records: Records, predictions: Predictions) -> Diagnosis:
    best, sureness = class_ranks(records, predictions)[1], np.zeros(len(records))
    np.maximum.at(sureness, predictions.images, predictions.scores)
    truth, names = records.objects.labels, [each.name for each in records.categories]
    mistakes = sorted(
        np.flatnonzero((best != truth) & (best >= 0)).tolist(), key=lambda at: -sureness[at]
    )
    told = [
        Suspect(
            at, float(sureness[at]), f"labelled {names[truth[at]]}, looks like {names[best[at]]}"
        )
        for at in mistakes[:_SUSPECTS]
    ]
    worst = [(each.image, each.doubt) for each in told[:_WORST_IMAGES]]
    return Diagnosis(
        class_confusion(records, predictions),
        worst,
        [each for each in told if each.score >= _SURE_OF_A_CLASS],
    )

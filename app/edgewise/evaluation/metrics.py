"""COCO's box metrics, computed by hotcoco from normalised records."""

from dataclasses import dataclass

import hotcoco
import numpy as np

from edgewise.data.records import Records
from edgewise.results import Metrics

MAIN_METRIC = "bbox_mAP"
_AREAS = {"": 0, "_s": 1, "_m": 2, "_l": 3}
_IOU_50, _IOU_75 = 0, 5


@dataclass(frozen=True)
class Predictions:
    """Detections for a whole split, in the terms of its records."""

    images: np.ndarray  # int64: rows of the records' images
    labels: np.ndarray  # int64: positions in the records' categories
    boxes: np.ndarray  # float64 (n, 4): x, y, width, height
    scores: np.ndarray  # float64


@dataclass(frozen=True)
class Scores:
    metrics: Metrics
    class_ap: list[float | None]  # by category; None for one with no labels

    @property
    def main(self) -> float | None:
        return self.metrics[MAIN_METRIC]


def score_boxes(records: Records, predictions: Predictions, max_detections: int = 100) -> Scores:
    """Equal to pycocotools, but a figure that it gives as -1 is None."""
    limits = sorted({1, 10, max_detections} - set(range(max_detections + 1, 11)))
    precision, recall = _accumulate(records, predictions, limits)
    precision = precision[..., -1]  # (IoU, recall, class, area)
    metrics = {
        "bbox_mAP": _mean(precision[..., 0]),
        "bbox_mAP_50": _mean(precision[_IOU_50, ..., 0]),
        "bbox_mAP_75": _mean(precision[_IOU_75, ..., 0]),
    }
    sized = [(suffix, area) for suffix, area in _AREAS.items() if suffix]
    metrics |= {f"bbox_mAP{suffix}": _mean(precision[..., area]) for suffix, area in sized}
    metrics |= {f"bbox_AR_{most}": _mean(recall[..., 0, at]) for at, most in enumerate(limits)}
    metrics |= {f"bbox_AR{suffix}": _mean(recall[..., area, -1]) for suffix, area in sized}
    class_ap = [_mean(precision[:, :, label, 0]) for label in range(len(records.categories))]
    return Scores(metrics, class_ap)


def _accumulate(
    records: Records, predictions: Predictions, limits: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    # Tied scores are broken by image id, so the stand-in ids keep the order of the real ones.
    ids = np.argsort(np.argsort(records.images.ids, kind="stable")) + 1
    objects = records.objects
    truth = hotcoco.COCO.from_arrays(
        [{"id": id_, "width": 0, "height": 0} for id_ in ids.tolist()],
        [{"id": label + 1, "name": str(label)} for label in range(len(records.categories))],
        ids[objects.images],
        objects.labels + 1,
        objects.boxes,
        ids=np.arange(1, len(objects) + 1),
        area=objects.areas,
        iscrowd=objects.crowd,
    )
    columns = [
        ids[predictions.images],
        predictions.boxes,
        predictions.scores,
        predictions.labels + 1,
    ]
    evaluator = hotcoco.COCOeval(truth, truth.load_res(np.column_stack(columns)), "bbox")
    evaluator.params.max_dets = limits
    evaluator.evaluate()
    evaluator.accumulate()
    arrays = evaluator.eval
    assert arrays is not None
    return np.asarray(arrays["precision"]), np.asarray(arrays["recall"])


def _mean(values: np.ndarray) -> float | None:
    defined = values[values > -1]
    return float(defined.mean()) if defined.size else None

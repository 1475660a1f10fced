"""COCO's matching of boxes, masks or keypoints, done by hotcoco on normalised records."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import hotcoco
import numpy as np

from edgewise.data.records import Records
from edgewise.errors import InputError
from edgewise.evaluation.predictions import Predictions
from edgewise.masks import shape_as_rle
from edgewise.structures import Skeleton


def stand_in_ids(records: Records) -> np.ndarray:
    """Tied scores are broken by image id, so these keep the order of the real ones."""
    return np.argsort(np.argsort(records.images.ids, kind="stable")) + 1


def evaluators(
    records: Records, predictions: Predictions, kind: str
) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
    """Each with the labels that it covers and its rows of the predictions, whose ids count from 1.

    There is one for each skeleton's sigmas, or else just one. An object's id is its row plus 1.
    Classes with no objects are left out: they have no score, and there may be thousands.
    """
    ids, groups = stand_in_ids(records), defaultdict(list)
    for label in np.flatnonzero(records.class_counts()).tolist():
        groups[_sigmas(records, label) if kind == "keypoints" else ()].append(label)
    for sigmas, members in groups.items():
        if kind == "keypoints" and not sigmas:
            continue
        labels = np.array(members)
        rows = np.flatnonzero(np.isin(predictions.labels, labels))
        truth = _truth(records, ids, labels, kind, len(sigmas))
        evaluator = hotcoco.COCOeval(
            truth, truth.load_res(_results(predictions, rows, ids, kind, len(sigmas))), kind
        )
        if sigmas:
            evaluator.params.kpt_oks_sigmas = list(sigmas)
        yield evaluator, labels, rows


def _sigmas(records: Records, label: int) -> tuple[float, ...]:
    count = int(records.objects.keypoints.lengths[records.objects.labels == label].max()) // 24
    return (records.categories[label].skeleton or Skeleton.numbered(count)).sigmas if count else ()


def _truth(records: Records, ids: np.ndarray, labels: np.ndarray, kind: str, points: int) -> Any:
    objects, rows = records.objects, np.flatnonzero(np.isin(records.objects.labels, labels))
    images = [
        {"id": id_, "width": width, "height": height}
        for id_, (width, height) in zip(ids.tolist(), records.images.sizes.tolist(), strict=True)
    ]
    categories = [{"id": label + 1, "name": str(label)} for label in labels.tolist()]
    columns = ids[objects.images[rows]], objects.labels[rows] + 1, objects.boxes[rows]
    crowd, masks = objects.crowd[rows], None
    if kind == "segm":
        if len(unsized := np.flatnonzero(~records.images.sizes.all(1))):
            raise InputError(
                f"Masks need each image's size, which {records.images.describe(unsized[0])} lacks. "
                "Add its width and height, or set dataset.val.images."
            )
        # An object that has only a box can be neither found nor missed, as with a crowd.
        crowd = crowd | (objects.masks.lengths[rows] == 0)
        masks = [
            shape_as_rle(
                objects.masks[row] or _outline(objects.boxes[row]),
                records.size(objects.images[row]),
            )
            for row in rows.tolist()
        ]
    if kind != "keypoints":
        return hotcoco.COCO.from_arrays(
            images,
            categories,
            *columns,
            ids=rows + 1,
            area=objects.areas[rows],
            iscrowd=crowd,
            segmentation=masks,  # type: ignore[arg-type]
        )
    keypoints = records.padded_keypoints(rows)[:, :points]
    table = {
        "id": rows + 1,
        **dict(zip(("image_id", "category_id", "bbox"), columns, strict=True)),
        "area": objects.areas[rows],
        "iscrowd": crowd.astype(int),
        "keypoints": keypoints.reshape(len(rows), -1),
        "num_keypoints": (keypoints[..., 2] > 0).sum(1),
    }
    return hotcoco.COCO(
        {"images": images, "categories": categories, "annotations": _as_rows(table)}
    )


def _results(
    predictions: Predictions, rows: np.ndarray, ids: np.ndarray, kind: str, points: int
) -> Any:
    table: dict[str, Any] = {
        "image_id": ids[predictions.images[rows]],
        "bbox": predictions.boxes[rows],
        "score": predictions.scores[rows],
        "category_id": predictions.labels[rows] + 1,
    }
    if kind == "bbox":
        return np.column_stack(list(table.values()))
    if "bbox" not in predictions.kinds:  # then, as in pycocotools, a mask's own area is its size
        del table["bbox"]
    if kind == "segm":
        table["segmentation"] = predictions.detections(rows).masks
    elif predictions.keypoints is not None:
        table["keypoints"] = predictions.keypoints[rows, :points].reshape(len(rows), 3 * points)
    return _as_rows(table)


def _as_rows(table: dict[str, Any]) -> list[dict[str, Any]]:
    columns = (each.tolist() if isinstance(each, np.ndarray) else each for each in table.values())
    return [dict(zip(table, values, strict=True)) for values in zip(*columns, strict=True)]


def _outline(box: np.ndarray) -> bytes:
    x, y, width, height = box.tolist()
    return str([[x, y, x + width, y, x + width, y + height, x, y + height]]).encode()

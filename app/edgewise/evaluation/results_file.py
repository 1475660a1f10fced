"""COCO results files: a JSON list of detections under the user's own ids."""

import logging
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgewise.atomic import write_bytes
from edgewise.data.formats.rows import NULL
from edgewise.data.normalise.boxes import turn_positive
from edgewise.data.normalise.masks import mask_extent, normalise_mask
from edgewise.data.normalise.values import as_numbers, as_rows, find_rows
from edgewise.data.records import Records
from edgewise.data.textfiles import parse_json, read_utf8
from edgewise.errors import InputError, brief, some
from edgewise.evaluation.metrics import Predictions

log = logging.getLogger(__name__)


class ResultRow(msgspec.Struct, gc=False):
    image_id: Any = None
    category_id: Any = None
    bbox: Any = None
    score: Any = None
    segmentation: msgspec.Raw = NULL


def read_results(key: str) -> list[ResultRow]:
    rows: list[ResultRow] = parse_json(read_utf8(key), list[ResultRow], key, "a COCO results list")
    return rows


def to_predictions(rows: list[ResultRow], records: Records, source: str) -> Predictions:
    """Every row must be usable: dropping one would change the score."""

    def refuse(broken: np.ndarray, field: str, problem: str) -> None:
        if len(at := np.flatnonzero(broken).tolist()):
            items = [f"row {row + 1} has {brief(getattr(rows[row], field))}" for row in at[:3]]
            raise InputError(
                f"{source}: the {field} of {len(at):,} results ({some(items)}) {problem}"
            )

    unknown = "is not in the validation labels. Name the labels that these results are for."
    images = find_rows([row.image_id for row in rows], records.images.ids.tolist())
    refuse(images < 0, "image_id", unknown)
    labels = find_rows([row.category_id for row in rows], [each.id for each in records.categories])
    refuse(labels < 0, "category_id", unknown)
    scores = as_numbers([row.score for row in rows])
    refuse(~np.isfinite(scores), "score", "is not a finite number. Mend or remove them.")
    boxes = as_rows([row.bbox or _box_of_mask(row) for row in rows], 4)
    refuse(~np.isfinite(boxes).all(1), "bbox", "is not four finite numbers. Mend or remove them.")
    if negative := int((boxes[:, 2:] < 0).any(1).sum()):
        log.warning(
            "%s: %d boxes of negative size are read from the opposite corner.", source, negative
        )
    return Predictions(images, labels, turn_positive(boxes), scores)


def _box_of_mask(row: ResultRow) -> list[float] | None:
    try:
        mask = normalise_mask(row.segmentation, (0, 0)).json
    except ValueError:
        return None
    return mask_extent(mask)[0] if mask else None


def write_results(path: Path, predictions: Predictions, records: Records) -> None:
    columns = (
        records.images.ids[predictions.images].tolist(),
        [records.categories[label].id for label in predictions.labels.tolist()],
        predictions.boxes.tolist(),
        predictions.scores.tolist(),
    )
    rows = [
        {"image_id": image, "category_id": category, "bbox": box, "score": score}
        for image, category, box, score in zip(*columns, strict=True)
    ]
    write_bytes(path, msgspec.json.encode(rows))

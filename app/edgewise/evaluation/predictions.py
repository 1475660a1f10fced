"""A model's detections on a whole split, and the COCO results files that store them.

A results file is a JSON list of detections that uses the data set's own image and category ids.
`Predictions` holds the same detections as arrays, with indices into the split's records instead.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from edgewise.data.classes import match_classes
from edgewise.data.formats import NULL
from edgewise.data.formats.image_lookup import EndingIndex, path_parts
from edgewise.data.formats.normalise.masks import mask_extent, normalise_mask
from edgewise.data.formats.normalise.objects import turn_positive
from edgewise.data.formats.textfiles import parse_json, read_utf8
from edgewise.data.formats.values import as_id, as_numbers, as_rows, find_rows
from edgewise.data.records import Records
from edgewise.errors import InputError, brief, some
from edgewise.machine import collection_paused
from edgewise.runner.postprocess.detections import Detections
from edgewise.structures import Category
from edgewise.structures.masks import shape_as_rle

log = logging.getLogger(__name__)

_UNKNOWN = "is not in the validation labels. Use the labels that these results were made for."
_FIX = "Correct or remove those rows."
_BAD_ROWS_SHOWN = 3


@dataclass(frozen=True)
class Predictions:
    """The detections on all images, one per row, in each image's original pixels."""

    kinds: tuple[str, ...]  # either class alone, or any of bbox, segm and keypoints
    images: np.ndarray  # int64 (n,): rows of the records' images
    labels: np.ndarray  # int64 (n,): positions in the records' categories
    boxes: np.ndarray  # float64 (n, 4): x, y, width, height; (n, 0) for a classifier
    scores: np.ndarray  # float64 (n,): confidences
    masks: list[dict[str, Any]] | None = None  # COCO's compressed RLE
    keypoints: np.ndarray | None = None  # float64 (n, k, 3): x, y, confidence

    def __repr__(self) -> str:
        images = len(np.unique(self.images))
        return f"Predictions({len(self.scores):,} on {images:,} images, kinds={self.kinds})"

    @classmethod
    def of(cls, kinds: Sequence[str], found: Sequence[Detections]) -> "Predictions":
        """Join the detections of every image, given in the order of the records' images."""
        mask_lists = [each.masks for each in found if each.masks is not None]
        keypoint_arrays = [each.keypoints for each in found if each.keypoints is not None]
        for kind, given in (("segm", len(mask_lists)), ("keypoints", len(keypoint_arrays))):
            if kind in kinds and given < len(found):
                raise ValueError(f"The model predicts {kind}, but some images' results lack it.")
        return cls(
            kinds=tuple(kinds),
            images=np.repeat(np.arange(len(found)), [len(each.scores) for each in found]),
            labels=np.concatenate([each.labels for each in found]),
            boxes=np.concatenate([each.boxes for each in found]),
            scores=np.concatenate([each.scores for each in found]),
            masks=list(chain.from_iterable(mask_lists)) if "segm" in kinds else None,
            keypoints=np.concatenate(keypoint_arrays) if "keypoints" in kinds else None,
        )

    def take(self, rows: np.ndarray) -> "Predictions":
        """Select rows by their integer positions, in the order given."""
        return Predictions(
            kinds=self.kinds,
            images=self.images[rows],
            labels=self.labels[rows],
            boxes=self.boxes[rows],
            scores=self.scores[rows],
            masks=None if self.masks is None else [self.masks[row] for row in rows],
            keypoints=None if self.keypoints is None else self.keypoints[rows],
        )

    def detections(self, rows: np.ndarray) -> Detections:
        """Select rows as `take` does, and return them as `Detections` for drawing or saving."""
        taken = self.take(rows)
        return Detections(taken.boxes, taken.scores, taken.labels, taken.masks, taken.keypoints)

    def of_image(self, index: int) -> Detections:
        """Return the detections on one of the records' images, the most confident first."""
        rows = np.flatnonzero(self.images == index)
        return self.detections(rows[np.argsort(-self.scores[rows], kind="stable")])

    def confident(self, thresholds: np.ndarray) -> np.ndarray:
        """Return whether each detection reaches its class's entry in `thresholds`: bool (n,)."""
        return self.scores >= thresholds[self.labels]

    def ranks(self) -> np.ndarray:
        """Return each detection's rank by confidence within its image: int64 (n,), from 0."""
        return ranks_in_groups(self.images, np.lexsort((-self.scores, self.images)))


def ranks_in_groups(groups: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return each row's position within its group, from 0, when `order` sorts the rows by group."""
    ordered = groups[order]
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return ranks


class ResultRow(msgspec.Struct, gc=False):
    """One row of a results file. The fields are untyped so that errors can quote bad values."""

    image_id: Any = None
    category_id: Any = None
    bbox: Any = None  # x, y, width, height in pixels
    score: Any = None
    segmentation: msgspec.Raw = NULL
    keypoints: Any = None
    # A bundle does not know the labels' ids, so its rows also name the file and the class.
    file_name: Any = None
    category: Any = None


def read_results(key: str) -> list[ResultRow]:
    """Read a results file from a path or an s3:// URL."""
    return parse_results(read_utf8(key), key)


@collection_paused()
def parse_results(data: bytes, key: str) -> list[ResultRow]:
    """Parse a results file. `key` is the file's name for error messages."""
    rows: list[ResultRow] = parse_json(data, list[ResultRow], key, "a COCO results list")
    return rows


def held_kinds(rows: list[ResultRow]) -> tuple[str, ...]:
    """Return which of `bbox`, `segm` and `keypoints` appear in at least one row."""
    kinds = []
    if any(row.bbox for row in rows):
        kinds.append("bbox")
    # JSON no longer than `null`, such as `[]` or `[[]]`, holds no mask.
    if any(len(row.segmentation) > len(NULL) for row in rows if row.segmentation is not NULL):
        kinds.append("segm")
    if any(row.keypoints for row in rows):
        kinds.append("keypoints")
    return tuple(kinds)


def image_rows(rows: list[ResultRow], records: Records) -> np.ndarray:
    """Find each result's image in the records, by its id or else by the end of its path.

    The image rows are int64 (results,), with -1 for an unknown or ambiguous image.
    """
    if not _names_images(rows):
        return find_rows([row.image_id for row in rows], records.images.ids.tolist())
    names = records.images.names.texts()
    index = EndingIndex((path_parts(name), image) for image, name in enumerate(names))
    image_by_name = {}
    for name in {row.file_name for row in rows}:
        candidates = index.best(path_parts(name))
        image_by_name[name] = candidates[0] if len(candidates) == 1 else -1
    return np.array([image_by_name[row.file_name] for row in rows], np.int64)


def _names_images(rows: list[ResultRow]) -> bool:
    """Return whether the results give file names in place of image ids."""
    return bool(rows) and all(
        row.image_id is None and isinstance(row.file_name, str) for row in rows
    )


def _labels(rows: list[ResultRow], records: Records) -> np.ndarray:
    """Return each result's class index or -1, matched by name if all rows have one, else by id."""
    if not rows or not all(isinstance(row.category, str) for row in rows):
        category_ids = [category.id for category in records.categories]
        return find_rows([row.category_id for row in rows], category_ids)
    categories = [Category(as_id(row.category_id) or 0, row.category) for row in rows]
    distinct = list(dict.fromkeys(categories))
    labels = match_classes(distinct, records, quiet=True).tolist()
    label_by_category = dict(zip(distinct, labels, strict=True))
    return np.array([label_by_category[category] for category in categories], np.int64)


@collection_paused()
def to_predictions(
    rows: list[ResultRow], records: Records, source: str, any_class: bool = False
) -> Predictions:
    """Check the rows of the results file named `source`, and convert them to predictions.

    `any_class` puts every result in class 0, for scoring proposals. An unusable row raises
    InputError, because dropping the row would change the score.
    """
    images = image_rows(rows, records)
    image_field = "file_name" if _names_images(rows) else "image_id"
    _refuse(rows, source, images < 0, image_field, _UNKNOWN)

    labels = np.zeros(len(rows), np.int64) if any_class else _labels(rows, records)
    unlisted = labels < 0
    if unlisted.any() and not unlisted.all() and all(row.category for row in rows):
        # Classes that the labels lack go unscored, just as when the model itself is evaluated.
        names = sorted({str(rows[index].category) for index in np.flatnonzero(unlisted)})
        log.warning("%s has results of classes that the labels lack: %s.", source, some(names))
        if not records.classifies:  # a classifier's rows are kept, and count as wrong answers
            listed_rows = [rows[index] for index in np.flatnonzero(~unlisted)]
            return to_predictions(listed_rows, records, source)
    else:
        class_field = "category" if rows and rows[0].category else "category_id"
        _refuse(rows, source, unlisted, class_field, _UNKNOWN)

    scores = as_numbers([row.score for row in rows])
    _refuse(rows, source, ~np.isfinite(scores), "score", f"is not a finite number. {_FIX}")
    if records.classifies:
        return Predictions(("class",), images, labels, np.zeros((len(rows), 0)), scores)

    # An empty file has missed every kind of label. Rows that hold nothing fail as bad boxes.
    kinds = (held_kinds(rows) or ("bbox",)) if rows else records.kinds
    boxes = as_rows([row.bbox for row in rows], 4)
    keypoints = None
    if "keypoints" in kinds:
        keypoints = _keypoints(rows, labels, records)
        misfits = ~np.isfinite(keypoints).all(axis=(1, 2))
        _refuse(rows, source, misfits, "keypoints", f"do not fit the class's skeleton. {_FIX}")
        if rows and "bbox" not in kinds:
            points = keypoints[..., :2]
            boxes = np.hstack([points.min(axis=1), np.ptp(points, axis=1)])
    masks = None
    if "segm" in kinds:
        sizes = [records.size(image) for image in images.tolist()]
        masks = [_mask(row, size) for row, size in zip(rows, sizes, strict=True)]
        unread = np.array([not mask for mask in masks])
        _refuse(rows, source, unread, "segmentation", f"is not a mask of the image's size. {_FIX}")
        for index, row in enumerate(rows):
            if not row.bbox:
                boxes[index] = mask_extent(msgspec.json.encode(masks[index]))[0]

    not_finite = ~np.isfinite(boxes).all(axis=1)
    _refuse(rows, source, not_finite, "bbox", f"is not four finite numbers. {_FIX}")
    negative = int((boxes[:, 2:] < 0).any(axis=1).sum())
    if negative:
        log.warning(
            "%s: %d boxes have a negative size, so their corners were swapped.", source, negative
        )
    return Predictions(kinds, images, labels, turn_positive(boxes), scores, masks, keypoints)


def _refuse(
    rows: list[ResultRow], source: str, is_bad: np.ndarray, field: str, problem: str
) -> None:
    """Raise InputError if `is_bad` marks any row, quoting `field` from the first few such rows."""
    bad = np.flatnonzero(is_bad).tolist()
    if not bad:
        return
    examples = []
    for index in bad[:_BAD_ROWS_SHOWN]:
        value = getattr(rows[index], field)
        if isinstance(value, msgspec.Raw):
            value = bytes(value).decode()
        examples.append(f"row {index + 1} has {brief(value)}")
    raise InputError(f"{source}: the {field} of {len(bad):,} results ({some(examples)}) {problem}")


def _mask(row: ResultRow, size: tuple[int, int]) -> dict[str, Any]:
    """Return a row's mask as compressed RLE, or an empty dict if the mask cannot be read."""
    try:
        shape = normalise_mask(row.segmentation, size).json
    except (ValueError, RecursionError):
        return {}
    return shape_as_rle(bytes(shape), size) if shape else {}


def _keypoints(rows: list[ResultRow], labels: np.ndarray, records: Records) -> np.ndarray:
    """Return the keypoints as float64 (results, k, 3), padded with zeros.

    A row is NaN if it has too few keypoints for its class, or is not a flat list of triples.
    """
    needed = [len(each.skeleton.names) if each.skeleton else 0 for each in records.categories]
    count = max(1, records.keypoint_count, *needed)
    keypoints = np.full((len(rows), 3 * count), np.nan)
    for padded, row, label in zip(keypoints, rows, labels.tolist(), strict=True):
        values = row.keypoints if isinstance(row.keypoints, list) else []
        if len(values) % 3 == 0 and len(values) >= 3 * needed[label]:
            padded[:] = 0
            padded[: len(values)] = as_numbers(values[: 3 * count])
    return keypoints.reshape(len(rows), count, 3)


def encode_results(predictions: Predictions, records: Records) -> bytes:
    """Return the bytes of a COCO results file, with the records' own image and category ids."""
    classes = [msgspec.to_builtins(category) for category in records.categories]
    rows = predictions.detections(np.arange(len(predictions.scores))).as_rows(classes)
    image_ids = records.images.ids[predictions.images].tolist()
    fields = ["category_id", "bbox", "segmentation", "keypoints", "score"]
    if "class" in predictions.kinds:
        fields.append("category")  # a classifier may answer with a class that the labels lack
    results = [
        {"image_id": image_id, **{name: row[name] for name in fields if name in row}}
        for image_id, row in zip(image_ids, rows, strict=True)
    ]
    return msgspec.json.encode(results)

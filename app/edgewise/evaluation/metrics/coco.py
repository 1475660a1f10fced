"""The adapter for hotcoco, which does COCO's matching of boxes, masks and keypoints.

COCO takes an id of 0 to mean "no match". The ids of the objects, results and categories that
hotcoco sees are therefore their positions plus 1.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import hotcoco
import msgspec
import numpy as np

from edgewise.data.records import Records
from edgewise.errors import InputError
from edgewise.evaluation.predictions import Predictions
from edgewise.structures import Skeleton
from edgewise.structures.masks import box_outline, shape_as_rle

IOU_THRESHOLD_COUNT = 10  # 0.5, 0.55, ... 0.95
UNDEFINED = -1.0  # COCO's mark for a class or size that has no objects

# hotcoco keeps 8 bytes for each pair of a detection and an object, so dense images go in batches.
_BATCH_PAIRS = 8_000_000
_PAIRS_PER_BOX = 20  # one box takes about as much memory as this many pairs


def coco_image_ids(records: Records) -> np.ndarray:
    """Number the images from 1 in the order of their real ids, which is how COCO breaks ties."""
    return np.argsort(np.argsort(records.images.ids, kind="stable")) + 1


@dataclass(frozen=True)
class CocoSubset:
    """The objects and predictions that go into one COCOeval.

    COCOeval's result `i` is prediction `rows[i - 1]`, and its object `i` is object `i - 1`.
    """

    records: Records
    predictions: Predictions
    kind: str  # bbox, segm or keypoints
    sigmas: tuple[float, ...]  # for keypoint similarity (OKS); empty for boxes and masks
    image_ids: np.ndarray  # from `coco_image_ids`
    labels: np.ndarray  # the classes in this subset, in rising order
    object_rows: np.ndarray  # the selected rows of `records.objects`
    rows: np.ndarray  # the selected rows of `predictions`

    def evaluator(self) -> hotcoco.COCOeval:
        """Set up COCOeval, without running it."""
        truth = _ground_truth(self)
        evaluator = hotcoco.COCOeval(truth, truth.load_res(_results(self)), self.kind)
        if self.kind == "keypoints":
            evaluator.params.kpt_oks_sigmas = list(self.sigmas)
        return evaluator

    def accumulate(self, limits: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return AP (IoU thresholds, classes, sizes), and recall, which has an axis of limits too.

        `limits` are COCO's maxDets, and AP is taken at the last one.
        """
        evaluator = self._evaluated(limits)
        evaluator.accumulate()
        accumulated = evaluator.eval
        assert accumulated is not None
        precision = np.asarray(accumulated["precision"])  # by IoU, recall, class, size and limit
        return precision[..., -1].mean(axis=1), np.asarray(accumulated["recall"])

    def _evaluated(self, limits: list[int]) -> hotcoco.COCOeval:
        """Run COCO's matching with `limits` as maxDets, and return a COCOeval for `accumulate`."""
        objects, detections = self.counts_by_image()
        boxes = len(self.object_rows) + len(self.rows)
        if objects @ detections <= max(_BATCH_PAIRS, _PAIRS_PER_BOX * boxes):
            evaluator = self.evaluator()
            evaluator.params.max_dets = limits
            evaluator.evaluate()
            return evaluator
        params = hotcoco.Params(self.kind)
        params.max_dets = limits
        if self.kind == "keypoints":
            params.kpt_oks_sigmas = list(self.sigmas)
        stream = hotcoco.StreamingEval(_categories(self), self.kind, params=params)
        for batch in self.batches(_PAIRS_PER_BOX):
            stream.update(_images(batch), _as_dicts(_object_columns(batch)), _results(batch))
        return stream.finalize()

    def batches(self, pairs_per_box: int) -> Iterator["CocoSubset"]:
        """Split the subset into batches of whole images, to limit the memory of matching.

        A batch's cost is its detection-object pairs, plus `pairs_per_box` for each box.
        """
        objects, detections = self.counts_by_image()
        costs = objects * detections + pairs_per_box * (objects + detections)
        batch_of_image = costs.cumsum() // _BATCH_PAIRS
        object_batches = batch_of_image[self.records.objects.images[self.object_rows]]
        row_batches = batch_of_image[self.predictions.images[self.rows]]
        for batch in np.unique(batch_of_image[costs > 0]):
            yield replace(
                self,
                object_rows=self.object_rows[object_batches == batch],
                rows=self.rows[row_batches == batch],
            )

    def counts_by_image(self) -> tuple[np.ndarray, np.ndarray]:
        """Return two arrays (images,): the count of objects, and of predictions, in each image."""
        count = len(self.records)
        objects = np.bincount(self.records.objects.images[self.object_rows], minlength=count)
        detections = np.bincount(self.predictions.images[self.rows], minlength=count)
        return objects, detections


def coco_subsets(
    records: Records, predictions: Predictions, kind: str, max_classes: int | None = None
) -> Iterator[CocoSubset]:
    """Yield a subset for each group of classes that one COCOeval can score by `kind`.

    One evaluator takes one list of OKS sigmas, so keypoints need a group for each distinct list.
    Classes with no objects are left out: they have no score, and there may be thousands.
    So are the predictions of a class that their image's own set does not list.
    """
    image_ids = coco_image_ids(records)
    is_listed = records.is_listed(predictions.images, predictions.labels)
    for sigmas, group in _labels_by_sigmas(records, kind).items():
        step = max_classes or len(group)
        for start in range(0, len(group), step):
            labels = np.array(group[start : start + step])
            object_rows = np.flatnonzero(np.isin(records.objects.labels, labels))
            rows = np.flatnonzero(np.isin(predictions.labels, labels) & is_listed)
            yield CocoSubset(
                records, predictions, kind, sigmas, image_ids, labels, object_rows, rows
            )


def crowd_flags(records: Records, kind: str) -> np.ndarray:
    """Return which objects count as crowds, and so are never found or missed: bool (objects,)."""
    objects = records.objects
    if kind == "segm":  # an object without a mask is ignored in the same way
        return objects.crowd | (objects.masks.lengths == 0)
    return objects.crowd


def _labels_by_sigmas(records: Records, kind: str) -> dict[tuple[float, ...], list[int]]:
    """Group the classes that have objects by their OKS sigmas, which are () for boxes and masks."""
    groups: dict[tuple[float, ...], list[int]] = defaultdict(list)
    for label in np.flatnonzero(records.class_counts()).tolist():
        if kind != "keypoints":
            groups[()].append(label)
        elif sigmas := _oks_sigmas(records, label):
            groups[sigmas].append(label)
    return groups


def _oks_sigmas(records: Records, label: int) -> tuple[float, ...]:
    """Return a class's OKS sigmas, or an empty tuple if its objects have no keypoints."""
    objects = records.objects
    count = int(objects.keypoint_counts[objects.labels == label].max())
    if count == 0:
        return ()
    skeleton = records.categories[label].skeleton or Skeleton.numbered(count)
    return skeleton.sigmas


def _ground_truth(subset: CocoSubset) -> hotcoco.COCO:
    images, categories, columns = _images(subset), _categories(subset), _object_columns(subset)
    if subset.kind == "keypoints":  # `from_arrays` does not accept keypoints
        document = {"images": images, "categories": categories, "annotations": _as_dicts(columns)}
        return hotcoco.COCO(document)
    return hotcoco.COCO.from_arrays(
        images,
        categories,
        columns["image_id"],
        columns["category_id"],
        columns["bbox"],
        ids=columns["id"],
        area=columns["area"],
        iscrowd=columns["iscrowd"].astype(bool),
        segmentation=columns.get("segmentation"),
    )


def _images(subset: CocoSubset) -> list[dict[str, Any]]:
    objects, detections = subset.counts_by_image()
    rows = np.flatnonzero(objects + detections)
    widths, heights = subset.records.images.sizes[rows].T
    return _as_dicts({"id": subset.image_ids[rows], "width": widths, "height": heights})


def _categories(subset: CocoSubset) -> list[dict[str, Any]]:
    return [{"id": label + 1, "name": str(label)} for label in subset.labels.tolist()]


def _object_columns(subset: CocoSubset) -> dict[str, Any]:
    records = subset.records
    objects = records.objects
    rows = subset.object_rows
    columns: dict[str, Any] = {
        "id": rows + 1,
        "image_id": subset.image_ids[objects.images[rows]],
        "category_id": objects.labels[rows] + 1,
        "bbox": objects.boxes[rows],
        "area": objects.areas[rows],
        "iscrowd": crowd_flags(records, subset.kind)[rows].astype(int),
    }
    if subset.kind == "segm":
        _require_sizes(records)
        columns["segmentation"] = masks_as_rle(records, rows)
    elif subset.kind == "keypoints":
        keypoints = records.padded_keypoints(rows)[:, : len(subset.sigmas)]
        columns["keypoints"] = keypoints.reshape(len(rows), 3 * keypoints.shape[1])
        columns["num_keypoints"] = (keypoints[..., 2] > 0).sum(axis=1)
    return columns


def _require_sizes(records: Records) -> None:
    unsized = np.flatnonzero(~records.images.sizes.all(axis=1))
    if len(unsized):
        raise InputError(
            f"Masks cannot be scored, as the size of {records.images.describe(unsized[0])} is not "
            "known. Add its width and height to the labels, or set dataset.val.images."
        )


def masks_as_rle(records: Records, rows: np.ndarray) -> list[dict[str, Any]]:
    """Return the masks of these objects as RLE. An object with no mask gets its filled box."""
    objects = records.objects
    masks = []
    for row in rows.tolist():
        shape = objects.masks[row] or msgspec.json.encode(
            [box_outline(objects.boxes[row]).ravel().tolist()]
        )
        masks.append(shape_as_rle(shape, records.size(objects.images[row])))
    return masks


def _results(subset: CocoSubset) -> np.ndarray | list[dict[str, Any]]:
    """Return the predictions as `load_res` takes them: an (n, 7) array for boxes, or else dicts."""
    predictions = subset.predictions
    rows = subset.rows
    keypoint_count = len(subset.sigmas)
    columns: dict[str, Any] = {
        "image_id": subset.image_ids[predictions.images[rows]],
        "bbox": predictions.boxes[rows],
        "score": predictions.scores[rows],
        "category_id": predictions.labels[rows] + 1,
    }
    if subset.kind == "bbox":
        return np.column_stack(list(columns.values()))
    if "bbox" not in predictions.kinds:  # as in pycocotools, a mask's area then gives its size
        del columns["bbox"]
    if subset.kind == "segm":
        columns["segmentation"] = predictions.take(rows).masks
    elif predictions.keypoints is not None:
        keypoints = predictions.keypoints[rows, :keypoint_count]
        columns["keypoints"] = keypoints.reshape(len(rows), 3 * keypoint_count)
    return _as_dicts(columns)


def _as_dicts(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Turn named columns, each an array or a list, into a dict for each row."""
    lists = [each.tolist() if isinstance(each, np.ndarray) else each for each in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]

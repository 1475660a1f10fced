"""The annotation table."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from edgewise.data.formats.rows import NULL, AnnotationRow
from edgewise.data.normalise.boxes import (
    enclose_rotated,
    reach_outside,
    rotations,
    to_coco_boxes,
    turn_positive,
)
from edgewise.data.normalise.masks import mask_extent, normalise_mask, unusual_masks
from edgewise.data.normalise.values import as_flag, as_numbers, as_rows, find_rows
from edgewise.data.notes import Notes, Severity
from edgewise.data.packed import PackedBytes
from edgewise.data.records import Images, Objects
from edgewise.errors import InputError, brief
from edgewise.structures import Category

_MEND = "Mend or remove them."


@dataclass(frozen=True)
class Dialect:
    """The user's answers where a file can be read in more than one way."""

    box_format: str = "auto"  # one of BOX_FORMATS
    crowds: str = "auto"  # `keep` or `clear` the flags; `auto` refuses a file of only crowds


class ObjectBuilder:
    """Turns rows into columns. A row that cannot be read is a fault in the notes, and left out."""

    def __init__(self, rows: list[AnnotationRow], images: Images, notes: Notes) -> None:
        self._rows, self._images, self._notes = rows, images, notes
        self._usable = np.ones(len(rows), bool)
        self._image_rows = find_rows([row.image_id for row in rows], images.ids.tolist())
        self._fault("labels of an image that is not listed", self._image_rows < 0, "image_id")
        # The extra row is for -1.
        self._sizes = np.vstack([images.sizes, np.zeros((1, 2), np.int32)])[self._image_rows]

    def build(self, categories: tuple[Category, ...], dialect: Dialect) -> Objects:
        given = [row.category_id for row in self._rows]
        labels = find_rows(given, [each.id for each in categories])
        if len(categories) == 1 and (bare := [at for at, id_ in enumerate(given) if id_ is None]):
            labels[bare] = 0
            self._note("repair", "labels with no class", "Given the only one.", bare)
        self._fault("labels of a class that is not listed", labels < 0, "category_id")
        masks = self._masks()
        keypoints = self._keypoints()
        counts = [len(each.skeleton.names) if each.skeleton else 0 for each in categories]
        named = 24 * np.array([*counts, 0])[labels]
        miscounted = (named > 0) & (keypoints.lengths > 0) & (keypoints.lengths != named)
        self._fault("labels with more or fewer keypoints than their class names", miscounted)
        boxes, areas = self._geometry(masks, keypoints, dialect.box_format)
        crowd = self._crowd(masks, dialect.crowds)
        marks = (row.difficult or row.ignore for row in self._rows)
        difficult = np.array([bool(mark) and as_flag(mark) == 1 for mark in marks], bool)
        objects = Objects(
            self._image_rows, labels, boxes, areas, crowd, difficult, masks, keypoints
        )
        usable = np.flatnonzero(self._usable)
        return objects.take(usable[np.argsort(self._image_rows[usable], kind="stable")])

    def _masks(self) -> PackedBytes:
        masks: list[Any] = [row.segmentation for row in self._rows]
        short = []
        for at, empty in list(unusual_masks(masks)):
            raw, masks[at] = masks[at], b""
            if empty:
                continue
            try:
                masks[at], repair = normalise_mask(raw, tuple(self._sizes[at].tolist()))
            except (ValueError, RecursionError) as error:
                self._usable[at] = False
                item = f"{self._name(at)}: {str(error)[:80]}"
                self._notes.add("fault", "masks that cannot be read", _MEND, [item])
                continue
            if repair:
                short.append(at)
        outcome = "Those parts are left out, and the boxes kept."
        self._note("repair", "polygons of fewer than three points", outcome, short)
        return PackedBytes.of(masks)

    def _keypoints(self) -> PackedBytes:
        if all(row.keypoints is NULL for row in self._rows):
            return PackedBytes(np.zeros(0, np.uint8), np.zeros((len(self._rows), 2), np.int64))
        packed = [b""] * len(self._rows)
        broken = np.zeros(len(self._rows), bool)
        for at, row in enumerate(self._rows):
            if row.keypoints is not NULL:
                try:
                    points = np.array(msgspec.json.decode(row.keypoints) or [], float).reshape(
                        -1, 3
                    )
                    points[points[:, 2] == 0] = np.nan_to_num(points[points[:, 2] == 0])
                    broken[at] = not np.isfinite(points).all()
                    packed[at] = points.tobytes()
                except (TypeError, ValueError, OverflowError):
                    broken[at] = True
        self._fault("keypoints that are not triples of x, y and visibility", broken)
        return PackedBytes.of(packed)

    def _geometry(
        self, masks: PackedBytes, keypoints: PackedBytes, box_format: str
    ) -> tuple[np.ndarray, np.ndarray]:
        given = [row.bbox for row in self._rows]
        areas = as_numbers([row.area for row in self._rows])
        boxes = to_coco_boxes(as_rows(given, 4), self._sizes, areas, box_format, self._notes.source)
        masked = masks.lengths > 0
        no_box = np.array([box is None or box == [] for box in given], bool)
        no_box |= masked & ~boxes.any(1)  # four zeros beside a mask are a placeholder
        no_area = ~(np.isfinite(areas) & (areas >= 0))
        for at in np.flatnonzero(masked & (no_box | no_area)).tolist():
            box, area = mask_extent(masks[at])
            boxes[at] = box if no_box[at] else boxes[at]
            areas[at] = area if no_area[at] else areas[at]
        for at in np.flatnonzero(no_box & ~masked).tolist():
            points = np.frombuffer(keypoints[at]).reshape(-1, 3)
            if len(points := points[points[:, 2] > 0, :2]):
                boxes[at] = [*points.min(0), *np.ptp(points, axis=0)]
        self._fault(
            "labels with no box of four finite numbers", ~(np.abs(boxes) < 1e9).all(1), "bbox"
        )

        negative = np.minimum(boxes[:, 2], boxes[:, 3]) < 0
        boxes = turn_positive(boxes)
        angles = np.where(masked, 0, rotations(self._rows))
        boxes[angles != 0] = enclose_rotated(boxes[angles != 0], angles[angles != 0])
        areas = np.where(no_area & ~masked, boxes[:, 2] * boxes[:, 3], areas)
        outside, empty = reach_outside(boxes, self._sizes), (boxes[:, 2:] == 0).any(1)
        found: list[tuple[Severity, str, str, np.ndarray]] = [
            ("repair", "labels with no box", "Boxed from their masks or keypoints.", no_box),
            ("repair", "labels with no area", "Measured from their masks or boxes.", no_area),
            ("repair", "boxes of negative size", "Read from the opposite corner.", negative),
            ("repair", "rotated boxes", "Read as the upright box around them.", angles != 0),
            ("repair", "boxes that leave the image", "Clipped for training only.", outside),
            ("warning", "boxes of no size", "Not trained on, but scored as misses.", empty),
        ]
        for severity, subject, outcome, rows in found:
            self._note(severity, subject, outcome, np.flatnonzero(rows & self._usable).tolist())
        return boxes, areas

    def _crowd(self, masks: PackedBytes, crowds: str) -> np.ndarray:
        given = [row.iscrowd for row in self._rows]
        flags = np.array([each if each in (0, 1) else as_flag(each) for each in given], float)
        self._fault("crowd flags that are neither 0 nor 1", np.isnan(flags), "iscrowd")
        crowd: np.ndarray = flags == 1
        if crowds == "clear":
            rows = np.flatnonzero(crowd).tolist()
            self._note("repair", "labels marked as crowds", "Read as single objects.", rows)
            return np.zeros_like(crowd)
        masked = masks.lengths > 0
        if (
            crowds == "auto"
            and crowd.any()
            and (crowd.all() or (masked.any() and crowd[masked].all() and crowd.mean() > 0.5))
        ):
            raise InputError(
                f"{self._notes.source}: every mask is marked as a crowd, as some tools do for all "
                "RLE, and crowds are neither learnt nor scored. Set dataset.crowds=clear to read "
                "them as single objects, or dataset.crowds=keep if they are crowds."
            )
        if crowds == "auto" and masked.any() and crowd[masked].all():
            outcome = (
                "They are neither learnt nor scored. If that is wrong, set dataset.crowds=clear."
            )
            self._note(
                "warning",
                "masks, all of which are marked as crowds",
                outcome,
                np.flatnonzero(masked).tolist(),
            )
        return crowd

    def _name(self, at: int) -> str:
        id_, image = self._rows[at].id, self._image_rows[at]
        label = f"annotation number {at + 1}" if id_ is None else f"annotation {str(id_)[:60]}"
        return f"{label} of {self._images.describe(image)}" if image >= 0 else label

    def _note(self, severity: Severity, subject: str, outcome: str, rows: Iterable[int]) -> None:
        self._notes.add(severity, subject, outcome, map(self._name, rows))

    def _fault(self, subject: str, broken: np.ndarray, shown: str = "") -> None:
        items = [
            self._name(at)
            + (f" with {shown} {brief(getattr(self._rows[at], shown))}" if shown else "")
            for at in np.flatnonzero(broken & self._usable).tolist()
        ]
        self._notes.add("fault", subject, _MEND, items)
        self._usable &= ~broken

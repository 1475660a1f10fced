"""Recognising the labels that are still exactly as `task=label` or `task=masks` wrote them.

Those tasks save a record of what the model drew on each image. A reader compares the labels with
that record, so it does not matter which format the labels are in by then, or where they are.
The record also holds the regions where the model was unsure, which no labelling tool is shown.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from edgewise.data.dataset import MODEL_MASKS, MODEL_OBJECTS, Dataset
from edgewise.data.formats.textfiles import parse_json, read_start, read_utf8
from edgewise.data.formats.tree import bare_stem
from edgewise.data.formats.values import class_name
from edgewise.data.image_facts import short_digest, short_digests
from edgewise.data.records import Records, UnsureRegions
from edgewise.errors import InputError
from edgewise.migrations import MODEL_LABELS
from edgewise.storage import storage_for

RECORD_FILE = "model_labelled.edgewise"  # JSON, under a name that no label format claims
RECORD_KEY = "edgewise_model_labels"  # in the `info` of that file, and of a COCO file

_FOLDERS_ABOVE = 3  # how far above the labels and the images a record is looked for
_TOLERANCE = 0.06  # pixels: formats and tools round the coordinates


class DrawnObject(msgspec.Struct, array_like=True):
    """The numbers of one object that change when a person corrects it."""

    name: str  # of its class
    box: list[float]  # xywh
    outline: list[float]  # the mean x and y of its polygons' corners; empty without polygons
    keypoints: list[float]  # x, y and visibility of each

    @classmethod
    def of(
        cls, name: str, box: Iterable[float], polygons: Sequence[Any], keypoints: Any = None
    ) -> "DrawnObject":
        """Describe an object. A polygon is an array or a flat list of x and y."""
        outline: Iterable[float] = ()
        if len(polygons):  # a format that joins an object's parts repeats some of their corners
            corners = np.concatenate([np.reshape(each, (-1, 2)) for each in polygons])
            outline = np.unique(corners.round(1), axis=0).mean(0)
        points = np.ravel([] if keypoints is None else keypoints)
        numbers = ([round(float(each), 3) for each in part] for part in (box, outline, points))
        return cls(class_name(name), *numbers)

    def has_shape_of(self, written: "DrawnObject") -> bool:
        """Return whether no number has changed. Outlines and keypoints may have been dropped."""
        return all(
            abs(ours - theirs) <= _TOLERANCE
            for pair in (
                (self.box, written.box),
                (self.outline, written.outline),
                (self.keypoints, written.keypoints),
            )
            for ours, theirs in zip(*pair, strict=False)
        )


class UnsureBox(msgspec.Struct, array_like=True):
    """A place where the model may have seen an object, but wrote no label."""

    name: str  # of the class that it may have seen
    box: tuple[float, float, float, float]  # xywh

    @classmethod
    def of(cls, name: str, box: Iterable[float]) -> "UnsureBox":
        """Describe a region, to a tenth of a pixel."""
        x, y, width, height = (round(float(each), 1) for each in box)
        return cls(class_name(name), (x, y, width, height))


class DrawnImage(msgspec.Struct):
    """What a model drew on one image."""

    digest: str  # the file's `short_digest` in hexadecimal, which survives renaming
    name: str  # the file's name, which survives saving it again
    objects: list[DrawnObject]
    only_masks: bool = False  # the boxes were given, and `objects` are those that got a mask
    unsure: list[UnsureBox] = []

    @classmethod
    def of(
        cls,
        data: bytes,
        name: str,
        objects: list[DrawnObject],
        only_masks: bool = False,
        unsure: Iterable[UnsureBox] = (),
    ) -> "DrawnImage":
        """Describe an image whose file holds `data`."""
        return cls(short_digest(data).hex(), name, objects, only_masks, list(unsure))


@dataclass
class _Record:
    format: int
    images: list[DrawnImage]


_Document = msgspec.defstruct(
    "_Document", [("info", msgspec.defstruct("_Info", [(RECORD_KEY, dict[str, Any])]))]
)


def record_info(images: Sequence[DrawnImage]) -> dict[str, Any]:
    """Return the entry of a COCO file's `info` that records a model's labels."""
    return {RECORD_KEY: _Record(MODEL_LABELS.version, list(images))}


def encode_record(images: Sequence[DrawnImage]) -> bytes:
    """Return the contents of RECORD_FILE."""
    return msgspec.json.encode({"info": record_info(images)})


def find_records(labels: str, is_coco: bool, image_folder: str) -> list[DrawnImage]:
    """Return the model's labels from every record that may belong to a split.

    A record is inside `labels` if that is a COCO file, or in a RECORD_FILE that lies beside or
    above the labels or the images.
    """
    keys = [labels] if is_coco and RECORD_KEY.encode() in read_start(labels) else []
    for folder in dict.fromkeys([*_and_above(labels), *_and_above(image_folder)]):
        key = f"{folder}/{RECORD_FILE}"
        with suppress(InputError):  # a folder above the data may be closed to this user
            if storage_for(key).stat(key):
                keys.append(key)
    return [image for key in keys for image in _read_record(key)]


def _and_above(key: str) -> Iterator[str]:
    for _ in range(_FOLDERS_ABOVE + 1):
        if key.endswith(":") or not key.strip("/"):
            return
        yield key
        key = posixpath.dirname(key)


def _read_record(key: str) -> list[DrawnImage]:
    expected = "a record of model labels"
    document: Any = parse_json(read_utf8(key), _Document, key, expected)
    stored = getattr(document.info, RECORD_KEY)
    MODEL_LABELS.check(stored.get("format"), key)
    try:
        return msgspec.convert(stored, _Record).images
    except msgspec.ValidationError as error:
        raise InputError(f"{key} is not {expected}: {error}. Restore the file.") from None


def with_model_labels(dataset: Dataset, drawn: Sequence[DrawnImage], usable: np.ndarray) -> Dataset:
    """Return `dataset` with its `model_labels`, and the unsure regions of its uncorrected images.

    Only the images at the indices `usable` are read.
    """
    by_digest, by_name = defaultdict(list), defaultdict(list)
    for image in drawn:
        by_digest[image.digest].append(image)
        if image.objects and not dataset.records.classifies:  # otherwise a name proves too little
            by_name[_stem(image.name)].append(image)
    records = dataset.records
    names = {category.name for category in records.categories}
    recorded_names = {each.name for image in drawn for each in image.objects}

    def names_now(written: str) -> set[str]:
        # Renaming a whole class corrects no image.
        return {written} if written in names else names - recorded_names

    def is_kept(written: DrawnObject, objects: list[DrawnObject]) -> bool:
        classes = names_now(written.name)
        return any(each.name in classes and each.has_shape_of(written) for each in objects)

    found = np.zeros(len(dataset), np.uint8)
    unsure: dict[int, list[UnsureBox]] = {}
    for index, digest in zip(usable.tolist(), short_digests(dataset.take(usable)), strict=True):
        candidates = by_digest[digest.hex()] or by_name[_stem(records.images.names.text(index))]
        objects = drawn_objects(records, index) if candidates else []
        for image in candidates:
            kept = (is_kept(each, objects) for each in image.objects)
            if image.only_masks:
                if any(kept):
                    found[index] = max(found[index], MODEL_MASKS)
            elif len(objects) == len(image.objects) and all(kept):
                found[index] = MODEL_OBJECTS
                unsure[index] = image.unsure
    labels = {
        name: [at for at, each in enumerate(records.categories) if each.name in names_now(name)]
        for name in {each.name for boxes in unsure.values() for each in boxes}
    }
    rows = [
        (index, label, each.box)
        for index, boxes in unsure.items()
        for each in boxes
        for label in labels[each.name]
    ]
    if rows:
        records = replace(records, unsure=UnsureRegions(*map(np.array, zip(*rows, strict=True))))
    return replace(dataset, records=records, model_labels=found)


def drawn_objects(records: Records, index: int) -> list[DrawnObject]:
    """Describe the labelled objects of one image. A classifier's object has no box."""
    table, rows = records.objects, records.rows_of(index)
    objects = []
    for row in range(rows.start, rows.stop):
        mask = msgspec.json.decode(table.masks[row] or b"[]")
        name = records.categories[table.labels[row]].name
        box = () if records.classifies else table.boxes[row]
        polygons = mask if isinstance(mask, list) else []
        objects.append(DrawnObject.of(name, box, polygons, np.frombuffer(table.keypoints[row])))
    return objects


def _stem(name: str) -> str:
    return bare_stem(name.replace("\\", "/"))

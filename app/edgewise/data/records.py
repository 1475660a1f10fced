"""A split's labels as columns. They hold what the file said: nothing is clipped or dropped."""

import hashlib
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from edgewise.data.packed import PackedBytes
from edgewise.structures import Category, Id


@dataclass(frozen=True)
class Columns:
    """A table whose fields are read-only columns of one length."""

    def __post_init__(self) -> None:
        for column in self.columns().values():
            if isinstance(column, np.ndarray):
                column.flags.writeable = False

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def columns(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(
            **{
                name: column.take(rows) if isinstance(column, PackedBytes) else column[rows]
                for name, column in self.columns().items()
            }
        )


@dataclass(frozen=True)
class Images(Columns):
    ids: np.ndarray  # the user's own: int64, or text where any of them is not a number
    sizes: np.ndarray  # int32 (n, 2): width and height, 0 where the file gave none
    names: PackedBytes

    def describe(self, index: int) -> str:
        return f"{self.names.text(index)} (image {self.ids[index]})".lstrip()


@dataclass(frozen=True)
class Objects(Columns):
    """Sorted by image, and in the file's order within one."""

    images: np.ndarray  # int64: rows of Images
    labels: np.ndarray  # int64: positions in the categories
    boxes: np.ndarray  # float64 (n, 4): x, y, width, height; float32 would move AP by 1e-4
    areas: np.ndarray  # float64
    crowd: np.ndarray  # bool
    difficult: np.ndarray  # bool: ignored by Pascal VOC's protocol alone
    masks: PackedBytes  # COCO's JSON for nested polygons or compressed RLE; empty for none
    keypoints: PackedBytes  # float64 x, y, visibility for each; empty for none


@dataclass(frozen=True)
class Records:
    images: Images
    objects: Objects
    categories: tuple[Category, ...]
    placeholders: tuple[int, ...] = ()  # labels of unused categories that are no real class
    classifies: bool = (
        False  # each image has one object, its class, with the whole image as its box
    )

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.searchsorted(self.objects.images, np.arange(len(self) + 1))

    @cached_property
    def has_masks(self) -> bool:
        return bool(self.objects.masks.lengths.any())

    @cached_property
    def keypoint_count(self) -> int:
        """The most keypoints that any object has."""
        return int(self.objects.keypoints.lengths.max(initial=0)) // 24

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of label that there are, as metrics name them."""
        held = {"bbox": True, "segm": self.has_masks, "keypoints": self.keypoint_count}
        return ("class",) if self.classifies else tuple(filter(held.get, held))

    def summary(self) -> str:
        classes = np.count_nonzero(self.class_counts())
        objects = "" if self.classifies else f"{len(self.objects):,} objects, "
        return f"{len(self):,} images, {objects}{classes} classes"

    def rows_of(self, index: int) -> slice:
        """The rows of `objects` that belong to one image."""
        return slice(int(self._starts[index]), int(self._starts[index + 1]))

    def image_id(self, index: int) -> Id:
        found: Id = self.images.ids[index].item()
        return found

    def size(self, index: int) -> tuple[int, int]:
        width, height = self.images.sizes[index].tolist()
        return width, height

    def padded_keypoints(self, rows: np.ndarray) -> np.ndarray:
        """(objects, keypoint_count, 3), with zeros past the end of an object's own."""
        points = np.zeros((len(rows), 3 * self.keypoint_count))
        for padded, packed in zip(points, self.objects.keypoints.items(rows), strict=True):
            padded[: len(packed) // 8] = np.frombuffer(packed)
        return points.reshape(len(rows), self.keypoint_count, 3)

    def class_counts(self) -> np.ndarray:
        return np.bincount(self.objects.labels, minlength=len(self.categories))

    def take(self, indices: np.ndarray) -> "Records":
        """Some of the images with their objects. `indices` must ascend."""
        position = np.full(len(self), -1)
        position[indices] = np.arange(len(indices))
        objects = self.objects.take(np.flatnonzero(position[self.objects.images] >= 0))
        objects = replace(objects, images=position[objects.images])
        return replace(self, images=self.images.take(indices), objects=objects)

    def without_placeholders(self) -> "Records":
        """With only the categories that a model should learn."""
        kept = np.setdiff1d(np.arange(len(self.categories)), self.placeholders)
        objects = replace(self.objects, labels=np.searchsorted(kept, self.objects.labels))
        categories = tuple(self.categories[label] for label in kept)
        return replace(self, objects=objects, categories=categories, placeholders=())

    def without_classes(self) -> "Records":
        """With every object in one class."""
        objects = replace(self.objects, labels=np.zeros_like(self.objects.labels))
        return Records(self.images, objects, (Category(1, "object"),))

    def fingerprint(self) -> str:
        """Changes with any image's id, name or size, and with any label or class in use."""
        used, labels = np.unique(self.objects.labels, return_inverse=True)
        digest = hashlib.sha256(ascii([self.categories[at] for at in used.tolist()]).encode())
        columns = {**self.images.columns(), **self.objects.columns(), "labels": labels}
        for column in columns.values():
            if isinstance(column, PackedBytes):
                buffer = column.buffer.data  # which may also hold other splits' items
                for start, end in column.spans[column.lengths > 0].tolist():
                    digest.update(buffer[start:end])
                column = column.lengths
            digest.update(np.ascontiguousarray(column).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()[:16]

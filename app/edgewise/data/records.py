"""A split's labels, held as columns of numpy arrays.

The records hold what the label file said. No box is clipped or dropped here.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import msgspec
import numpy as np

from edgewise.migrations import SHARD_RECORDS
from edgewise.structures import Category, Id

KEYPOINT_BYTES = 3 * 8  # in `Objects.keypoints`: x, y and visibility, each a float64
_JOINED_AT_ONCE = 128


@dataclass(frozen=True)
class PackedBytes:
    """An immutable list of byte strings, stored in two arrays.

    Reading it changes no reference counts, so forked workers keep sharing its memory pages.
    """

    buffer: np.ndarray  # uint8
    spans: np.ndarray  # int64 (n, 2): each item's start and end in the buffer

    @classmethod
    def of(cls, items: Iterable[bytes | memoryview]) -> "PackedBytes":
        """Pack bytes, or any other objects that have a length and the buffer protocol."""
        parts = list(items)
        lengths = np.fromiter(map(len, parts), np.int64, len(parts))
        ends = np.cumsum(lengths)
        # numpy asks for huge pages, which fill several times faster than one large join.
        buffer = np.empty(int(lengths.sum()), np.uint8)
        filled = 0
        for first in range(0, len(parts), _JOINED_AT_ONCE):
            joined = np.frombuffer(b"".join(parts[first : first + _JOINED_AT_ONCE]), np.uint8)
            buffer[filled : filled + len(joined)] = joined
            filled += len(joined)
        return cls(buffer, np.stack([ends - lengths, ends], 1))

    @classmethod
    def of_text(cls, items: Iterable[str]) -> "PackedBytes":
        """Pack strings, including file names that are not valid Unicode."""
        return cls.of([item.encode("utf-8", "surrogatepass") for item in items])

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, index: int) -> bytes:
        start, end = self.spans[index]
        return self.buffer[start:end].tobytes()

    def items(self, indices: np.ndarray | slice = slice(None)) -> tuple[bytes, ...]:
        """Return copies of the items at `indices`, or of all the items."""
        buffer = self.buffer.data
        return tuple([bytes(buffer[start:end]) for start, end in self.spans[indices].tolist()])

    def text(self, index: int) -> str:
        """Return one item as a string."""
        return self[index].decode(errors="surrogatepass")

    def texts(self) -> Iterator[str]:
        """Yield every item as a string."""
        buffer = self.buffer.tobytes()
        spans = zip(*self.spans.T.tolist(), strict=True)  # faster than a list for each item
        return (buffer[start:end].decode("utf-8", "surrogatepass") for start, end in spans)

    @property
    def lengths(self) -> np.ndarray:
        """Each item's length in bytes, as int64 (n,)."""
        return self.spans[:, 1] - self.spans[:, 0]

    def take(self, indices: np.ndarray) -> "PackedBytes":
        """Return the items at `indices`, without copying the buffer."""
        return PackedBytes(self.buffer, self.spans[indices])


@dataclass(frozen=True)
class Columns:
    """A table whose fields are read-only columns of equal length."""

    def __post_init__(self) -> None:
        for column in self.columns().values():
            if isinstance(column, np.ndarray):
                column.flags.writeable = False

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def columns(self) -> dict[str, Any]:
        """Return each column by its name, in the order of the fields."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def take(self, rows: np.ndarray) -> Self:
        """Return a table that holds only the given rows."""
        taken = [
            column.take(rows) if isinstance(column, PackedBytes) else column[rows]
            for column in self.columns().values()
        ]
        return type(self)(*taken)

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Return one table that holds the rows of all the tables, in order."""
        columns: list[Any] = []
        for field in fields(cls):
            pieces = [getattr(table, field.name) for table in tables]
            if field.type is PackedBytes:
                columns.append(PackedBytes.of(item for each in pieces for item in each.items()))
            else:
                columns.append(np.concatenate(pieces))
        return cls(*columns)

    @classmethod
    def from_arrays(cls, prefix: str, arrays: Mapping[str, np.ndarray]) -> Self:
        """Rebuild a table from the arrays that `Records.to_arrays` named with `prefix`."""
        columns: list[Any] = []
        for field in fields(cls):
            key = f"{prefix}.{field.name}"
            array = arrays[key]
            if field.type is PackedBytes:
                columns.append(PackedBytes(array, arrays[f"{key}.spans"]))
            elif array.dtype == np.uint32:  # the code points of text
                columns.append(array.view(f"U{array.shape[1]}")[:, 0])
            else:
                columns.append(array)
        if len(set(map(len, columns))) != 1:
            raise ValueError(f"its columns of {prefix} differ in length")
        return cls(*columns)


@dataclass(frozen=True)
class Images(Columns):
    """A table with a row for each image."""

    ids: np.ndarray  # the user's own ids: int64, or text if any id is not a number
    sizes: np.ndarray  # int32 (n, 2): width and height, or 0 if the label file gave none
    names: PackedBytes  # file names, as the label file spells them

    def describe(self, index: int) -> str:
        """Return an image's name and id, for use in messages."""
        return f"{self.names.text(index)} (image {self.ids[index]})".lstrip()


@dataclass(frozen=True)
class Objects(Columns):
    """A table with a row for each labelled object, sorted by image and then in the file's order."""

    images: np.ndarray  # int64: the row of each object's image in `Images`
    labels: np.ndarray  # int64: positions in `Records.categories`
    boxes: np.ndarray  # float64 (n, 4): xywh in pixels; float32 would change AP by 1e-4
    areas: np.ndarray  # float64: square pixels
    crowd: np.ndarray  # bool: COCO's iscrowd
    difficult: np.ndarray  # bool: only Pascal VOC's protocol ignores difficult objects
    masks: PackedBytes  # COCO's JSON for polygons or compressed RLE; empty if there is no mask
    keypoints: PackedBytes  # float64 x, y and visibility of each keypoint; may be empty

    @property
    def keypoint_counts(self) -> np.ndarray:
        """How many keypoints each object lists, visible or not, as int64 (n,)."""
        return self.keypoints.lengths // KEYPOINT_BYTES


@dataclass(frozen=True)
class UnsureRegions(Columns):
    """A table of the boxes where the model that wrote an image's labels may have missed an object.

    Training does not learn that a region's class is absent there. The rows are sorted by image.
    """

    images: np.ndarray  # int64: the row of each region's image in `Images`
    labels: np.ndarray  # int64: positions in `Records.categories`
    boxes: np.ndarray  # float64 (n, 4): xywh in pixels

    def of_image(self, index: int) -> "UnsureRegions":
        """Return the regions of one image."""
        return self.take(np.arange(*np.searchsorted(self.images, [index, index + 1])))

    def renumbered(
        self, images: np.ndarray | None = None, labels: np.ndarray | None = None
    ) -> "UnsureRegions":
        """Give each image or each class its new index. An index of -1 drops its regions."""
        images = self.images if images is None else images[self.images]
        labels = self.labels if labels is None else labels[self.labels]
        kept = np.flatnonzero((images >= 0) & (labels >= 0))
        return UnsureRegions(images, labels, self.boxes).take(kept)


@dataclass(frozen=True)
class ClassLists:
    """Which classes were looked for in each image, when joined sets do not all list the same.

    A class that an image's own set does not list is neither learnt nor scored on that image.
    """

    listed: np.ndarray  # bool (sets, classes): whether each set lists each class
    sets: np.ndarray  # int64 (images,): each image's row in `listed`

    @classmethod
    def join(cls, parts: Sequence["ClassLists"]) -> "ClassLists | None":
        """Join the lists of several splits with equal classes. Return None if all are complete."""
        listed = np.concatenate([part.listed for part in parts])
        starts = np.cumsum([0, *(len(part.listed) for part in parts[:-1])])
        sets = np.concatenate(
            [part.sets + start for part, start in zip(parts, starts, strict=True)]
        )
        return None if listed.all() else cls(listed, sets)

    def relabelled(self, labels: np.ndarray, class_count: int) -> "ClassLists":
        """Return the lists after each class gets its new label in `labels`, or -1 to drop it.

        A set lists a merged class if it listed any of the classes that were merged.
        """
        listed = np.zeros((len(self.listed), class_count), bool)
        for old in np.flatnonzero(labels >= 0).tolist():
            listed[:, labels[old]] |= self.listed[:, old]
        return ClassLists(listed, self.sets)


@dataclass
class _Description:
    """The stored fields of `Records` that are not columns. They are stored as JSON."""

    format: int
    categories: tuple[Category, ...]
    placeholders: tuple[int, ...]
    classifies: bool


@dataclass(frozen=True)
class Records:
    """One split's images, objects and classes. An object's label is a position in `categories`."""

    images: Images
    objects: Objects
    categories: tuple[Category, ...]
    # The labels of unused categories that are not real classes, such as the parent of all classes.
    placeholders: tuple[int, ...] = ()
    # True for classification, where each image has one object whose box is the whole image.
    classifies: bool = False
    class_lists: ClassLists | None = None  # None if every image was labelled for every class
    unsure: UnsureRegions | None = None  # only for images whose labels are as a model wrote them

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        return f"Records({self.summary()})"

    @cached_property
    def _starts(self) -> np.ndarray:
        """Each image's first row in `objects`, followed by the number of objects."""
        return np.searchsorted(self.objects.images, np.arange(len(self) + 1))

    @cached_property
    def has_masks(self) -> bool:
        """Whether any object has a mask."""
        return bool(self.objects.masks.lengths.any())

    @cached_property
    def keypoint_count(self) -> int:
        """The largest number of keypoints that any object has."""
        return int(self.objects.keypoint_counts.max(initial=0))

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of label that are present: `class`, or some of `bbox`, `segm`, `keypoints`."""
        if self.classifies:
            return ("class",)
        present = {"bbox": True, "segm": self.has_masks, "keypoints": self.keypoint_count > 0}
        return tuple(kind for kind, is_present in present.items() if is_present)

    def summary(self) -> str:
        """Return one line with the numbers of images, objects and classes in use."""
        classes = np.count_nonzero(self.class_counts())
        objects = "" if self.classifies else f"{len(self.objects):,} objects, "
        return f"{len(self):,} images, {objects}{classes} classes"

    def rows_of(self, index: int) -> slice:
        """Return the rows of `objects` that belong to one image."""
        return slice(int(self._starts[index]), int(self._starts[index + 1]))

    def image_id(self, index: int) -> Id:
        """Return the id that an image has in the user's label file."""
        return self.images.ids[index].item()

    def size(self, index: int) -> tuple[int, int]:
        """Return an image's width and height in pixels."""
        return tuple(self.images.sizes[index].tolist())

    def padded_keypoints(self, rows: np.ndarray) -> np.ndarray:
        """Return the keypoints of some rows of `objects`, as float64 (rows, keypoint_count, 3).

        A keypoint is x and y in pixels, and its visibility. Missing keypoints are all zeros.
        """
        points = np.zeros((len(rows), 3 * self.keypoint_count))
        for padded, packed in zip(points, self.objects.keypoints.items(rows), strict=True):
            numbers = np.frombuffer(packed)
            padded[: len(numbers)] = numbers
        return points.reshape(len(rows), self.keypoint_count, 3)

    def class_counts(self) -> np.ndarray:
        """Return the number of objects of each class, as int64 (len(categories),)."""
        return np.bincount(self.objects.labels, minlength=len(self.categories))

    def is_listed(self, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return whether each image's own set lists the class at the same position: bool (n,)."""
        if self.class_lists is None:
            return np.ones(len(labels), bool)
        return self.class_lists.listed[self.class_lists.sets[images], labels]

    def take(self, indices: np.ndarray) -> "Records":
        """Return the records of only the images at `indices`, which must be in ascending order."""
        new_index = np.full(len(self), -1)
        new_index[indices] = np.arange(len(indices))
        objects = self.objects.take(np.flatnonzero(new_index[self.objects.images] >= 0))
        objects = replace(objects, images=new_index[objects.images])
        lists = self.class_lists and replace(self.class_lists, sets=self.class_lists.sets[indices])
        unsure = self.unsure and self.unsure.renumbered(new_index)
        images = self.images.take(indices)
        return replace(self, images=images, objects=objects, class_lists=lists, unsure=unsure)

    def relabelled(self, labels: np.ndarray, categories: Sequence[Category]) -> "Records":
        """Return a copy with other classes, none of which is a placeholder. Every image is kept.

        `labels` gives each old class its position in `categories`, or -1 to drop its objects.
        """
        objects = replace(self.objects, labels=labels[self.objects.labels])
        objects = objects.take(np.flatnonzero(objects.labels >= 0))
        lists = self.class_lists and self.class_lists.relabelled(labels, len(categories))
        unsure = self.unsure and self.unsure.renumbered(labels=labels)
        return Records(self.images, objects, tuple(categories), (), self.classifies, lists, unsure)

    def without_placeholders(self) -> "Records":
        """Return the records without the unused placeholders, such as a parent of all classes."""
        if not self.placeholders:
            return self
        is_kept = ~np.isin(np.arange(len(self.categories)), self.placeholders)
        labels = np.where(is_kept, is_kept.cumsum() - 1, -1)
        return self.relabelled(labels, list(compress(self.categories, is_kept)))

    def without_classes(self) -> "Records":
        """Return a copy in which every object belongs to one class, named `object`."""
        objects = replace(self.objects, labels=np.zeros_like(self.objects.labels))
        return Records(self.images, objects, (Category(1, "object"),))

    def fingerprint(self) -> str:
        """Return a short hash of the images' ids, names and sizes, the labels and the used classes.

        Baselines, bundles and snapshots store this hash, so its value must never change.
        """
        used, labels = np.unique(self.objects.labels, return_inverse=True)
        used_categories = [self.categories[label] for label in used.tolist()]
        digest = hashlib.sha256(f"[{', '.join(map(_class_text, used_categories))}]".encode())
        columns = self.images.columns() | self.objects.columns()
        columns["labels"] = labels  # numbered among the classes in use
        for column in columns.values():
            if isinstance(column, PackedBytes):
                buffer = column.buffer.data  # which may also hold other splits' items
                for start, end in column.spans[column.lengths > 0].tolist():
                    digest.update(buffer[start:end])
                column = column.lengths
            digest.update(np.ascontiguousarray(column).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()[:16]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Flatten the records into contiguous numeric arrays, with names such as `objects.boxes`.

        Shards store these arrays, so their names and types are a stored format.
        """
        described = _Description(
            SHARD_RECORDS.version, self.categories, self.placeholders, self.classifies
        )
        arrays = {"description": np.frombuffer(msgspec.json.encode(described), np.uint8)}
        for prefix, table in (("images", self.images), ("objects", self.objects)):
            for name, column in table.columns().items():
                key = f"{prefix}.{name}"
                if isinstance(column, PackedBytes):
                    arrays[key], arrays[f"{key}.spans"] = column.buffer, column.spans
                elif column.dtype.kind == "U":  # safetensors has no text, so store the code points
                    arrays[key] = column.view(np.uint32).reshape(len(column), -1)
                else:
                    arrays[key] = column
        if self.class_lists:
            arrays["class_lists.listed"] = self.class_lists.listed
            arrays["class_lists.sets"] = self.class_lists.sets
        if self.unsure:
            arrays |= {f"unsure.{name}": column for name, column in self.unsure.columns().items()}
        return {name: np.ascontiguousarray(array) for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Records":
        """Rebuild records from the result of `to_arrays`. Damaged arrays raise ValueError."""
        try:
            found = msgspec.json.decode(arrays["description"].tobytes(), type=_Description)
            if not 1 <= found.format <= SHARD_RECORDS.version:
                raise ValueError(f"its version is {found.format}, not {SHARD_RECORDS.version}")
            images = Images.from_arrays("images", arrays)
            objects = Objects.from_arrays("objects", arrays)
            lists = _stored_class_lists(arrays, len(images), len(found.categories))
            has_unsure = "unsure.images" in arrays
            unsure = UnsureRegions.from_arrays("unsure", arrays) if has_unsure else None
        except (KeyError, TypeError, IndexError, msgspec.DecodeError) as error:
            raise ValueError(f"a part of it is missing or damaged: {error}") from None
        for table in (objects, unsure or objects):
            for rows, listed in ((table.images, images), (table.labels, found.categories)):
                if ((rows < 0) | (rows >= len(listed))).any():
                    raise ValueError("an object refers to an image or a class that the file lacks")
        described = found.categories, found.placeholders, found.classifies
        return cls(images, objects, *described, lists, unsure)


def _stored_class_lists(
    arrays: Mapping[str, np.ndarray], image_count: int, class_count: int
) -> ClassLists | None:
    """Return the class lists among the arrays of `Records.to_arrays`, if there are any."""
    if "class_lists.listed" not in arrays:
        return None
    listed, sets = arrays["class_lists.listed"].astype(bool), arrays["class_lists.sets"]
    fits = listed.shape[1:] == (class_count,) and sets.shape == (image_count,)
    if not fits or sets.dtype != np.int64 or ((sets < 0) | (sets >= len(listed))).any():
        raise ValueError("its lists of classes do not match its images and classes")
    return ClassLists(listed, sets)


def _class_text(category: Category) -> str:
    """Return the text that represents a class in the hash of `Records.fingerprint`.

    This text must never change, even if the Python classes or their fields are renamed.
    """
    skeleton = "None"
    if points := category.skeleton:
        skeleton = (
            f"Skeleton(names={points.names!a}, edges={points.edges!a}, "
            f"mirror={points.mirror!a}, sigmas={points.sigmas!a})"
        )
    return f"Category(id={category.id!a}, name={category.name!a}, skeleton={skeleton})"

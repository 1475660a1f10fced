"""Checking and repairing the rows that a reader returns, and packing them into `Records`.

This module builds the images and the categories, and `objects` builds the annotations.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from edgewise.config.schema.components import CocoDataset
from edgewise.data.classes import mirror_by_name
from edgewise.data.formats import AnnotationRow, CategoryRow, Document, ImageRow, TableDocument
from edgewise.data.formats.normalise.objects import ObjectBuilder
from edgewise.data.formats.values import as_id, as_numbers, class_name, find_rows, loose_id
from edgewise.data.notes import Notes, announce
from edgewise.data.records import Images, PackedBytes, Records
from edgewise.errors import InputError, brief
from edgewise.structures import Category, Id, Skeleton

_Row = TypeVar("_Row", ImageRow, CategoryRow)

_MAX_SIDE = 2**20  # pixels
_MAX_ID_LENGTH = 1024  # characters; every id in a text column takes the room of the longest
_MAX_SIGMA = 10


def build_records(
    document: Document,
    notes: Notes,
    settings: CocoDataset,
    measure: Callable[[Images], Images] | None = None,
    classifies: bool = False,
) -> Records:
    """Check and repair a label file's images, classes and annotations, and return `Records`.

    Args:
        document: The rows, as a format's reader gives them.
        notes: Where repairs and faults go. An annotation with a fault is left out.
        settings: How to read boxes and crowd flags.
        measure: Fills in the sizes of images. It is only called if a size is missing.
        classifies: Whether each annotation is the class of its whole image.
    """
    if not document.images:
        announce(notes)
        raise InputError(f"{notes.source} lists no images. Export it again with its images.")
    images = build_images(document.images, notes)
    if measure and not images.sizes.all():
        images = measure(images)
    rows = document.annotations or []
    if classifies:
        image_rows = find_rows([row.image_id for row in rows], images.ids.tolist())
        sizes = images.sizes[image_rows].clip(min=1).tolist()
        for row, (width, height) in zip(rows, sizes, strict=True):
            row.bbox = [0, 0, width, height]
            row.area = width * height
    category_rows = document.categories or _implied_categories(rows)
    categories = _build_categories(category_rows, notes)
    table = document.box_formats if isinstance(document, TableDocument) else None
    objects = ObjectBuilder(rows, images, notes, table).build(categories, settings)

    counts = np.bincount(objects.labels, minlength=len(categories))
    placeholders = _placeholder_labels(category_rows, categories, counts)
    unused = (categories[label] for label in placeholders)
    names = (f"{category.name} (category {category.id})" for category in unused)
    notes.add("repair", "unused parent or duplicate classes", "They are not learnt.", names)
    return Records(images, objects, categories, placeholders, classifies)


def _implied_categories(rows: list[AnnotationRow]) -> list[CategoryRow]:
    """Derive the classes from the annotations, for a file that lists none, as VIA's export may."""
    ids = {loose_id(row.category_id) for row in rows} - {None}
    if rows and not ids:
        return [CategoryRow(1, "object")]
    numbers_first = sorted(ids, key=lambda id_: (isinstance(id_, str), id_))
    return [CategoryRow(id_) for id_ in numbers_first]


def build_images(rows: list[ImageRow], notes: Notes) -> Images:
    """Pack the distinct images into columns. A size that is missing or absurd becomes (0, 0)."""
    by_id = _rows_by_id(rows, "image", "file_name", notes)
    distinct = list(by_id.values())
    widths = as_numbers([row.width for row in distinct])
    heights = as_numbers([row.height for row in distinct])
    sizes = np.stack([widths, heights], 1)
    known = ((sizes >= 1) & (sizes <= _MAX_SIDE)).all(1, keepdims=True)
    sizes = np.where(known, sizes, 0).round().astype(np.int32)
    are_integers = all(isinstance(id_, int) and abs(id_) < 2**63 for id_ in by_id)
    if not are_integers and len(longest := max(map(str, by_id), key=len)) > _MAX_ID_LENGTH:
        raise InputError(
            f"{notes.source}: image id {brief(longest)} is over {_MAX_ID_LENGTH:,} characters. "
            "Shorten it."
        )
    ids = np.array(list(by_id), np.int64) if are_integers else np.array(list(map(str, by_id)))
    return Images(ids, sizes, PackedBytes.of_text(row.name for row in distinct))


def _build_categories(rows: list[CategoryRow], notes: Notes) -> tuple[Category, ...]:
    """Return the distinct classes in the file's order. A nameless class is named after its id."""
    by_id = _rows_by_id(rows, "category", "name", notes)
    unnamed = [f"category {id_}" for id_, row in by_id.items() if row.name in (None, "")]
    notes.add("repair", "classes with no name", "They are named after their ids.", unnamed)
    categories = []
    for id_, row in by_id.items():
        name = class_name(id_ if row.name in (None, "") else row.name)
        categories.append(Category(id_, name, _build_skeleton(row, notes)))
    _note_lookalikes(categories, notes)
    return tuple(categories)


def _note_lookalikes(categories: list[Category], notes: Notes) -> None:
    """Warn of similar class names. They are not merged, as `A` and `a` may be two classes."""
    spellings = defaultdict(set)
    for category in categories:
        folded = unicodedata.normalize("NFKC", category.name).casefold()
        spellings[re.sub(r"[\s_-]+", " ", folded.rstrip("."))].add(category.name)
    alike = [" and ".join(map(brief, sorted(each))) for each in spellings.values() if len(each) > 1]
    outcome = "They are read as different classes. To merge them, set dataset.rename={OLD:NEW}."
    notes.add("warning", "class names that differ only in case or punctuation", outcome, alike)


def _placeholder_labels(
    rows: list[CategoryRow], categories: tuple[Category, ...], counts: np.ndarray
) -> tuple[int, ...]:
    """Return the labels of the classes with no objects that are parents, background or repeats."""
    parents = {str(row.supercategory) for row in rows if row.supercategory != row.name}
    parents |= {"_background_", "__background__"}  # labelme's and torchvision's class 0
    taken = {category.name for category, count in zip(categories, counts, strict=True) if count}
    placeholders = []
    for label, category in enumerate(categories):
        if counts[label]:
            continue
        if category.name in parents or category.name in taken:
            placeholders.append(label)
        taken.add(category.name)
    return tuple(placeholders)


def _rows_by_id(rows: list[_Row], table: str, name_field: str, notes: Notes) -> dict[Id, _Row]:
    """Return the distinct rows by id. A row may be repeated, but an id may not have two names."""
    by_id: dict[Id, _Row] = {}
    by_id_text: dict[str, _Row] = {}  # 7 and "7" are one id
    repeated = []
    for number, row in enumerate(rows, 1):
        id_ = as_id(row.id)
        name = getattr(row, name_field)
        if id_ is None:
            raise InputError(
                f"{notes.source}: {table} number {number} ({brief(name)}) has the id "
                f"{brief(row.id)}. Give it a whole number or a string as its id."
            )
        first = by_id_text.setdefault(str(id_), row)
        if first is row:
            by_id[id_] = row
        elif getattr(first, name_field) == name:
            repeated.append(f"{name} ({table} {id_})")
        else:
            raise InputError(
                f"{notes.source}: {table} id {brief(id_)} is used for both "
                f"{brief(getattr(first, name_field))} and {brief(name)}. Give each its own id."
            )
    notes.add("repair", f"repeated {table} rows", "Each row is read once.", repeated)
    return by_id


def _build_skeleton(row: CategoryRow, notes: Notes) -> Skeleton | None:
    """Read a category's keypoint names, edges, flip pairs and OKS sigmas, if it has keypoints."""
    if not row.keypoints:
        return None
    field = "keypoints"  # the field being read, for the message
    try:
        if not isinstance(row.keypoints, list):
            raise TypeError
        names = tuple(map(str, row.keypoints))
        field = "sigmas" if row.sigmas else "keypoint_sigmas"
        sigmas = tuple(map(float, getattr(row, field) or ()))
        if not sigmas:
            sigmas = Skeleton.numbered(len(names)).sigmas
        elif len(sigmas) != len(names) or not all(0 < sigma < _MAX_SIGMA for sigma in sigmas):
            raise ValueError
        field = "flip_idx" if row.flip_idx else "flip_pairs"
        mirror = _mirror(row, names)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"{notes.source}: the {field} of class {brief(row.name)}, "
            f"{brief(getattr(row, field))}, do not fit its list of keypoints. Correct them."
        ) from None
    try:
        edges = _pairs(row.skeleton or [], names, first=1)
    except (TypeError, ValueError, OverflowError):
        edges = ()
        subject = "classes whose skeleton does not fit their keypoints"
        notes.add("warning", subject, "Their points are drawn without lines.", [str(row.name)])
    return Skeleton(names, edges, mirror, sigmas)


def _pairs(given: Any, names: tuple[str, ...], first: int) -> tuple[tuple[int, int], ...]:
    """Convert pairs of keypoints, given by name or by number, to positions that count from 0.

    The given numbers count from `first`, unless their lowest or highest value rules that out.
    """
    numbers = [int(point) for pair in given for point in pair if point not in names]
    if 0 in numbers:
        first = 0
    elif len(names) in numbers:
        first = 1

    def position(point: Any) -> int:
        index = names.index(point) if point in names else int(point) - first
        if not 0 <= index < len(names):
            raise ValueError
        return index

    return tuple((position(start), position(end)) for start, end in given)


def _mirror(row: CategoryRow, names: tuple[str, ...]) -> tuple[int, ...]:
    """Return the index of the keypoint that each keypoint becomes in a horizontal flip."""
    if row.flip_idx:
        mirror = [int(index) for index in row.flip_idx]
    elif row.flip_pairs is not None:
        mirror = list(range(len(names)))
        for left, right in _pairs(row.flip_pairs, names, first=0):
            mirror[left] = right
            mirror[right] = left
    else:
        mirror = mirror_by_name(names)
    if sorted(mirror) != list(range(len(names))):
        raise ValueError
    return tuple(mirror)

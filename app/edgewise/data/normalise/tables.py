"""The image and category tables."""

import unicodedata
from collections import Counter
from typing import Any

import numpy as np

from edgewise.data.formats.rows import CategoryRow, ImageRow
from edgewise.data.normalise.skeletons import build_skeleton
from edgewise.data.normalise.values import as_id, as_numbers
from edgewise.data.notes import Notes
from edgewise.data.packed import PackedBytes
from edgewise.data.records import Images
from edgewise.errors import InputError, brief
from edgewise.structures import Category, Id

_LARGEST_SIDE = 1 << 20


def build_images(rows: list[ImageRow], notes: Notes) -> Images:
    by_id = _distinct(rows, "image", "file_name", notes)
    kept = list(by_id.values())
    names = [str(row.file_name or row.coco_url or "") for row in kept]
    sizes = np.stack(
        [as_numbers([row.width for row in kept]), as_numbers([row.height for row in kept])], 1
    )
    known = ((sizes >= 1) & (sizes <= _LARGEST_SIDE)).all(1, keepdims=True)
    sizes = np.where(known, sizes, 0).round().astype(np.int32)
    return Images(_id_column(list(by_id), notes), sizes, PackedBytes.of_text(names))


def _id_column(ids: list[Id], notes: Notes) -> np.ndarray:
    if all(isinstance(each, int) and abs(each) < 1 << 63 for each in ids):
        return np.array(ids, np.int64)
    texts = [str(each) for each in ids]
    # The column is as wide as its longest id.
    if len(longest := max(texts, key=len)) > 1024:
        raise InputError(
            f"{notes.source}: image id {brief(longest)} is over 1,024 characters. Shorten it."
        )
    return np.array(texts)


def build_categories(rows: list[CategoryRow], notes: Notes) -> tuple[Category, ...]:
    by_id = _distinct(rows, "category", "name", notes)
    unnamed = [f"category {id_}" for id_, row in by_id.items() if row.name in (None, "")]
    notes.add("repair", "classes with no name", "Named after their ids.", unnamed)
    return tuple(
        Category(
            id_,
            unicodedata.normalize("NFC", str(id_ if row.name in (None, "") else row.name).strip()),
            build_skeleton(row, notes),
        )
        for id_, row in by_id.items()
    )


def placeholder_labels(
    rows: list[CategoryRow], categories: tuple[Category, ...], counts: np.ndarray
) -> tuple[int, ...]:
    """Unused categories that are no class: parents, background, and twins of another's name."""
    parents = {str(row.supercategory) for row in rows if row.supercategory != row.name}
    parents |= {"_background_", "__background__"}  # labelme's and torchvision's class 0
    seen = Counter(each.name for each, count in zip(categories, counts, strict=True) if count)
    placeholders = []
    for label, category in enumerate(categories):
        if not counts[label]:
            if category.name in parents or seen[category.name]:
                placeholders.append(label)
            seen[category.name] += 1
    return tuple(placeholders)


def _distinct(rows: list[Any], table: str, identity: str, notes: Notes) -> dict[Id, Any]:
    """Rows by id. A row may be repeated, but one id may not stand for two things."""
    by_text: dict[str, Any] = {}
    by_id: dict[Id, Any] = {}
    repeated = []
    for position, row in enumerate(rows):
        id_, name = as_id(row.id), getattr(row, identity)
        if id_ is None:
            raise InputError(
                f"{notes.source}: {table} number {position + 1} ({brief(name)}) has the id "
                f"{brief(row.id)}. Give it a whole number or a text."
            )
        first = by_text.setdefault(str(id_), row)
        if first is row:
            by_id[id_] = row
        elif getattr(first, identity) == name:
            repeated.append(f"{name} ({table} {id_})")
        else:
            raise InputError(
                f"{notes.source}: {table} id {brief(id_)} stands for both "
                f"{brief(getattr(first, identity))} and {brief(name)}. Give each its own id."
            )
    notes.add("repair", f"repeated {table} rows", "Each is read once.", repeated)
    return by_id

"""From a file's loose rows to Records. Every dialect is dealt with here, once."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from edgewise.data.formats.rows import AnnotationRow, CategoryRow, Document
from edgewise.data.normalise.objects import Dialect, ObjectBuilder
from edgewise.data.normalise.tables import build_categories, build_images, placeholder_labels
from edgewise.data.normalise.values import find_rows, loose_id
from edgewise.data.notes import Notes, announce
from edgewise.data.records import Images, Records
from edgewise.errors import InputError

__all__ = ["Dialect", "build_records"]


def build_records(
    document: Document,
    notes: Notes,
    dialect: Dialect,
    measure: Callable[[Images], Images] | None = None,
    classifies: bool = False,
) -> Records:
    """`measure` fills in the sizes of images, where any is missing."""
    if not document.images:
        announce(notes)
        raise InputError(f"{notes.source} lists no images. Export it again with its images.")
    images, rows = build_images(document.images, notes), document.annotations or []
    if measure and not images.sizes.all():
        images = measure(images)
    if classifies:
        _cover_images(rows, images)
    listed = document.categories or _implied_categories(rows)
    categories = build_categories(listed, notes)
    objects = ObjectBuilder(rows, images, notes).build(categories, dialect)
    counts = np.bincount(objects.labels, minlength=len(categories))
    placeholders = placeholder_labels(listed, categories, counts)
    names = (f"{categories[at].name} (category {categories[at].id})" for at in placeholders)
    notes.add("repair", "unused parents or twins of a class", "They are not learnt.", names)
    spellings = Counter(name.casefold() for name in {each.name for each in categories})
    alike = (each.name for each in categories if spellings[each.name.casefold()] > 1)
    notes.add("warning", "class names that differ only in case", "They stay apart.", alike)
    return Records(images, objects, categories, placeholders, classifies)


def _cover_images(rows: list[AnnotationRow], images: Images) -> None:
    found = find_rows([row.image_id for row in rows], images.ids.tolist())
    for row, (width, height) in zip(rows, images.sizes[found].clip(1).tolist(), strict=True):
        row.bbox, row.area = [0, 0, width, height], width * height


def _implied_categories(rows: list[AnnotationRow]) -> list[CategoryRow]:
    """VIA lists none unless the project has a class attribute."""
    ids = {loose_id(row.category_id) for row in rows} - {None}
    if rows and not ids:
        return [CategoryRow(1, "object")]
    return [CategoryRow(id_) for id_ in sorted(ids, key=lambda each: (type(each) is str, each))]

"""From a file's loose rows to Records. Every dialect is dealt with here, once."""

from collections.abc import Callable

import numpy as np

from edgewise.data.formats.coco import Document
from edgewise.data.normalise.objects import Dialect, ObjectBuilder
from edgewise.data.normalise.tables import build_categories, build_images, placeholder_labels
from edgewise.data.notes import Notes
from edgewise.data.records import Images, Records
from edgewise.errors import InputError

__all__ = ["Dialect", "build_records"]


def build_records(
    document: Document,
    notes: Notes,
    dialect: Dialect,
    measure: Callable[[Images], Images] | None = None,
) -> Records:
    """`measure` fills in the sizes of images, where any is missing."""
    if not document.images:
        raise InputError(f"{notes.source} lists no images. Export it again with its images.")
    images = build_images(document.images, notes)
    if measure and not images.sizes.all():
        images = measure(images)
    categories, skeletons = build_categories(document.categories, notes)
    objects = ObjectBuilder(document.annotations or [], images, notes).build(
        categories, skeletons, dialect
    )
    counts = np.bincount(objects.labels, minlength=len(categories))
    placeholders = placeholder_labels(document.categories, categories, counts)
    names = (
        f"{categories[label].name} (category {categories[label].id})" for label in placeholders
    )
    notes.add("repair", "unused parents or twins of a class", "They are not learnt.", names)
    return Records(images, objects, categories, skeletons, placeholders)

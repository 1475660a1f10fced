"""The images that `infer` is pointed at."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgewise.data.dataset import Dataset
from edgewise.errors import InputError, some
from edgewise.runner.headers import IMAGE_SUFFIXES
from edgewise.storage import normalise, storage_for
from edgewise.structures import EncodedImage, Id

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SourceImage:
    file_name: str
    read: Callable[[], EncodedImage]
    image_id: Id | None = None


def images_at(source: str) -> list[SourceImage]:
    """One image, or those anywhere below a folder, named relative to it."""
    key = normalise(source)
    storage = storage_for(key)

    def read(key: str) -> EncodedImage:
        return EncodedImage(key, storage.read(key))

    if storage.stat(key):
        return [SourceImage(key.rpartition("/")[2], partial(read, key))]
    names = [entry.key[len(key) + 1 :] for entry in storage.walk(key)]
    images = [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]
    if not images:
        raise InputError(
            f"task.source={source} is not an image or a folder with images. Check the path."
        )
    if others := sorted(set(names) - set(images)):
        log.info("Not images by their names, and so left out: %s.", some(others))
    return [SourceImage(name, partial(read, f"{key}/{name}")) for name in images]


def a_few_of(dataset: Dataset, count: int) -> list[SourceImage]:
    """Spread evenly over the images that have labels, if any have."""
    records = dataset.records
    pool = np.unique(records.objects.images) if len(records.objects) else np.arange(len(records))
    chosen = pool[np.unique(np.linspace(0, len(pool) - 1, count).round().astype(int))].tolist()
    return [
        SourceImage(
            records.images.names.text(index), partial(dataset.image, index), records.image_id(index)
        )
        for index in chosen
    ]

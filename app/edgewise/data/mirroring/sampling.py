"""Cutting a small, fixed sample of each class's objects out of a split's images."""

import math
from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np

from edgewise.data.dataset import Dataset
from edgewise.data.records import Records
from edgewise.pipelining import thread_pool
from edgewise.structures import ImageError
from edgewise.structures.images import decode_image

SIDE = 48  # pixels, of every crop
_CONTEXT = 2.5  # the crop with an object's surroundings is this many times as large as its box
_MIN_OBJECT_SIDE = 4  # pixels
_MAX_PER_CLASS = 128
_MAX_CROPS = 800
_PER_IMAGE = 4  # objects of one class that an image gives before any image gives more
_MAX_PIXELS = 200e6  # in all the images that are read, unless those are very few
_MIN_IMAGES = 48


class ObjectSample(NamedTuple):
    """Some objects of each class, in order of class. Crops are uint8 RGB (n, SIDE, SIDE, 3)."""

    labels: np.ndarray  # int64 (n,)
    images: np.ndarray  # int64 (n,): the index of each object's image
    boxes: np.ndarray  # float64 (n, 4): centre x and y, width and height, as shares of the image
    tight: np.ndarray  # the box, stretched to a square
    square: np.ndarray  # the square around the box, which keeps the object's angles
    context: np.ndarray  # the box with its surroundings


def sample_objects(dataset: Dataset) -> ObjectSample | None:
    """Crop some objects of each class, or return None if there are none to crop.

    The same labels always give the same sample, and its cost does not grow with the data set.
    """
    records = dataset.records
    rows = _choose_rows(records)
    images = records.objects.images[rows]
    by_image = [rows[images == image] for image in np.unique(images)]
    crops = {}
    with thread_pool(dataset.concurrent_reads, "reader") as pool:
        for found in pool.map(lambda own: _crop_objects(dataset, own), by_image):
            crops.update(found)
    if not crops:
        return None
    objects = records.objects
    rows = np.array(sorted(crops, key=lambda row: objects.labels[row]))
    boxes = objects.boxes[rows].copy()
    boxes[:, :2] += boxes[:, 2:] / 2
    boxes /= np.tile(records.images.sizes[objects.images[rows]], 2)
    tight, square, context = np.stack([crops[row] for row in rows.tolist()], axis=1)
    return ObjectSample(objects.labels[rows], objects.images[rows], boxes, tight, square, context)


def _choose_rows(records: Records) -> np.ndarray:
    """Choose rows of `records.objects`, taking the classes in turn until a limit is reached."""
    objects = records.objects
    rows = np.flatnonzero(~objects.crowd & (objects.boxes[:, 2:] >= _MIN_OBJECT_SIDE).all(1))
    # All classes go through the images in the same shuffled order, so that they share images.
    places = np.random.default_rng(0).permutation(len(records))[objects.images[rows]]
    cells = objects.labels[rows] * len(records) + places
    order = np.argsort(cells, kind="stable")
    rows, rounds = rows[order], _ranks(cells[order]) // _PER_IMAGE
    rows = rows[np.lexsort((rounds, objects.labels[rows]))]
    ranks = _ranks(objects.labels[rows])
    rows, ranks = rows[ranks < _MAX_PER_CLASS], ranks[ranks < _MAX_PER_CLASS]
    rows = rows[np.argsort(ranks, kind="stable")][:_MAX_CROPS]

    firsts = np.sort(np.unique(objects.images[rows], return_index=True)[1])
    pixels = records.images.sizes[objects.images[rows[firsts]]].prod(1, dtype=np.float64)
    affordable = max(_MIN_IMAGES, int((pixels.cumsum() <= _MAX_PIXELS).sum()))
    return rows[np.isin(objects.images[rows], objects.images[rows[firsts[:affordable]]])]


def _ranks(ascending: np.ndarray) -> np.ndarray:
    """Return each value's position among the values that equal it."""
    return np.arange(len(ascending)) - np.searchsorted(ascending, ascending)


def _crop_objects(dataset: Dataset, rows: np.ndarray) -> dict[int, np.ndarray]:
    """Return the three crops of each of one image's objects, by the object's row."""
    records = dataset.records
    index = int(records.objects.images[rows[0]])
    boxes = records.objects.boxes[rows]
    width, height = records.size(index)
    scale = min(1.0, SIDE / boxes[:, 2:].max(1).min())
    crops = {}
    with suppress(ImageError):  # the loader reports a bad image, and says what to do
        wanted = math.ceil(width * scale), math.ceil(height * scale)
        image = decode_image(dataset.image(index), wanted)
        for row, box in zip(rows.tolist(), boxes / image.reduction, strict=True):
            centre, sides = box[:2] + box[2:] / 2, box[2:]
            shapes = [sides, np.full(2, sides.max()), _CONTEXT * sides]
            if records.classifies:
                shapes = [sides]
            cut = [_crop(image.pixels, centre, shape) for shape in shapes]
            crops[row] = np.stack(cut * (3 // len(cut)))
    return crops


def _crop(pixels: np.ndarray, centre: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Resize a part of an image to SIDE x SIDE. Beyond the image, its edge pixels are repeated."""
    steps = (np.arange(2 * SIDE) + 0.5) / (2 * SIDE) - 0.5
    columns, rows = np.floor(centre[:, None] + sides[:, None] * steps).astype(np.int64)
    doubled = pixels.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")
    return cv2.resize(doubled, (SIDE, SIDE), interpolation=cv2.INTER_AREA)

"""Drawing labels and detections on images. Every picture is RGB uint8 (height, width, 3)."""

import math
from collections.abc import Sequence
from dataclasses import asdict

import cv2
import numpy as np

from edgewise.data.dataset import Dataset
from edgewise.data.records import Records
from edgewise.runner.imaging import fit_inside, resize, size_of
from edgewise.runner.imaging.drawing import Canvas, caption, class_colour
from edgewise.structures import Category, Detections, LoadedImage
from edgewise.structures.images import decode_image
from edgewise.structures.masks import shape_as_rle

_WHITE = (255, 255, 255)
_MIN_SIDE = 256  # a smaller picture is enlarged, so that its captions fit

# The layout of a grid of pictures, in pixels.
_GAP = 6
_TITLE_HEIGHT = 20
_CHARACTER_WIDTH = 7

_SHEET_IMAGES = 16
_SHEET_RARE_IMAGES = 12  # at most this many of a contact sheet's images are for rare classes


def draw(
    image: LoadedImage,
    found: Detections,
    categories: Sequence[Category],
    scores: bool = True,
    longest: int | None = None,
) -> np.ndarray:
    """Draw all the detections, which are in the image's original pixels, on a copy of the image.

    `scores` says whether captions show the confidence. `longest` is the picture's longer side in
    pixels. By default the image keeps its size, but is enlarged to at least 256.
    """
    original = image.size()
    picture = decode_to_fit(image, longest or max(*original, _MIN_SIDE)).copy()
    classes = [asdict(category) for category in categories]
    Canvas(picture, "rgb").add_detections(found, classes, original, scores)
    return picture


def decode_to_fit(image: LoadedImage, side: int) -> np.ndarray:
    """Return an image's pixels with a longer side of `side`. Copy them before drawing on them."""
    size = fit_inside(image.size(), (side, side))
    return resize(decode_image(image, size), size)


def hex_colour(label: int) -> str:
    """Return a class's colour as #rrggbb."""
    return f"#{bytes(class_colour(label)).hex()}"


def labels_as_detections(records: Records, index: int) -> Detections:
    """Return one image's labels in the form that `draw` takes, each with a confidence of 1."""
    objects = records.objects
    rows = np.r_[records.rows_of(index)]  # from a slice to its indices
    scores = np.ones(len(rows))
    if records.classifies:
        return Detections.of_classes(scores, objects.labels[rows])
    masks = keypoints = None
    if records.has_masks:
        masks = [shape_as_rle(shape, records.size(index)) for shape in objects.masks.items(rows)]
    if records.keypoint_count:
        keypoints = records.padded_keypoints(rows)
    return Detections(objects.boxes[rows], scores, objects.labels[rows], masks, keypoints)


def beside_labels(
    dataset: Dataset, index: int, found: Detections, categories: Sequence[Category], side: int
) -> np.ndarray:
    """Draw an image's labels beside its detections, each with a longer side of `side` pixels.

    `categories` are the model's classes. Classes with the same name get the same colour in both.
    """
    image = dataset.image(index)
    records = dataset.records
    # A labelled class takes the first position with its name, which is the model's if it has one.
    all_categories = [*categories, *records.categories]
    names = [category.name for category in all_categories]
    new_labels = [names.index(category.name) for category in records.categories]
    truth = labels_as_detections(records, index)
    truth = truth._replace(labels=np.array(new_labels)[truth.labels])

    labelled = draw(image, truth, all_categories, scores=False, longest=side)
    predicted = draw(image, found, categories, scores=True, longest=side)
    return tile([("labels", labelled), ("predictions", predicted)], columns=2)


def tile(pictures: Sequence[tuple[str, np.ndarray]], columns: int) -> np.ndarray:
    """Lay out pairs of a title and a picture in a grid, with each title below its picture."""
    cell_width = max(picture.shape[1] for _, picture in pictures)
    cell_height = max(picture.shape[0] for _, picture in pictures) + _TITLE_HEIGHT
    columns = min(columns, len(pictures))
    rows = math.ceil(len(pictures) / columns)
    sheet_width = columns * (cell_width + _GAP) + _GAP
    sheet_height = rows * (cell_height + _GAP) + _GAP
    sheet = np.full((sheet_height, sheet_width, 3), 255, np.uint8)
    title_length = cell_width // _CHARACTER_WIDTH  # a long title is cut at its start
    for index, (title, picture) in enumerate(pictures):
        row, column = divmod(index, columns)
        top = _GAP + row * (cell_height + _GAP)
        left = _GAP + column * (cell_width + _GAP)
        cell = sheet[top : top + cell_height, left : left + cell_width]
        width, height = size_of(picture)
        cell[:height, :width] = picture
        caption(cell, title[-title_length:], (0, height + _TITLE_HEIGHT - 2), _WHITE)
    return sheet


def encode_jpeg(pixels: np.ndarray, quality: int = 92) -> bytes:
    """Return a picture as the bytes of a JPEG file."""
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return encoded.tobytes()


def contact_sheet(dataset: Dataset) -> bytes:
    """Return a JPEG grid of some images with their labels, including the rarest classes."""
    records = dataset.records
    side = 266 if records.classifies else 400
    pictures = []
    for index in _choose_images(records):
        labels = labels_as_detections(records, index)
        picture = draw(dataset.image(index), labels, records.categories, scores=False, longest=side)
        pictures.append((records.images.describe(index), picture))
    return encode_jpeg(tile(pictures, columns=4), quality=85)


def _choose_images(records: Records) -> list[int]:
    """Choose an image of each class, starting with the rarest, and fill up with random images."""
    objects = records.objects
    counts = records.class_counts()
    rarest_first = sorted(np.flatnonzero(counts), key=lambda label: counts[label])
    chosen: list[int] = []
    for label in rarest_first:
        if len(chosen) == _SHEET_RARE_IMAGES:
            break
        images_of_class = objects.images[objects.labels == label]
        if not np.isin(images_of_class, chosen).any():
            chosen.append(int(images_of_class[0]))
    at_random = np.random.default_rng(0).permutation(len(records))[:_SHEET_IMAGES].tolist()
    chosen += [index for index in at_random if index not in chosen]
    return sorted(chosen[:_SHEET_IMAGES])

"""Box conventions. One that is not COCO's is converted on request, and never guessed."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
import numpy as np

from edgewise.data.formats.rows import NULL, AnnotationRow
from edgewise.data.normalise.values import as_number
from edgewise.errors import InputError

BOX_FORMATS = ("auto", "xywh", "xyxy", "xywh_fraction", "xyxy_fraction")
_SLACK = 1.01  # pixels; tools round and count from 1


def to_coco_boxes(
    boxes: np.ndarray, sizes: np.ndarray, areas: np.ndarray, box_format: str, source: str
) -> np.ndarray:
    """Boxes (n, 4) as x, y, width, height in pixels. `sizes` is each one's image's, or 0."""
    if box_format == "auto":
        given = np.isfinite(boxes).all(1) & boxes.any(1)
        _refuse_other_conventions(boxes[given], sizes[given], areas[given], source)
    if box_format.endswith("fraction"):
        if not sizes.all():
            raise InputError(f"{source}: fractions need every image's size. Add width and height.")
        boxes = boxes * np.tile(sizes, 2)
    if box_format.startswith("xyxy"):
        boxes = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    return boxes


def _refuse_other_conventions(
    boxes: np.ndarray, sizes: np.ndarray, areas: np.ndarray, source: str
) -> None:
    if not len(boxes):
        return
    example = boxes[0].tolist()
    if (np.abs(boxes) <= 1.1).all() and (boxes % 1).any():
        raise InputError(
            f"{source}: the boxes look like fractions of the image, such as {example}. If so, set "
            "dataset.box_format=xywh_fraction or xyxy_fraction; if they are pixels, xywh."
        )
    if _look_like_corners(boxes, sizes, areas):
        raise InputError(
            f"{source}: the boxes look like corners, such as {example}. If so, set "
            "dataset.box_format=xyxy; if they are x, y, width and height, xywh."
        )


def _look_like_corners(boxes: np.ndarray, sizes: np.ndarray, areas: np.ndarray) -> bool:
    start, end = boxes[:, :2], boxes[:, 2:]
    limit = np.where(sizes > 0, sizes + _SLACK, np.inf)
    if ((end >= start) & (end <= limit)).all(1).mean() < 0.95:
        return False
    if len(boxes) > 1 and (start + end > limit * 1.05).any(1).mean() >= 0.25:
        return True
    as_corners = np.isclose((end - start).prod(1), areas, rtol=0.01)
    return bool((as_corners & ~np.isclose(end.prod(1), areas, rtol=0.05)).mean() > 0.8)


def turn_positive(boxes: np.ndarray) -> np.ndarray:
    """The same rectangles, for boxes that were dragged up or to the left."""
    return np.hstack([boxes[:, :2] + np.minimum(boxes[:, 2:], 0), np.abs(boxes[:, 2:])])


def reach_outside(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    beyond = (boxes[:, :2] + boxes[:, 2:] > sizes + _SLACK) & (sizes > 0)
    outside: np.ndarray = ((boxes[:, :2] < -_SLACK) | beyond).any(1)
    return outside


def rotations(rows: Sequence[AnnotationRow]) -> np.ndarray:
    """Degrees about each box's centre, as CVAT gives them."""
    angles = np.zeros(len(rows))
    for at, row in enumerate(rows):
        if row.attributes is not NULL:
            with suppress(msgspec.DecodeError, RecursionError):
                angles[at] = as_number(
                    msgspec.json.decode(row.attributes, type=dict).get("rotation", 0)
                )
    return np.nan_to_num(angles, posinf=0, neginf=0) % 180


def enclose_rotated(boxes: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    cos, sin = (np.abs(each(np.radians(degrees)))[:, None] for each in (np.cos, np.sin))
    sides = boxes[:, 2:] * cos + boxes[:, :1:-1] * sin
    return np.hstack([boxes[:, :2] + (boxes[:, 2:] - sides) / 2, sides]).round(6)

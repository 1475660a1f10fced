"""Detections drawn on their image."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

from edgewise.runner.detections import Detections
from edgewise.structures import Category

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_LONGEST_NAME = 40
_GOLDEN_TURN = 0.381966  # of the hue circle: neighbouring classes get distant colours


def class_colour(label: int) -> list[int]:
    return [
        round(255 * part)
        for part in colorsys.hsv_to_rgb((0.55 + label * _GOLDEN_TURN) % 1, 0.62, 1)
    ]


def draw(
    pixels: np.ndarray, found: Detections, categories: Sequence[Category], scores: bool = True
) -> np.ndarray:
    """A copy of the RGB image with a box and a caption for each detection."""
    picture = pixels.copy()
    unit = max(max(picture.shape[:2]) / 640, 0.9)
    corners = (
        np.hstack([found.boxes[:, :2], found.boxes[:, :2] + found.boxes[:, 2:]]).round().astype(int)
    )
    # The best come last, and captions after boxes, so that they end up on top.
    rows = list(zip(corners.tolist(), found.scores.tolist(), found.labels.tolist(), strict=True))[
        ::-1
    ]
    for box, _, label in rows:
        cv2.rectangle(picture, box[:2], box[2:], class_colour(label), round(1.7 * unit))
    for box, score, label in rows:
        name = "".join(
            c if c.isprintable() else "?" for c in categories[label].name[:_LONGEST_NAME]
        )
        caption(
            picture, f"{name} {score:.2f}" if scores else name, box[:2], class_colour(label), unit
        )
    return picture


def caption(
    picture: np.ndarray, text: str, corner: Sequence[int], colour: Sequence[int], unit: float = 1
) -> None:
    """Black text on a tab above `corner`, moved inside the picture where it would leave it."""
    scale, margin, weight = 0.42 * unit, round(2 * unit), max(1, round(unit))
    (width, height), descent = cv2.getTextSize(text, _FONT, scale, weight)
    width, height = width + 2 * margin, height + descent + margin
    left = max(0, min(corner[0] - 1, picture.shape[1] - width))
    top = max(0, min(corner[1], picture.shape[0]) - height)
    cv2.rectangle(picture, (left, top), (left + width, top + height), colour, cv2.FILLED)
    origin = (left + margin, top + height - descent - margin // 2)
    cv2.putText(picture, text, origin, _FONT, scale, (0, 0, 0), weight, cv2.LINE_AA)


def encode_jpeg(pixels: np.ndarray) -> bytes:
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 92])[1].tobytes()

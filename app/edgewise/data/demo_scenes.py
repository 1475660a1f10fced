"""Generated pictures of arrows, hearts and houses, with boxes, masks and keypoints."""

import colorsys
from typing import Any

import cv2
import numpy as np

from edgewise.runner.detections import overlaps

_TURN = np.linspace(0, np.pi, 14)
_HEART = np.stack(
    [
        np.sin(_TURN) ** 3,
        -(13 * np.cos(_TURN) - 5 * np.cos(2 * _TURN) - 2 * np.cos(3 * _TURN) - np.cos(4 * _TURN))
        / 15
        - 0.15,
    ],
    1,
)
# The right half of each outline from top to bottom, and which of its points is the widest.
_HALVES = {
    "arrow": (np.array([[0, -1], [0.85, 0], [0.3, 0], [0.3, 1], [0, 1]]), 1),
    "heart": (_HEART, 6),
    "house": (
        np.array(
            [[0, -1], [1, -0.1], [0.75, -0.1], [0.75, 0.9], [0.25, 0.9], [0.25, 0.3], [0, 0.3]]
        ),
        1,
    ),
}
# The ids have gaps, as real ones do.
CATEGORIES = [
    {"id": id_, "name": name, "keypoints": ["top", "left", "right"], "skeleton": [[1, 2], [1, 3]]}
    for id_, name in zip((1, 3, 7), _HALVES, strict=True)
]
_SIZES = ((480, 320), (448, 320), (512, 288), (400, 280))
_SUBPIXEL_BITS = 4


def draw_scene(random: np.random.Generator) -> tuple[np.ndarray, list[dict[str, Any]]]:
    """BGR pixels, and COCO annotations that lack only their ids."""
    size = _SIZES[random.integers(len(_SIZES))]
    pixels = _background(random, size)
    annotations, taken = [], np.zeros((0, 4))
    for _ in range(random.integers(4, 12)):
        category = CATEGORIES[random.integers(len(CATEGORIES))]
        outline, keypoints = _place(random, str(category["name"]), size)
        corners = np.concatenate([outline.min(0), outline.max(0)])
        if overlaps(corners, taken).any():
            continue
        taken = np.vstack([taken, corners])
        _fill(random, pixels, outline)
        annotations.append(
            {
                "category_id": category["id"],
                "bbox": [*corners[:2].tolist(), *(corners[2:] - corners[:2]).round(2).tolist()],
                "area": round(cv2.contourArea(outline.astype(np.float32)), 2),
                "iscrowd": 0,
                "segmentation": [outline.ravel().tolist()],
                "keypoints": [value for x, y in keypoints.tolist() for value in (x, y, 2)],
                "num_keypoints": len(keypoints),
            }
        )
    return pixels, annotations


def _background(random: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    """Soft colour, grain, and rings and lines that belong to no class."""
    patches = random.uniform(30, 130) + random.uniform(-30, 30, (3, 4, 3))
    smooth = cv2.resize(patches, size, interpolation=cv2.INTER_CUBIC)
    pixels = (smooth + random.normal(0, 5, (size[1], size[0], 1))).clip(0, 255).astype(np.uint8)
    for _ in range(random.integers(2, 6)):
        start, end = random.integers(0, size, (2, 2)).tolist()
        colour, thickness = random.integers(40, 220, 3).tolist(), int(random.integers(1, 4))
        if random.random() < 0.5:
            cv2.line(pixels, start, end, colour, thickness, cv2.LINE_AA)
        else:
            cv2.circle(pixels, start, int(random.integers(10, 45)), colour, thickness, cv2.LINE_AA)
    return pixels


def _place(
    random: np.random.Generator, name: str, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    half, widest = _HALVES[name]
    outline = np.vstack([half, half[-2:0:-1] * [-1, 1]])
    points = np.vstack([outline, half[0], half[widest] * [-1, 1], half[widest]])
    angle = random.uniform(-0.7, 0.7)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    points = (points * np.exp(random.uniform(2.4, 4.3)) * random.uniform(0.85, 1.15, 2)) @ turn
    points = (points + random.uniform(1 - points.min(0), size - points.max(0) - 1)).round(2)
    return points[:-3], points[-3:]


def _fill(random: np.random.Generator, pixels: np.ndarray, outline: np.ndarray) -> None:
    shade = colorsys.hsv_to_rgb(random.random(), random.uniform(0.2, 0.9), random.uniform(0.8, 1))
    # OpenCV puts whole coordinates at pixel centres, and COCO at their edges.
    points = ((outline - 0.5) * (1 << _SUBPIXEL_BITS)).round().astype(np.int32)
    cv2.fillPoly(pixels, [points], [255 * part for part in shade], cv2.LINE_AA, _SUBPIXEL_BITS)

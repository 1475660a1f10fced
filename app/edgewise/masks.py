"""Instance masks that stay polygons or RLE until someone asks for pixels."""

import operator
from dataclasses import dataclass
from typing import Any

import cv2
import msgspec
import numpy as np
from hotcoco import mask as rle_codec

from edgewise.runner.images import Size

Placement = tuple[float, float, float, float]  # scale in x and y, then shift in x and y
Window = tuple[int, int, int, int]  # left, top, right, bottom

_FARTHEST = 1e6  # pixels; drawing a polygon takes memory in proportion to its outline


@dataclass(frozen=True)
class Masks:
    """One image's masks, with the way to its canvas."""

    shapes: tuple[bytes, ...]  # COCO's JSON for each object, or empty for one with no mask
    original: Size
    placement: Placement  # from original pixels to the canvas
    canvas: Size

    def draw(self, size: Size | None = None) -> np.ndarray:
        """uint8 (objects, height, width) of 0 and 1, with the whole canvas scaled to `size`."""
        width, height = size or self.canvas
        factors = (width / self.canvas[0], height / self.canvas[1]) * 2
        sx, sy, x, y = map(operator.mul, self.placement, factors)
        # A polygon that leaves its image must not spill on to the padding.
        left, right = (
            min(max(round(end), 0), width) for end in sorted([x, x + sx * self.original[0]])
        )
        top, bottom = (min(max(round(end), 0), height) for end in (y, y + sy * self.original[1]))
        bitmaps = np.zeros((len(self.shapes), height, width), np.uint8)
        placement = sx, sy, x - left, y - top
        for window, shape in zip(bitmaps[:, top:bottom, left:right], self.shapes, strict=True):
            if shape and window.size:
                decoded = msgspec.json.decode(shape)
                (_draw_rle if isinstance(decoded, dict) else _draw_polygons)(
                    decoded, placement, window
                )
        return bitmaps


@dataclass(frozen=True)
class MosaicMasks:
    """Several images' masks, each showing only in its own part of the canvas."""

    parts: tuple[tuple[Masks, Window], ...]

    def draw(self, size: Size | None = None) -> np.ndarray:
        return np.concatenate(
            [keep_within(each.draw(size), window, each.canvas) for each, window in self.parts]
        )


def keep_within(bitmaps: np.ndarray, window: Window, canvas: Size) -> np.ndarray:
    """Clear, in place, what lies outside a window of the canvas."""
    left, top, right, bottom = (
        np.multiply(window, np.tile(np.divide(bitmaps.shape[:0:-1], canvas), 2)).round().astype(int)
    )
    bitmaps[:, :top] = bitmaps[:, bottom:] = bitmaps[:, :, :left] = bitmaps[:, :, right:] = 0
    return bitmaps


def _draw_polygons(polygons: list[list[float]], placement: Placement, window: np.ndarray) -> None:
    """By COCO's own rule: OpenCV's would fatten each mask by half a pixel."""
    sx, sy, x, y = placement
    rows, columns = window.shape
    for polygon in polygons:
        xs, ys = (
            [sx * each + x for each in polygon[0::2]],
            [sy * each + y for each in polygon[1::2]],
        )
        left, right = max(int(min(xs)), 0), min(int(max(xs)) + 1, columns)
        top, bottom = max(int(min(ys)), 0), min(int(max(ys)) + 1, rows)
        if right > left and bottom > top and max(max(xs) - min(xs), max(ys) - min(ys)) < _FARTHEST:
            # With x and y swapped, COCO's column-major mask is our row-major one.
            polygon[0::2], polygon[1::2] = [each - top for each in ys], [each - left for each in xs]
            rle = rle_codec.frPoly(polygon, right - left, bottom - top)
            window[top:bottom, left:right] |= rle_codec.decode(rle).T


def _draw_rle(rle: dict[str, Any], placement: Placement, window: np.ndarray) -> None:
    sx, sy, x, y = placement
    # The source is read transposed, as it is stored. OpenCV counts from pixel centres.
    matrix = np.array([[0, sx, x + (sx - 1) / 2], [sy, 0, y + (sy - 1) / 2]])
    source = np.ascontiguousarray(rle_codec.decode(rle).T)
    window[:] = cv2.warpAffine(source, matrix, window.shape[::-1], flags=cv2.INTER_NEAREST)


def to_rle(pixels: np.ndarray) -> dict[str, Any]:
    """A (height, width) array of 0 and 1 as COCO's compressed RLE."""
    return text_rle(rle_codec.encode(np.asfortranarray(pixels, np.uint8)))


def from_rle(rle: dict[str, Any]) -> np.ndarray:
    return np.ascontiguousarray(rle_codec.decode(rle))


def text_rle(rle: Any) -> dict[str, Any]:
    """The codec's RLE in a form that JSON can hold."""
    return {"size": list(rle["size"]), "counts": rle["counts"].decode()}


def shape_as_rle(shape: bytes, size: Size) -> dict[str, Any]:
    """A label's mask at its image's size, exactly as pycocotools draws it."""
    width, height = size
    mask = msgspec.json.decode(shape) if shape else []
    if isinstance(mask, dict):
        return mask
    parts = [part for part in mask if max(map(abs, part)) < _FARTHEST]
    nothing = [{"size": [height, width], "counts": [width * height]}]
    return text_rle(rle_codec.merge(rle_codec.frPyObjects(parts or nothing, height, width)))

"""Instance masks that stay polygons or RLE until their pixels are needed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import msgspec
import numpy as np
from hotcoco import mask as rle_codec

from edgewise.runner.imaging import Size

Placement = tuple[float, float, float, float]  # scale in x and y, then shift in x and y
Window = tuple[int, int, int, int]  # left, top, right, bottom

_MAX_EXTENT = 1e6  # pixels; drawing a polygon takes memory in proportion to its outline


@dataclass(frozen=True)
class Masks:
    """One image's instance masks as polygons or RLE, and their placement in the model's input."""

    shapes: tuple[bytes, ...]  # COCO's JSON for each object, or empty for one with no mask
    original: Size
    placement: Placement  # from original pixels to the canvas
    canvas: Size

    def draw(self, size: Size | None = None) -> np.ndarray:
        """Rasterise the masks, as a uint8 (objects, height, width) array of 0 and 1.

        `size` is the width and height to scale the whole canvas to. None keeps the canvas's size.
        """
        width, height = size or self.canvas
        factor_x, factor_y = width / self.canvas[0], height / self.canvas[1]
        scale_x, scale_y, shift_x, shift_y = self.placement
        scale_x, shift_x = scale_x * factor_x, shift_x * factor_x
        scale_y, shift_y = scale_y * factor_y, shift_y * factor_y

        # Only the image's own window is drawn on: a polygon must not spill on to the padding.
        image_width, image_height = self.original
        x_edges = sorted([shift_x, shift_x + scale_x * image_width])  # a flip swaps them
        y_edges = [shift_y, shift_y + scale_y * image_height]
        left, right = (min(max(round(x), 0), width) for x in x_edges)
        top, bottom = (min(max(round(y), 0), height) for y in y_edges)
        placement = (scale_x, scale_y, shift_x - left, shift_y - top)

        bitmaps = np.zeros((len(self.shapes), height, width), np.uint8)
        for window, shape in zip(bitmaps[:, top:bottom, left:right], self.shapes, strict=True):
            if not shape or not window.size:
                continue
            segmentation = msgspec.json.decode(shape)
            if isinstance(segmentation, dict):
                _draw_rle(segmentation, placement, window)
            else:
                _draw_polygons(segmentation, placement, window)
        return bitmaps

    def take(self, rows: np.ndarray) -> "Masks":
        """Return the masks of only the objects at `rows`."""
        return replace(self, shapes=tuple(self.shapes[row] for row in rows))


@dataclass(frozen=True)
class DrawnMasks:
    """Instance masks as bitmaps, for the augmentations that cannot work on polygons or RLE."""

    bitmaps: np.ndarray  # uint8 (objects, height, width), of the whole canvas

    @property
    def canvas(self) -> Size:
        """The width and height of the bitmaps."""
        return self.bitmaps.shape[2], self.bitmaps.shape[1]

    def draw(self, size: Size | None = None) -> np.ndarray:
        """Return a copy of the bitmaps, scaled to the width and height `size` if it is given."""
        if size is None or size == self.canvas:
            return self.bitmaps.copy()
        columns, rows = (
            ((np.arange(wanted) + 0.5) * length / wanted).astype(int)
            for wanted, length in zip(size, self.canvas, strict=True)
        )
        return self.bitmaps[:, rows[:, None], columns]

    def take(self, rows: np.ndarray) -> "DrawnMasks":
        """Return the masks of only the objects at `rows`."""
        return DrawnMasks(self.bitmaps[rows])


@dataclass(frozen=True)
class MosaicMasks:
    """The instance masks of a mosaic. Each image's masks are cropped to that image's window."""

    parts: tuple[tuple[Masks | DrawnMasks, Window], ...]

    def draw(self, size: Size | None = None) -> np.ndarray:
        """Rasterise all the images' masks into one (objects, height, width) array of `size`."""
        return np.concatenate(
            [keep_within(masks.draw(size), window, masks.canvas) for masks, window in self.parts]
        )


InstanceMasks = Masks | DrawnMasks | MosaicMasks


def keep_within(bitmaps: np.ndarray, window: Window, canvas: Size) -> np.ndarray:
    """Clear whatever lies outside a window, in place, and return the bitmaps.

    The (n, height, width) bitmaps cover the canvas at any scale. The window is in canvas pixels.
    """
    _, height, width = bitmaps.shape
    factor_x, factor_y = width / canvas[0], height / canvas[1]
    left, top, right, bottom = window
    bitmaps[:, : round(top * factor_y)] = 0
    bitmaps[:, round(bottom * factor_y) :] = 0
    bitmaps[:, :, : round(left * factor_x)] = 0
    bitmaps[:, :, round(right * factor_x) :] = 0
    return bitmaps


def _draw_polygons(polygons: list[list[float]], placement: Placement, window: np.ndarray) -> None:
    """Fill polygons by COCO's own rule. OpenCV's rule would widen each mask by half a pixel."""
    scale_x, scale_y, shift_x, shift_y = placement
    height, width = window.shape
    for polygon in polygons:
        xs = [scale_x * x + shift_x for x in polygon[0::2]]
        ys = [scale_y * y + shift_y for y in polygon[1::2]]
        # Only the polygon's own box is rasterised.
        left, right = max(int(min(xs)), 0), min(int(max(xs)) + 1, width)
        top, bottom = max(int(min(ys)), 0), min(int(max(ys)) + 1, height)
        extent = max(max(xs) - min(xs), max(ys) - min(ys))
        if right > left and bottom > top and extent < _MAX_EXTENT:
            # With x and y swapped, COCO's column-major mask is our row-major one.
            polygon[0::2] = [y - top for y in ys]
            polygon[1::2] = [x - left for x in xs]
            rle = rle_codec.frPoly(polygon, right - left, bottom - top)
            window[top:bottom, left:right] |= rle_codec.decode(rle).T


def _draw_rle(rle: dict[str, Any], placement: Placement, window: np.ndarray) -> None:
    scale_x, scale_y, shift_x, shift_y = placement
    height, width = window.shape
    # The source is read transposed, as it is stored. OpenCV counts from pixel centres.
    source = np.ascontiguousarray(rle_codec.decode(rle).T)
    left, top = shift_x + (scale_x - 1) / 2, shift_y + (scale_y - 1) / 2
    matrix = np.array([[0, scale_x, left], [scale_y, 0, top]])
    window[:] = cv2.warpAffine(source, matrix, (width, height), flags=cv2.INTER_NEAREST)


def to_rle(pixels: np.ndarray) -> dict[str, Any]:
    """Encode a (height, width) array of 0 and 1 as COCO's compressed RLE."""
    return text_rle(rle_codec.encode(np.asfortranarray(pixels, np.uint8)))


def from_rle(rle: dict[str, Any]) -> np.ndarray:
    """Decode COCO's compressed RLE to a uint8 (height, width) array of 0 and 1."""
    return np.ascontiguousarray(rle_codec.decode(rle))


def box_outline(box: Sequence[float]) -> np.ndarray:
    """Return the four corners (4, 2) of an xywh box, as a polygon."""
    x, y, width, height = box
    return np.array([[x, y], [x + width, y], [x + width, y + height], [x, y + height]])


def polygon_area(polygon: list[float]) -> float:
    """Return the area in square pixels of a polygon given as x, y, x, y and so on."""
    xs, ys = polygon[0::2], polygon[1::2]
    edges = zip(xs, ys, xs[1:] + xs[:1], ys[1:] + ys[:1], strict=True)
    return abs(sum(x0 * y1 - x1 * y0 for x0, y0, x1, y1 in edges)) / 2


def text_rle(rle: Any) -> dict[str, Any]:
    """Return hotcoco's RLE with its `counts` as text instead of bytes, so that JSON can hold it."""
    return {"size": list(rle["size"]), "counts": rle["counts"].decode()}


def shape_as_rle(shape: bytes, size: Size) -> dict[str, Any]:
    """Convert a label's mask to compressed RLE, exactly as pycocotools draws it.

    `shape` is COCO's JSON for polygons or RLE, or is empty. `size` is the image's (width, height).
    """
    width, height = size
    segmentation = msgspec.json.decode(shape) if shape else []
    if isinstance(segmentation, dict):
        return segmentation
    parts = [polygon for polygon in segmentation if max(map(abs, polygon)) < _MAX_EXTENT]
    if not parts:
        parts = [{"size": [height, width], "counts": [width * height]}]  # all background
    return text_rle(rle_codec.merge(rle_codec.frPyObjects(parts, height, width)))

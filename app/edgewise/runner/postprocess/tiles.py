"""Tiling: cutting a large image into overlapping windows, and merging their detections.

`preprocessing["tile"]` is the number of image pixels that the input's longer side covers. For an
image with the shape of one of `preprocessing["views"]`, those are pixels at that view's size.

Boxes from two tiles are the same object if they agree where the tiles overlap. An object keeps its
most confident box that no tile's edge has cut. If all of its boxes are cut, they are joined.

A box next to a seam is dropped if the other tile had a better view of that place and found nothing
there. A faint box in the other tile is enough to keep it. So merging only confident boxes gives
slightly fewer detections than merging all boxes and applying the threshold afterwards.
"""

import math
from collections import defaultdict, deque
from itertools import product
from typing import Any, Callable, Deque, Dict, Iterator, List, Optional, Sequence, Tuple

import numpy as np

from .. import imaging
from ..imaging import Decoded, ImageData, Prepared, Size, prepare, scaled_size, tile_scale
from .boxes import box_iou, has_area, xyxy_to_xywh
from .detections import Detections
from .masks import Rle, decode_rle, encode_rle

Window = Tuple[int, int, int, int]  # left, top, right, bottom, in the image's pixels

_OVERLAP = 0.2  # the least share of a tile's side; an object up to that size is whole in some tile
_ALIGNMENT = 8  # pixels, so that a window starts on a whole pixel of a reduced decode
_SAME_OBJECT_IOU = 0.4
_EDGE = 0.006  # a box within this share of a tile's side from a seam counts as cut
_BLIND_SHARE = 0.25  # the share of an overlap, next to the seam, that is left to the other tile


def detect_in_tiles(
    detect: Callable[[Prepared], Detections],
    data: ImageData,
    preprocessing: Dict[str, Any],
    channels: str = "bgr",
) -> Detections:
    """Call `detect` on each tile of an image, or once on the whole image, and merge the results."""
    tiles = prepare_tiles(data, preprocessing, channels)
    windows, by_tile = zip(*[(window, detect(tile)) for window, tile in tiles])
    return merge_tiles(windows, by_tile, size=windows[-1][2:])


def tile_windows(size: Size, preprocessing: Dict[str, Any]) -> List[Window]:
    """Return each tile's xyxy window, row by row, or [] if an image of `size` needs no tiles."""
    scale = tile_scale(size, preprocessing)
    if scale is None:
        return []
    columns = _spans(size[0], int(preprocessing["width"] / scale))
    rows = _spans(size[1], int(preprocessing["height"] / scale))
    return [(left, top, right, bottom) for top, bottom in rows for left, right in columns]


def prepare_tiles(
    data: ImageData, preprocessing: Dict[str, Any], channels: str = "bgr"
) -> Iterator[Tuple[Window, Prepared]]:
    """Yield the window and the model's input for each tile. See `prepare` for the arguments."""
    if isinstance(data, np.ndarray):
        data = imaging.apply_range(data, preprocessing.get("range"))
    size = imaging.image_size(data) if preprocessing.get("tile") else None
    scale = tile_scale(size, preprocessing) if size else None
    if size is None or scale is None:
        whole = prepare(data, preprocessing, channels)
        yield (0, 0, *whole.original), whole
        return
    pixels, _, reduction = imaging.load(data, scaled_size(size, scale), preprocessing, channels)
    for window in tile_windows(size, preprocessing):
        left, top, right, bottom = window
        rows = slice(top // reduction, math.ceil(bottom / reduction))
        columns = slice(left // reduction, math.ceil(right / reduction))
        tile = Decoded(pixels[rows, columns], (right - left, bottom - top), reduction)
        yield window, imaging.as_input(tile, scaled_size(tile.size, scale), preprocessing)


def _spans(length: int, side: int) -> List[Tuple[int, int]]:
    """Return the start and the end of each tile along one axis, evenly spread."""
    if length <= side:
        return [(0, length)]
    steps = math.ceil((length - side) / (side * (1 - _OVERLAP)))
    exact = np.linspace(0, length - side, steps + 1)
    starts = sorted({math.ceil(start / _ALIGNMENT) * _ALIGNMENT for start in exact})
    return [(start, min(start + side, length)) for start in starts]


def merge_tiles(windows: Sequence[Window], by_tile: Sequence[Detections], size: Size) -> Detections:
    """Merge the detections of an image's tiles into one result, most confident first.

    `by_tile` holds each window's detections in that window's own pixels. `size` is the image's.
    """
    if len(windows) == 1:
        return by_tile[0]
    # Each of these arrays has one row for each detection of each tile, in the image's pixels.
    tiles = np.repeat(np.arange(len(windows)), [len(found) for found in by_tile])
    seen_in = np.array(windows)[tiles]
    origins = seen_in[:, :2]
    boxes = np.concatenate([found.xyxy for found in by_tile]) + np.tile(origins, 2)
    scores = np.concatenate([found.scores for found in by_tile])
    labels = np.concatenate([found.labels for found in by_tile])
    margins = _EDGE * np.tile(seen_in[:, 2:] - origins, 2)
    is_cut = ((seen_in != (0, 0, *size)) & (np.abs(boxes - seen_in) <= margins)).any(1)

    groups = [_parts(rows, scores, is_cut) for rows in _group(windows, tiles, boxes, labels)]
    groups.sort(key=lambda rows: -scores[rows[0]])
    best = np.array([rows[0] for rows in groups], np.int64)
    unions = [[*boxes[rows, :2].min(0), *boxes[rows, 2:].max(0)] for rows in groups]
    xywh = xyxy_to_xywh(np.reshape(unions, (-1, 4))).round(3)
    merged = by_tile[0]._replace(boxes=xywh, scores=scores[best], labels=labels[best])

    if by_tile[0].masks is not None:
        masks = [mask for found in by_tile for mask in found.masks or ()]
        merged.masks = [
            _join_masks([masks[row] for row in rows], seen_in[rows], box, size)
            for rows, box in zip(groups, unions)
        ]
    if by_tile[0].keypoints is not None:
        points = np.concatenate([found.keypoints for found in by_tile])
        points[..., :2] += origins[:, None]
        clearest = points[best]
        for index, rows in enumerate(groups):  # each keypoint comes from where it is most visible
            clearest[index] = points[rows][points[rows, :, 2].argmax(0), np.arange(points.shape[1])]
        merged.keypoints = clearest.round(3)
    return merged


def _group(
    windows: Sequence[Window], tiles: np.ndarray, boxes: np.ndarray, labels: np.ndarray
) -> List[List[int]]:
    """Group the boxes' indices by the object they show. `tiles` is each box's window index.

    A group is left out if each of its boxes lies at a seam, where another tile had a better view.
    """
    rows_of = np.split(np.arange(len(tiles)), np.searchsorted(tiles, range(1, len(windows))))
    group_of = [deque([row]) for row in range(len(tiles))]
    trusted = np.ones(len(tiles), bool)
    for first, second, shared in _overlaps(windows):
        for tile, other in ((first, second), (second, first)):
            rows = rows_of[tile]
            trusted[rows] &= ~_is_seen_better(boxes[rows], windows[tile], windows[other])
        for row, twin in _match(boxes, labels, rows_of[first], rows_of[second], shared):
            if group_of[row] is not group_of[twin]:
                _join_groups(group_of, group_of[row], group_of[twin])
    distinct = {id(group): group for group in group_of}
    return [rows for rows in map(list, distinct.values()) if trusted[rows].any()]


def _overlaps(windows: Sequence[Window]) -> Iterator[Tuple[int, int, Window]]:
    """Yield the indices of each two windows that overlap, in rising order, and their overlap."""
    # In a grid whose cells fit the largest window, overlapping windows start in adjacent cells.
    width = max(right - left for left, _, right, _ in windows)
    height = max(bottom - top for _, top, _, bottom in windows)
    cells = [(left // width, top // height) for left, top, _, _ in windows]
    nearby: Dict[Tuple[int, int], List[int]] = defaultdict(list)
    for index, (column, row) in enumerate(cells):
        for cell in product(range(column - 1, column + 2), range(row - 1, row + 2)):
            nearby[cell].append(index)
    for first, cell in enumerate(cells):
        for second in nearby[cell]:
            shared = _intersection(windows[first], windows[second]) if second > first else None
            if shared is not None:
                yield first, second, shared


def _join_groups(group_of: List[Deque[int]], front: Deque[int], back: Deque[int]) -> None:
    """Give the boxes of two groups one group. Only the smaller moves, as objects can be vast."""
    if len(front) >= len(back):
        front.extend(back)
        joined, moved = front, back
    else:
        back.extendleft(reversed(front))
        joined, moved = back, front
    for row in moved:
        group_of[row] = joined


def _is_seen_better(boxes: np.ndarray, own: Window, other: Window) -> np.ndarray:
    """Return which boxes, bool (n,), lie at the edge of their own tile but inside the other one."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    inside = ((boxes[:, :2] >= other[:2]) & (boxes[:, 2:] <= other[2:])).all(1)
    by_the_seam = np.zeros(len(boxes), bool)
    for axis in (0, 1):
        if other[axis] > own[axis]:
            blind = _BLIND_SHARE * (own[axis + 2] - other[axis])
            by_the_seam |= centres[:, axis] > own[axis + 2] - blind
        elif other[axis] < own[axis]:
            blind = _BLIND_SHARE * (other[axis + 2] - own[axis])
            by_the_seam |= centres[:, axis] < own[axis] + blind
    return inside & by_the_seam


def _match(
    boxes: np.ndarray, labels: np.ndarray, rows: np.ndarray, others: np.ndarray, shared: Window
) -> Iterator[Tuple[int, int]]:
    """Yield index pairs of two tiles' boxes that agree in the overlap `shared`, best first.

    Each box takes the most confident free box that fits. Taking the one with the highest IoU scores
    worse, as that is often a faint guess, which leaves the confident box behind as a duplicate.
    """
    low, high = np.tile(shared[:2], 2), np.tile(shared[2:], 2)
    clipped = boxes[rows].clip(low, high)
    other_boxes = boxes[others].clip(low, high)
    free = np.ones(len(others), bool)
    for index in np.flatnonzero(has_area(clipped)):
        same_class = labels[others] == labels[rows[index]]
        fits = free & same_class & (box_iou(clipped[index], other_boxes) >= _SAME_OBJECT_IOU)
        if fits.any():
            free[fits.argmax()] = False
            yield int(rows[index]), int(others[fits.argmax()])


def _parts(rows: List[int], scores: np.ndarray, is_cut: np.ndarray) -> List[int]:
    """Return the index of an object's best box that no tile edge cuts, or else of its cut boxes."""
    ranked = sorted(rows, key=lambda row: -scores[row])
    # A faint guess at a part of a large object must not replace the object's confident halves.
    whole = [row for row in ranked if not is_cut[row] and scores[row] >= scores[ranked[0]] / 2]
    return whole[:1] or [row for row in ranked if is_cut[row]]


def _intersection(first: Window, second: Window) -> Optional[Window]:
    left, top = max(first[0], second[0]), max(first[1], second[1])
    right, bottom = min(first[2], second[2]), min(first[3], second[3])
    return (left, top, right, bottom) if right > left and bottom > top else None


def _join_masks(masks: Sequence[Rle], windows: np.ndarray, box: List[float], size: Size) -> Rle:
    """Join one object's masks from several tiles into one RLE, without decoding a whole image."""
    left, top, right, bottom = np.round(box).astype(int).tolist()
    joined = np.zeros((bottom - top, right - left), bool)
    for mask, window in zip(masks, windows.tolist()):
        part = _intersection((left, top, right, bottom), window)
        if part is not None:
            joined[_within(part, left, top)] |= decode_rle(mask)[_within(part, *window[:2])]
    return encode_rle(joined.T, left, top, size)


def _within(window: Window, left: int, top: int) -> Tuple[slice, slice]:
    """Return a window's rows and columns in an array whose corner is at `left` and `top`."""
    return slice(window[1] - top, window[3] - top), slice(window[0] - left, window[2] - left)

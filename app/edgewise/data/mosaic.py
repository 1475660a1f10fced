"""Mosaic: a batch's images swap quarters, so that each sample shows parts of four.

Every pixel that was decoded is still used once, so it costs no more than a copy.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgewise.data.targets import MIN_VISIBLE
from edgewise.masks import Masks, MosaicMasks, Window, keep_within
from edgewise.runner.images import Size
from edgewise.structures import Targets


def quarters(cut: tuple[int, int], canvas: Size) -> list[Window]:
    """Quarter `q` of sample `n` comes from sample `n + q`, wrapping around."""
    (x, y), (width, height) = cut, canvas
    return [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]


def mosaic_targets(targets: Sequence[Targets], cut: tuple[int, int], canvas: Size) -> list[Targets]:
    windows = quarters(cut, canvas)
    return [
        _joined(
            [
                _within(targets[(at + turn) % len(targets)], window, canvas)
                for turn, window in enumerate(windows)
            ],
            windows,
        )
        for at in range(len(targets))
    ]


def _within(targets: Targets, window: Window, canvas: Size) -> Targets:
    low, high = np.array(window[:2], np.float32), np.array(window[2:], np.float32)
    boxes = targets.boxes.clip(np.tile(low, 2), np.tile(high, 2))
    before, after = ((each[:, 2:] - each[:, :2]).prod(1) for each in (targets.boxes, boxes))
    kept = np.flatnonzero(after >= MIN_VISIBLE * before)
    masks, bitmaps, points = targets.masks, targets.bitmaps, targets.keypoints
    if isinstance(masks, Masks):
        masks = replace(masks, shapes=tuple(masks.shapes[at] for at in kept))
    if bitmaps is not None:
        bitmaps = keep_within(bitmaps[kept], window, canvas)
    if points is not None:
        points = points[kept]
        points[((points[..., :2] < low) | (points[..., :2] > high)).any(-1)] = 0
    return Targets(boxes[kept], targets.labels[kept], masks, bitmaps, points)


def _joined(parts: list[Targets], windows: list[Window]) -> Targets:
    columns = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("boxes", "labels", "bitmaps", "keypoints")
        if getattr(parts[0], name) is not None
    }
    masks = tuple(
        (part.masks, window)
        for part, window in zip(parts, windows, strict=True)
        if isinstance(part.masks, Masks)
    )
    return Targets(masks=MosaicMasks(masks) if masks else None, **columns)

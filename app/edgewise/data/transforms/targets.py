"""Applying augmentation to labels: an image's plan, then any rotation, copy-paste or mosaic.

Boxes are only clipped and dropped here, so evaluation always sees the labels as they were given.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from edgewise.data.mirroring import Mirror
from edgewise.data.records import Records
from edgewise.data.transforms.augmentation import Plan, Turn
from edgewise.runner.imaging import Size
from edgewise.runner.postprocess.boxes import box_areas, box_intersection, xywh_to_xyxy
from edgewise.structures import Category, Targets
from edgewise.structures.masks import DrawnMasks, Masks, MosaicMasks, Window, keep_within
from edgewise.structures.regions import IgnoredRegions

_MIN_VISIBLE = 0.25  # an object is dropped if a crop leaves less than this share of its box
_MAX_COVERED = 0.3  # a pasted object may hide up to this share of an existing object's box
_OCCLUDED = 1  # COCO's visibility flag for a keypoint that is labelled but hidden


def plan_targets(
    records: Records,
    plan: Plan,
    canvas: Size,
    mask_stride: int | None = None,
    mirror: Mirror | None = None,
) -> Targets:
    """Move the labels of image `plan.index` to a canvas, and clip them to its width and height.

    Objects that are cropped away are left out, and crowds become ignored regions. With
    `mask_stride`, the masks are also drawn as bitmaps that many times smaller than the canvas.
    `mirror` says what a horizontal flip does to the classes.
    """
    objects = records.objects
    rows, boxes = _visible_boxes(records, plan, canvas)
    labels = objects.labels[rows]
    masks = bitmaps = keypoints = None
    if records.has_masks or mask_stride:
        masks = Masks(objects.masks.items(rows), plan.original, plan.placement, canvas)
        if mask_stride:
            width, height = canvas
            bitmaps = masks.draw((math.ceil(width / mask_stride), math.ceil(height / mask_stride)))
    if records.keypoint_count:
        keypoints = records.padded_keypoints(rows)
        keypoints = _moved_keypoints(keypoints, plan.move(keypoints[..., :2]), canvas)
    ignored = _ignored_regions(records, plan, canvas)
    targets = Targets(boxes, labels, masks, bitmaps, keypoints, ignored)
    return swap_sides(targets, records.categories, mirror) if plan.flip else targets


def _ignored_regions(records: Records, plan: Plan, canvas: Size) -> IgnoredRegions | None:
    """Return the regions of an image in which training does not learn that a class is absent.

    These are its crowds, its unsure regions, and the whole image for the classes that its own set
    does not list.
    """
    objects, rows, lists = records.objects, records.rows_of(plan.index), records.class_lists
    crowd = objects.crowd[rows]
    unsure = records.unsure and records.unsure.of_image(plan.index)
    if records.classifies or not (lists or unsure or crowd.any()):
        return None
    boxes, labels = objects.boxes[rows][crowd], objects.labels[rows][crowd]
    if unsure:
        boxes, labels = np.vstack([boxes, unsure.boxes]), np.concatenate([labels, unsure.labels])
    corners = xywh_to_xyxy(boxes)
    classes = labels[:, None] == np.arange(len(records.categories))
    if lists and (unlisted := ~lists.listed[lists.sets[plan.index]]).any():
        corners = np.vstack([corners, [0, 0, *plan.original]])
        classes = np.vstack([classes, unlisted])
    return IgnoredRegions(plan.to_canvas(corners), classes).within((0, 0, *canvas))


def _visible_boxes(records: Records, plan: Plan, canvas: Size) -> tuple[np.ndarray, np.ndarray]:
    """Return the visible objects' rows and xyxy canvas boxes. A loop beats numpy for so few."""
    objects = records.objects
    rows = records.rows_of(plan.index)
    scale_x, scale_y, shift_x, shift_y = plan.placement
    image_width, image_height = plan.original
    canvas_width, canvas_height = canvas
    kept = []
    corners: list[float] = []
    labelled = zip(objects.boxes[rows].tolist(), objects.crowd[rows].tolist(), strict=True)
    for row, ((x, y, width, height), crowd) in enumerate(labelled, rows.start):
        # Clip to the image, and move to the canvas.
        left = shift_x + scale_x * max(x, 0)
        right = shift_x + scale_x * min(x + width, image_width)
        top = shift_y + scale_y * max(y, 0)
        bottom = shift_y + scale_y * min(y + height, image_height)
        if plan.flip:
            left, right = right, left
        min_area = _MIN_VISIBLE * (right - left) * (bottom - top)

        # Clip to the canvas.
        left, right = max(left, 0), min(right, canvas_width)
        top, bottom = max(top, 0), min(bottom, canvas_height)
        visible = right > left and bottom > top and (right - left) * (bottom - top) >= min_area
        learnable = min(width, height) > 1 and not crowd
        if (visible and learnable) or records.classifies:
            kept.append(row)
            corners += (left, top, right, bottom)
    return np.array(kept, np.int64), np.array(corners, np.float32).reshape(-1, 4)


def _moved_keypoints(keypoints: np.ndarray, xy: np.ndarray, canvas: Size) -> np.ndarray:
    """Return keypoints at the new places `xy`. Unlabelled and off-canvas keypoints become zeros."""
    moved = np.concatenate([xy, keypoints[..., 2:]], axis=-1)
    moved[(keypoints[..., 2] <= 0) | ((xy < 0) | (xy > canvas)).any(-1)] = 0
    return moved.astype(np.float32)


def swap_sides(targets: Targets, categories: Sequence[Category], mirror: Mirror | None) -> Targets:
    """Give a flipped sample's classes their mirror images. Its keypoints are swapped in place."""
    if targets.keypoints is not None:
        for points, label in zip(targets.keypoints, targets.labels.tolist(), strict=True):
            skeleton = categories[label].skeleton
            if skeleton and len(skeleton.mirror) <= len(points):
                points[: len(skeleton.mirror)] = points[list(skeleton.mirror)]
    if mirror is None:
        return targets
    ignored = targets.ignored
    ignored = ignored and replace(ignored, classes=ignored.classes[:, mirror.labels])
    return replace(targets, labels=mirror.labels[targets.labels], ignored=ignored)


def _redrawn_bitmaps(old: Targets, masks: DrawnMasks | None) -> np.ndarray | None:
    """Draw new masks at the size of the old targets' bitmaps, if those targets had bitmaps."""
    if masks is None or old.bitmaps is None:
        return None
    return masks.draw((old.bitmaps.shape[2], old.bitmaps.shape[1]))


def turn_targets(targets: Targets, turn: Turn, canvas: Size) -> Targets:
    """Move a sample's labels with a turn, and drop the objects that leave the canvas."""
    matrix = turn.matrix(canvas)
    linear, shift = matrix[:, :2], matrix[:, 2]
    # Each new box surrounds the old box's inscribed ellipse (Kalra et al., 2021). A box around
    # the rotated corners would be too large for nearly any real object.
    top_left, bottom_right = targets.boxes[:, :2], targets.boxes[:, 2:]
    centres = (top_left + bottom_right) / 2 @ linear.T + shift
    half_sides = np.sqrt(np.square((bottom_right - top_left) / 2) @ np.square(linear).T)
    boxes = np.hstack([centres - half_sides, centres + half_sides])
    clipped = boxes.clip(0, np.tile(canvas, 2))
    visible = box_areas(clipped) >= _MIN_VISIBLE * box_areas(boxes)

    masks = keypoints = None
    if targets.masks is not None:
        from_centres = matrix.copy()  # OpenCV counts from pixel centres
        from_centres[:, 2] += (linear.sum(1) - 1) / 2
        upright = targets.masks.draw()
        turned = np.empty_like(upright)
        for row, bitmap in enumerate(upright):
            cv2.warpAffine(bitmap, from_centres, canvas, dst=turned[row], flags=cv2.INTER_NEAREST)
            x, y, width, height = cv2.boundingRect(turned[row])
            if turn.degrees and min(width, height) > 1:  # the mask gives the exact box
                clipped[row] = x, y, x + width, y + height
        masks = DrawnMasks(turned[visible])
    if targets.keypoints is not None:
        kept = targets.keypoints[visible]
        keypoints = _moved_keypoints(kept, kept[..., :2] @ linear.T + shift, canvas)
    if ignored := targets.ignored:  # a region's new box surrounds all four of its corners
        corners = ignored.boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] @ linear.T + shift
        around = np.hstack([corners.min(1), corners.max(1)])
        ignored = replace(ignored, boxes=around).within((0, 0, *canvas))
    boxes, labels = clipped[visible].astype(np.float32), targets.labels[visible]
    return Targets(boxes, labels, masks, _redrawn_bitmaps(targets, masks), keypoints, ignored)


def paste_targets(own: Targets, donor: Targets, canvas: Size) -> tuple[Targets, np.ndarray]:
    """Paste `donor`'s objects on a sample, skipping each that would hide an object in `own`.

    This is Copy-Paste (Ghiasi et al., 2021). An object keeps its position, and is cut out by its
    mask, or by its box if it has no mask.

    Returns:
        The sample's new targets, and a bool (height, width) mask of the pixels to copy.
    """
    donor_masks = None if donor.masks is None else donor.masks.draw()
    has_mask = np.zeros(len(donor.labels), bool)
    if donor_masks is not None:
        has_mask = donor_masks.max(axis=(1, 2), initial=0) > 0
    chosen = (_covered_shares(donor.boxes, own.boxes) <= _MAX_COVERED).all(1)
    # A whole box must not bring along much of another object that is not pasted with it.
    brings = (_covered_shares(donor.boxes, donor.boxes) > _MAX_COVERED) & ~has_mask[:, None]
    while (brings_unlabelled := chosen & (brings & ~chosen).any(1)).any():
        chosen &= ~brings_unlabelled

    pasted = np.zeros(canvas[::-1], bool)
    regions = [own.ignored]
    for row in np.flatnonzero(chosen):
        if donor_masks is not None and has_mask[row]:
            pasted |= donor_masks[row] > 0
        else:
            left, top, right, bottom = np.round(donor.boxes[row]).astype(int)
            pasted[top:bottom, left:right] = True
            # A whole box may bring along an object that the donor's labels leave out.
            regions.append(donor.ignored and donor.ignored.within(donor.boxes[row]))

    masks = keypoints = None
    if own.masks is not None and donor_masks is not None:
        masks = DrawnMasks(np.concatenate([own.masks.draw() * ~pasted, donor_masks[chosen]]))
    if own.keypoints is not None and donor.keypoints is not None:
        keypoints = own.keypoints.copy()
        x = keypoints[..., 0].astype(int).clip(0, canvas[0] - 1)
        y = keypoints[..., 1].astype(int).clip(0, canvas[1] - 1)
        keypoints[pasted[y, x] & (keypoints[..., 2] > 0), 2] = _OCCLUDED
        keypoints = np.concatenate([keypoints, donor.keypoints[chosen]])
    boxes = np.concatenate([own.boxes, donor.boxes[chosen]])
    labels = np.concatenate([own.labels, donor.labels[chosen]])
    bitmaps = _redrawn_bitmaps(own, masks)
    return Targets(boxes, labels, masks, bitmaps, keypoints, IgnoredRegions.join(regions)), pasted


def _covered_shares(covering: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Return the share of each `covered` box (column) that each `covering` box (row) hides."""
    return box_intersection(covering.T[:, :, None], covered) / box_areas(covered).clip(min=1e-6)


def quarters(cut: tuple[int, int], canvas: Size) -> list[Window]:
    """Return the four xyxy windows of a mosaic whose quarters meet at the point `cut`."""
    (x, y), (width, height) = cut, canvas
    return [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]


def mosaic_targets(targets: Sequence[Targets], cut: tuple[int, int], canvas: Size) -> list[Targets]:
    """Return each sample's targets after the batch's images have swapped their `quarters`.

    Quarter `q` of sample `n` comes from sample `n + q`, wrapping around. Every decoded pixel is
    still used once, so a mosaic costs no more than a copy.
    """
    mixed = []
    for sample in range(len(targets)):
        boxes, labels, masks, bitmaps, keypoints, regions = [], [], [], [], [], []
        for quarter, window in enumerate(quarters(cut, canvas)):
            part = targets[(sample + quarter) % len(targets)]
            top_left, bottom_right = np.array(window, np.float32).reshape(2, 2)
            clipped = part.boxes.clip(np.tile(top_left, 2), np.tile(bottom_right, 2))
            kept = np.flatnonzero(box_areas(clipped) >= _MIN_VISIBLE * box_areas(part.boxes))
            boxes.append(clipped[kept])
            labels.append(part.labels[kept])
            regions.append(part.ignored and part.ignored.within(window))
            if isinstance(part.masks, Masks | DrawnMasks):
                masks.append((part.masks.take(kept), window))
            if part.bitmaps is not None:
                bitmaps.append(keep_within(part.bitmaps[kept], window, canvas))
            if part.keypoints is not None:
                points = part.keypoints[kept]
                xy = points[..., :2]
                points[((xy < top_left) | (xy > bottom_right)).any(-1)] = 0
                keypoints.append(points)
        mixed.append(
            Targets(
                np.concatenate(boxes),
                np.concatenate(labels),
                MosaicMasks(tuple(masks)) if masks else None,
                np.concatenate(bitmaps) if bitmaps else None,
                np.concatenate(keypoints) if keypoints else None,
                IgnoredRegions.join(regions),
            )
        )
    return mixed

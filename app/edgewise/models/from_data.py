"""What a new model takes from its training data: its classes, its input size and its tiles.

The input size follows from the sizes of the labelled objects. Here, an object's size is the square
root of its box's area.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from edgewise.config.components import build
from edgewise.config.schema.components import DenseModel
from edgewise.config.schema.rules import Component
from edgewise.data.records import Records
from edgewise.errors import MisfitError
from edgewise.models.base import Model
from edgewise.runner.imaging import scaled_size, with_shape_of
from edgewise.runner.postprocess.tiles import tile_windows
from edgewise.structures import DEFAULT_IMAGE_SIZE, Category, ResizePolicy, Skeleton, tile_side

# Each kind of label in words, and the options of `model` that learn it.
_KINDS = {
    "bbox": ("boxes", "dense, faster_rcnn, retinanet, hub"),
    "segm": ("masks", "dense_mask, mask_rcnn"),
    "keypoints": ("keypoints", "dense_keypoint, keypoint_rcnn"),
    "class": ("one class per image", "classifier"),
}

# These are in the input's pixels. The finest level of the FPN has a stride of 8.
_TOO_SMALL = 0.75  # objects below this share of `model.object_size` call for a larger input
_TILED_OBJECT = 16  # tiles cost so much that they only keep objects this large
_LARGE = 48  # if nearly all objects are this large in _SMALLER_INPUT, that input is more accurate
_SMALLER_INPUT = 224
_MIN_CROP = 192
_MAX_ONE_PASS = 1280  # a larger input is split into tiles
_TILE_INPUT = 1024
_COARSEST_STRIDE = 32
_MIN_CELLS = 2  # along each side of the coarsest level, because BatchNorm needs more than one
_CROP_MARGIN = 1.5  # a crop is this many times as long as a large object
# A class with this many objects is also measured alone, so that a ball is not lost among players.
_CLASS_MIN_OBJECTS = 20
_CLASS_MIN_SHARE = 0.02


def build_model(
    config: Component,
    records: Records,
    image_size: int | None,
    tiles: str,
    device: torch.device | str,
) -> Model:
    """Build the model that the `model` section of the config describes, for the training records.

    Only a dense detector's input size adapts to the objects, as other weights expect one scale.
    """
    policy = None
    if isinstance(config, DenseModel) and not records.classifies:
        policy = choose_policy(records, image_size, tiles, config)
    model: Model = build(config, records, max(policy.size) if policy else image_size, device)
    if policy is None:
        model.policy = model.policy.with_tiles(tiles)
    elif model.suits_crops:
        model.policy = policy
    else:  # the backbone was built for one shape of input
        model.policy = replace(model.policy, tile=policy.tile)
    model.policy = with_views(model.policy, records, tiles)
    return model


def require_labels(records: Records, kinds: Sequence[str]) -> None:
    """Raise MisfitError if the data lacks one of these kinds of label, such as bbox or segm."""
    if missing := [kind for kind in kinds if kind not in records.kinds]:
        present = " and ".join(_KINDS[kind][0] for kind in records.kinds)
        options = ", ".join(_KINDS[kind][1] for kind in records.kinds)
        raise MisfitError(
            f"This model learns {_KINDS[missing[-1]][0]}, and the data is labelled with "
            f"{present}. Set model to one of: {options}."
        )


def detector_kinds(masks: bool, keypoints: bool) -> tuple[str, ...]:
    """Return COCO's names for what a detector with these heads predicts."""
    predicts = {"bbox": True, "segm": masks, "keypoints": keypoints}
    return tuple(kind for kind, predicted in predicts.items() if predicted)


def classes_to_learn(records: Records, masks: bool, keypoints: bool) -> tuple[Category, ...]:
    """Check that the labels suit a detector with these heads, and return its classes.

    Only a keypoint model's classes have skeletons. Keypoints that have no names are numbered.
    """
    require_labels(records, detector_kinds(masks, keypoints))
    keypoint_counts = np.zeros(len(records.categories), int)
    if keypoints:
        np.maximum.at(keypoint_counts, records.objects.labels, records.objects.keypoint_counts)
    return tuple(
        replace(each, skeleton=(each.skeleton or Skeleton.numbered(count)) if count else None)
        for each, count in zip(records.categories, keypoint_counts.tolist(), strict=True)
    )


def choose_canvas(sizes: np.ndarray, side: int, fit_aspect: bool) -> ResizePolicy:
    """Return the smallest letterboxed input that holds 95% of the images, or a square input.

    Args:
        sizes: Each image's width and height in pixels, (images, 2).
        side: The length in pixels to which each image's longer side is scaled.
        fit_aspect: Whether to fit the images' shape, in steps of 32 pixels. False gives a square.
    """
    if not fit_aspect:
        return ResizePolicy(side, side)
    relative_sizes = sizes / sizes.max(axis=1, keepdims=True)
    needed = np.quantile(relative_sizes, 0.95, axis=0, method="higher") * side
    cells = np.maximum(np.ceil(needed.round() / _COARSEST_STRIDE), _MIN_CELLS)
    width, height = cells.astype(int) * _COARSEST_STRIDE
    return ResizePolicy(int(width), int(height))


def choose_policy(
    records: Records, image_size: int | None, tiles: str, config: DenseModel
) -> ResizePolicy | None:
    """Return an input size and tiling that suit the objects' sizes, or None for the default.

    Args:
        image_size: The input's longer side, if the user gave one.
        tiles: The config's key: `auto`, `false`, or a tile's side in the images' pixels.
    """
    sizes, fit_aspect = records.images.sizes, config.fit_aspect
    boxes_only = not (config.masks or config.keypoints)  # masks and keypoints need fine detail
    tile = tile_side(tiles)  # None for auto, and 0 for false
    if not tile and not image_size and boxes_only and has_large_objects(records):
        return choose_canvas(sizes, _SMALLER_INPUT, fit_aspect)
    small_share = _small_object_size(records, relative=True)
    are_large_enough = small_share * DEFAULT_IMAGE_SIZE >= _TOO_SMALL * config.object_size
    if not tile and (image_size or are_large_enough):
        return None
    scale = min(1.0, _TILED_OBJECT / _small_object_size(records, relative=False))
    if tile:
        side = image_size or round_up_side(np.clip(tile * scale, DEFAULT_IMAGE_SIZE, _MAX_ONE_PASS))
        return _tiled(sizes, side, tile, fit_aspect)

    own_side = np.median(sizes.max(axis=1))  # enlarging an image adds no detail
    if min(_TILED_OBJECT / small_share, own_side) > _MAX_ONE_PASS and tile is None:
        return _tiled(sizes, _TILE_INPUT, round(_TILE_INPUT / scale), fit_aspect)
    side = round_up_side(min(config.object_size / small_share, own_side, _MAX_ONE_PASS))
    return choose_canvas(sizes, side, fit_aspect) if side > DEFAULT_IMAGE_SIZE else None


def with_views(policy: ResizePolicy, records: Records, tiles: str) -> ResizePolicy:
    """Add the training images' sizes to a policy that tiles them, as its `views`.

    If the images differ in size, the labels tell why. Objects that grow with their images mean one
    view at several resolutions, and all images are then brought to one scale, unless the user gave
    `tiles` in pixels. Otherwise, a shape that comes in several sizes says nothing about the view.
    """
    if not policy.tile or not has_tiled_images(records, policy):
        return policy
    landscape = np.sort(records.images.sizes)[:, ::-1]
    distinct, counts = np.unique(landscape, axis=0, return_counts=True)
    sizes = [(long, short) for long, short in distinct.tolist()]
    if tile_side(tiles) is None and _objects_grow_with_images(records):
        side = _small_object_size(records, False) / _small_object_size(records, True)
        sizes = [scaled_size(size, side / size[0]) for size in sizes]
    elif len(sizes) > 1:  # a camera gives many images of one size
        repeated = [size for size, count in zip(sizes, counts, strict=True) if count > 1]
        sizes = [size for size in repeated if len(with_shape_of(size, sizes)) == 1]
    views = list(policy.views)  # a fine-tuned model keeps the scale that its checkpoint learnt
    for size in sizes:
        if not with_shape_of(size, views):
            views.append(size)
    return replace(policy, views=tuple(views))


def earlier_policies(policy: ResizePolicy, records: Records) -> list[ResizePolicy]:
    """Return the policies that a snapshot from before checkpoint format 3 may have hashed.

    Those releases had no views, and gave an enlarged input a tile that held any training image.
    """
    covering = math.ceil((records.images.sizes / policy.size).max() * max(policy.size))
    return [replace(policy, views=()), replace(policy, views=(), tile=policy.tile or covering)]


def choose_crop(records: Records, policy: ResizePolicy) -> int:
    """Return the side, in input pixels, of the smallest training crop that holds large objects.

    Returns 0, for no cropping, if whole images are no larger than that crop or the usual input.
    """
    side = max(_MIN_CROP, round_up_side(_CROP_MARGIN * _large_object_side(records, policy)))
    if max(side, DEFAULT_IMAGE_SIZE) < max(policy.size):
        return side
    return max(policy.size) if has_tiled_images(records, policy) else 0


def has_tiled_images(records: Records, policy: ResizePolicy) -> bool:
    """Return whether the resize policy splits any image in `records` into tiles."""
    sizes = np.unique(records.images.sizes, axis=0).tolist()
    return any(policy.scaled(size) != policy.fit(size) for size in sizes)


def has_large_objects(records: Records) -> bool:
    """Return whether 95% of objects and each common class's median are large at 224 px input."""
    if not _trainable(records).any():
        return False
    return _small_object_size(records, relative=True, quantile=0.05) * _SMALLER_INPUT >= _LARGE


def describe_scale(records: Records, policy: ResizePolicy) -> str:
    """Return sentences on the input size, how it scales a typical image, and its latency."""
    sizes = records.images.sizes
    width, height = sizes[np.argsort(sizes.prod(1))[len(sizes) // 2]].tolist()
    scale = policy.scaled((width, height))[0] / width
    passes = len(tile_windows((width, height), policy.describe())) or 1
    usual = choose_canvas(sizes, DEFAULT_IMAGE_SIZE, fit_aspect=True)
    cost = passes * math.prod(policy.size) / math.prod(usual.size)
    small = _small_object_size(records, relative=True) * max(width, height)
    tiled = f" and cut into {passes} tiles" if passes > 1 else ""
    text = (
        f"The input is {policy.width} x {policy.height}. An image of {width} x {height} is scaled "
        f"to {scale:.0%}{tiled}, so the smaller objects are about {small * scale:.0f} px across."
    )
    if max(policy.size) != DEFAULT_IMAGE_SIZE or passes > 1:
        text += f" That is about {cost:.2g} times the latency of image_size={DEFAULT_IMAGE_SIZE}."
    return text


def _small_object_size(records: Records, relative: bool, quantile: float = 0.25) -> float:
    """Return a quantile of the objects' sizes, or a common class's median if that is smaller.

    The size is a share of the image's longer side if `relative`, and otherwise in its pixels.
    """
    objects = records.objects
    rows = _trainable(records)
    sizes = np.sqrt(objects.boxes[rows, 2:].prod(1))
    if relative:
        sizes = sizes / records.images.sizes[objects.images[rows]].max(axis=1)
    if not len(sizes):
        return 1.0 if relative else float(records.images.sizes.max())
    return float(min([np.quantile(sizes, quantile), *_class_medians(sizes, objects.labels[rows])]))


def _objects_grow_with_images(records: Records) -> bool:
    """Return whether, within each class, objects are in proportion to their images' sizes."""
    objects = records.objects
    rows = _trainable(records)
    labels = objects.labels[rows]

    def centred(values: np.ndarray) -> np.ndarray:
        return values - np.bincount(labels, values)[labels] / np.bincount(labels)[labels]

    image_sides = centred(np.log(records.images.sizes[objects.images[rows]].max(axis=1)))
    object_sides = centred(np.log(objects.boxes[rows, 2:].prod(1)) / 2)
    # The slope of one on the other is 1 for a change of resolution, and 0 for a change of extent.
    spread = image_sides @ image_sides
    return bool(spread > 1e-9 and image_sides @ object_sides > spread / 2)


def _large_object_side(records: Records, policy: ResizePolicy) -> float:
    """Return the 95th percentile of box lengths in input px, or a class's median if larger."""
    objects = records.objects
    rows = _trainable(records)
    if not rows.any():
        return 0
    distinct, size_of_image = np.unique(records.images.sizes, axis=0, return_inverse=True)
    scales = np.array([policy.scaled(size)[0] / size[0] for size in distinct.tolist()])
    sides = objects.boxes[rows, 2:].max(1) * scales[size_of_image.ravel()][objects.images[rows]]
    return float(max([np.quantile(sides, 0.95), *_class_medians(sides, objects.labels[rows])]))


def _trainable(records: Records) -> np.ndarray:
    """Return a mask of the objects that training uses, which excludes crowds and empty boxes."""
    return ~records.objects.crowd & (records.objects.boxes[:, 2:] > 1).all(1)


def _class_medians(values: np.ndarray, labels: np.ndarray) -> list[float]:
    """Return the median value of each class that has enough objects to be measured alone."""
    least = max(_CLASS_MIN_OBJECTS, _CLASS_MIN_SHARE * len(labels))
    common = np.flatnonzero(np.bincount(labels) >= least)
    return [np.median(values[labels == label]) for label in common]


def _tiled(sizes: np.ndarray, side: int, tile: int, fit_aspect: bool) -> ResizePolicy:
    """Return a policy that cuts images into tiles of `tile` pixels, each resized to `side`.

    With `fit_aspect`, the tiles are made narrower or lower if most of the images are.
    """
    extent = np.minimum(np.quantile(sizes, 0.95, axis=0, method="higher"), tile)
    return replace(choose_canvas(extent[None], side, fit_aspect), tile=tile)


def round_up_side(length: float) -> int:
    """Round a length in pixels up to a multiple of 32, which every network's strides divide."""
    return math.ceil(round(length) / _COARSEST_STRIDE) * _COARSEST_STRIDE

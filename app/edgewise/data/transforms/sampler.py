"""Which images are trained on and how often, and how they are cropped, batched and padded."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edgewise.config.schema.root import BatchingConfig, Config
from edgewise.data.dataset import Dataset
from edgewise.data.mirroring import Mirror, Mirrors, find_mirrors
from edgewise.data.records import KEYPOINT_BYTES, Records
from edgewise.data.transforms.augmentation import Augmentation, Plan, Turn, epoch_draws
from edgewise.errors import InputError, counted, some
from edgewise.runner.imaging import Size, choose_reduction
from edgewise.structures import ResizePolicy

log = logging.getLogger(__name__)

# The usual recipe for COCO's people drops an image with fewer than 10 visible keypoints.
_COCO_KEYPOINTS = 17
_COCO_MIN_KEYPOINTS = 10
# Groups per doubling of the aspect ratio. With few groups, batches differ from epoch to epoch.
_ASPECT_GROUPS = 3
_LATER_DRAWS_STREAM = 2  # keeps these numbers independent of `epoch_draws`
_CROP_STEP = 32  # pixels: a detector's coarsest stride
_MIN_CROP_SIDE = 64
_AROUND_AN_OBJECT = 0.85  # the share of crops that contain an object; the rest fall anywhere


class _LaterDraws(NamedTuple):
    """A sample's random numbers for crops, rotation, vertical flips and copy-paste, from 0 to 1."""

    crop_kind: float
    crop_object: float
    crop_x: float
    crop_y: float
    angle: float
    flip_vertical: float
    paste: float


@dataclass(frozen=True)
class BatchPlan:
    """The plan of each image in a batch, and the steps that apply to the whole batch."""

    canvas: Size  # the width and height that the batch is padded to
    plans: tuple[Plan, ...]
    mosaic_cut: tuple[int, int] | None = None  # the point where a mosaic's quarters meet
    turns: tuple[Turn, ...] = ()  # one for each image, or none
    pasted_on: tuple[int, ...] = ()  # the positions of the images that get objects pasted on

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """The shape of the batch's pixels: (images, height, width, 3)."""
        return len(self.plans), self.canvas[1], self.canvas[0], 3


@dataclass(frozen=True)
class Crops:
    """Random crops of one size, which show small objects in full detail to a small input."""

    size: Size  # width and height
    records: Records

    def place(self, plan: Plan, drawn: _LaterDraws) -> Plan:
        """Move a plan's image so that a random part of it, usually an object, fills the crop."""
        slack = np.subtract(self.size, plan.size)  # negative where the image is the larger
        lowest, highest = np.minimum(slack, 0), np.maximum(slack, 0)
        objects, rows = self.records.objects, self.records.rows_of(plan.index)
        boxes = objects.boxes[rows][~objects.crowd[rows]]
        if len(boxes) and drawn.crop_kind < _AROUND_AN_OBJECT:
            x, y, width, height = boxes[int(drawn.crop_object * len(boxes))]
            at_origin = replace(plan, offset=(0, 0))
            (box,) = at_origin.to_canvas(np.array([x, y, x + width, y + height]))
            # Stay between the offsets that put the object at the crop's two edges.
            edges = np.sort([-box[:2], self.size - box[2:]], axis=0)
            lowest, highest = edges.clip(lowest, highest)
        offset = lowest + (highest - lowest) * (drawn.crop_x, drawn.crop_y)
        left, top = np.round(offset).astype(int).tolist()
        return replace(plan, offset=(left, top))


def crop_size(policy: ResizePolicy, side: int) -> Size:
    """Return the size of a crop shaped like the model's input, with a longer side near `side`."""
    share = min(1.0, side / max(policy.size))  # a crop is never larger than the input
    width, height = (_round_up(round(length * share), _CROP_STEP) for length in policy.size)
    return max(_MIN_CROP_SIDE, width), max(_MIN_CROP_SIDE, height)


def _round_up(length: int, step: int) -> int:
    return math.ceil(length / step) * step


@dataclass(frozen=True)
class Sampler:
    """A stateless planner of batches. An epoch holds every image, and one batch may be short.

    Without `records`, no image is cropped or repeated. Without `mirrors`, a flip changes no class.
    """

    sizes: np.ndarray  # (images, 2): width and height
    policy: ResizePolicy
    batch_size: int
    augmentation: Augmentation = field(default_factory=Augmentation)
    seed: int = Config.seed
    batching: BatchingConfig = field(default_factory=BatchingConfig)
    shuffle: bool = True
    records: Records | None = field(default=None, repr=False)
    mirrors: Mirrors = field(default_factory=Mirrors, repr=False)

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        policy: ResizePolicy,
        batch_size: int,
        augmentation: Augmentation,
        seed: int,
    ) -> "Sampler":
        """Make the sampler of a split, which crops, repeats and mirrors as its labels require."""
        records, mirrors = dataset.records, find_mirrors(dataset, augmentation)
        sizes = records.images.sizes
        return cls(sizes, policy, batch_size, augmentation, seed, records=records, mirrors=mirrors)

    def __post_init__(self) -> None:
        if self.batching.shapes and not self.crops:
            # Any two images can meet in a batch. If no shape holds them, fail before training.
            self._canvas(np.unique(self.sizes, axis=0).tolist())

    def __len__(self) -> int:
        """Return the number of batches in an epoch."""
        return math.ceil(len(self._images) / self.batch_size)

    @cached_property
    def crops(self) -> Crops | None:
        """The crops to train on, or None if whole images are used."""
        if self.records is None or not self.augmentation.crop:
            return None
        return Crops(crop_size(self.policy, self.augmentation.crop), self.records)

    def epoch(self, epoch: int, first_batch: int = 0, stride: int = 1) -> Iterator[BatchPlan]:
        """Yield every `stride`-th batch of one epoch, starting at `first_batch`."""
        augmentation = self.augmentation.in_epoch(epoch)
        draws = epoch_draws(self.seed, epoch, len(self._images))
        random = np.random.default_rng([self.seed, epoch, _LATER_DRAWS_STREAM])
        later_draws = random.random((len(self._images), len(_LaterDraws._fields)))
        for samples in self._batches(epoch)[first_batch::stride]:
            later = [_LaterDraws(*row) for row in later_draws[samples].tolist()]
            indices = self._images[samples].tolist()
            yield self._plan_batch(augmentation, indices, draws[samples].tolist(), later)

    def endless(self, first: int = 0, stride: int = 1) -> Iterator[BatchPlan]:
        """Yield every `stride`-th batch for ever, starting at batch `first`, counted across epochs.

        Earlier batches are never planned. `stride` is the number of ranks that share the batches.
        """
        position = first
        while True:
            epoch, first_batch = divmod(position, len(self))
            for batch in self.epoch(epoch, first_batch, stride):
                yield batch
                position += stride

    def decoded_bytes(self) -> np.ndarray:
        """Return how many bytes each image takes once it is decoded for these plans."""
        distinct_sizes, size_of_image = np.unique(self.sizes, axis=0, return_inverse=True)
        byte_counts = []
        for width, height in distinct_sizes.tolist():
            detail = self.augmentation.detail((width, height), self.policy)
            reduction = choose_reduction((width, height), detail)
            byte_counts.append(3 * math.ceil(width / reduction) * math.ceil(height / reduction))
        return np.array(byte_counts)[size_of_image.ravel()]

    @cached_property
    def _images(self) -> np.ndarray:
        """The image index of each sample in an epoch: every image in order, then any repeats."""
        each = np.arange(len(self.sizes))
        if self.records is None or not self.augmentation.repeat_below:
            return each
        repeats = repeat_factors(self.records, self.augmentation.repeat_below)
        return np.concatenate([each, np.repeat(each, repeats - 1)])

    @cached_property
    def _never_flipped(self) -> list[frozenset[int]]:
        """The images that must not be flipped horizontally, and those that must not vertically."""
        return [self._images_forbidden_by(mirror) for mirror in self.mirrors]

    def _images_forbidden_by(self, mirror: Mirror | None) -> frozenset[int]:
        if self.records is None or mirror is None:
            return frozenset()
        objects = self.records.objects
        return frozenset(objects.images[mirror.forbidden[objects.labels]].tolist())

    def _plan_batch(
        self,
        augmentation: Augmentation,
        indices: list[int],
        draws: list[list[float]],
        later: list[_LaterDraws],
    ) -> BatchPlan:
        sizes = self.sizes[indices].tolist()
        plans = []
        turns = []
        unmirrored, upright = self._never_flipped
        for index, (width, height), row, drawn in zip(indices, sizes, draws, later, strict=True):
            plan = augmentation.plan(index, row, (width, height), self.policy)
            upside_down = drawn.flip_vertical < augmentation.flip_vertical and index not in upright
            if index in unmirrored:
                plan = replace(plan, flip=False)
            if self.crops:
                plan = self.crops.place(plan, drawn)
            plans.append(plan)
            turns.append(Turn(augmentation.rotate * (2 * drawn.angle - 1), upside_down))

        canvas = self.crops.size if self.crops else self._canvas(sizes)
        is_turned = augmentation.rotate or augmentation.flip_vertical
        batch = BatchPlan(canvas, tuple(plans), turns=tuple(turns) if is_turned else ())
        if len(plans) == 1:  # a single image has nothing to be mixed with
            return batch
        chance = augmentation.copy_paste
        pasted_on = tuple(place for place, drawn in enumerate(later) if drawn.paste < chance)
        cut = augmentation.mosaic_cut(draws[0], canvas)
        return replace(batch, mosaic_cut=cut, pasted_on=pasted_on)

    def _batches(self, epoch: int) -> list[np.ndarray]:
        """Return each batch's samples, as positions in `_images`."""
        random = np.random.default_rng([self.seed, epoch])
        count = len(self._images)
        order = random.permutation(count) if self.shuffle else np.arange(count)
        if self.batching.group_by_aspect:
            widths, heights = self.sizes[self._images[order]].T
            groups = np.round(_ASPECT_GROUPS * np.log2(widths / heights))
            order = order[np.argsort(groups, kind="stable")]
        starts = range(0, len(order), self.batch_size)
        batches = [order[start : start + self.batch_size] for start in starts]
        if self.batching.group_by_aspect and self.shuffle:
            return [batches[index] for index in random.permutation(len(batches))]
        return batches

    def _canvas(self, sizes: Sequence[Sequence[int]]) -> Size:
        """Return the width and height to pad a batch to, given its images' original sizes."""
        policy = self.policy
        widths, heights = zip(*(policy.fit((size[0], size[1])) for size in sizes), strict=True)
        width, height = max(widths), max(heights)
        if shapes := self.batching.shapes:
            fitting = [(wide, high) for wide, high in shapes if wide >= width and high >= height]
            if not fitting:
                raise InputError(
                    f"No shape in batching.shapes is large enough for a batch of {width} x "
                    f"{height} pixels. Add [{policy.width},{policy.height}] to the list."
                )
            return min(fitting, key=math.prod)
        if step := self.batching.size_divisor:
            return _round_up(width, step), _round_up(height, step)
        return (width, height) if policy.dynamic else policy.size


def select_training_images(
    dataset: Dataset, keypoints: bool, empty_images: str, min_keypoints: int | None
) -> Dataset:
    """Return the images to train on. Images with no usable label are dropped or kept, and logged.

    A kept image is learnt as background. Evaluation scores such images too.

    Args:
        dataset: The training split.
        keypoints: Whether the model learns keypoints.
        empty_images: `keep`, `drop`, or `auto`, which drops them only for a keypoint model.
        min_keypoints: How many visible keypoints an image needs. None scales with the skeleton.
    """
    records = dataset.records
    if records.classifies:
        return dataset
    objects = records.objects
    top_left, sides = objects.boxes[:, :2], objects.boxes[:, 2:]
    image_sizes = records.images.sizes[objects.images]
    in_image = (np.minimum(top_left + sides, image_sizes) > np.maximum(top_left, 0)).all(1)
    tiny = ((sides <= 1).any(1) | ~in_image) & ~objects.crowd
    trained_on = ~tiny & ~objects.crowd
    if not trained_on.all():
        crowds, boxes = counted(objects.crowd.sum(), "crowd"), counted(tiny.sum(), "box", "boxes")
        log.info("Training ignores %s, and %s of a pixel or less within the image.", crowds, boxes)

    usable = np.bincount(objects.images[trained_on], minlength=len(records)) > 0
    lacking = "usable label"
    if keypoints:
        if min_keypoints is None:
            # A smaller skeleton needs the same share of its keypoints as COCO's.
            share = math.ceil(records.keypoint_count * _COCO_MIN_KEYPOINTS / _COCO_KEYPOINTS)
            min_keypoints = min(_COCO_MIN_KEYPOINTS, share)
        usable &= _visible_keypoints(records, trained_on) >= min_keypoints
        lacking = f"usable label, or under {min_keypoints} visible keypoints"
    if not usable.any():
        raise InputError(
            f"There is nothing to train on: each training image has no {lacking}. "
            "Check dataset.train.annotations."
        )
    if usable.all():
        return dataset

    drop = empty_images == "drop" or (empty_images == "auto" and keypoints)
    names = [records.images.describe(index) for index in np.flatnonzero(~usable).tolist()]
    which = f"{len(names)} images with no {lacking}"
    outcome = "dropped" if drop else "kept as background"
    log.info("%s are %s (train.empty_images): %s.", which, outcome, some(names, 3))
    return dataset.take(np.flatnonzero(usable)) if drop else dataset


def repeat_factors(records: Records, threshold: float) -> np.ndarray:
    """Return how often each image is seen in an epoch, as int64 (images,).

    As in LVIS (Gupta et al., 2019), the factor is sqrt(threshold / f) and at least 1, where f is
    the share of the images that show the image's rarest class.
    """
    objects = records.objects
    images, labels = np.unique(np.stack([objects.images, objects.labels]), axis=1)
    shares = np.bincount(labels) / len(records)
    factors = np.ones(len(records))
    np.maximum.at(factors, images, np.sqrt(threshold / shares[labels]))
    return np.round(factors).astype(np.int64)


def _visible_keypoints(records: Records, chosen: np.ndarray) -> np.ndarray:
    """Count each image's visible keypoints, over the objects in the bool mask `chosen`."""
    objects = records.objects
    # A running total over the packed buffer counts the keypoints of all objects at once.
    visibility = objects.keypoints.buffer.view(np.float64)[2::3]
    visible_before = np.concatenate([[0], np.cumsum(visibility > 0)])
    first = objects.keypoints.spans[:, 0] // KEYPOINT_BYTES
    visible = visible_before[first + objects.keypoint_counts] - visible_before[first]
    return np.bincount(objects.images[chosen], weights=visible[chosen], minlength=len(records))

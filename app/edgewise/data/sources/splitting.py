"""Dividing a data set's only split, and keeping copies of validation images out of training."""

import hashlib
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from edgewise.config.schema.components import RootedDataset
from edgewise.data.dataset import Dataset
from edgewise.data.image_facts import content_digests
from edgewise.data.quality.copies import Pictures, find_copies
from edgewise.data.quality.similarity import similar_groups
from edgewise.data.records import Records
from edgewise.data.sources.clips import Clip, find_clips
from edgewise.data.sources.first_split import first_groups
from edgewise.data.sources.shaping import choose_range
from edgewise.errors import InputError, counted

log = logging.getLogger(__name__)

TRAIN, VAL, GAP = 0, 1, 2  # the side of an image; a frame in a gap is in neither split

_RUN_FRAMES = 25  # a video's held-out frames are divided into runs of at least this many
_USUAL_RUNS, _MOST_RUNS = 5, 16  # more runs than usual are only used if fewer would miss a class
_PLACINGS = 16  # how many positions are tried for each number of runs
_GAP_SHARE, _LONGEST_GAP = 0.2, 30  # on each side of a run: a share of its length, and in frames
_LEEWAY = 0.15  # how far the number of held-out images may be from `val_fraction`, as a share


def choose_sides(whole: Dataset, settings: RootedDataset) -> np.ndarray:
    """Return each image's side, TRAIN, VAL or GAP, as int64 (images,). Neither split is empty."""
    digests = content_digests(whole)
    if len(set(digests)) < 2:
        raise InputError("The data has only one distinct image, too few to split. Add more.")
    fraction, seed = settings.val_fraction, settings.split_seed
    if not settings.group_similar or settings.split_version == 1:
        if settings.group_similar:
            digests = _share_digests(digests, first_groups(whole))
        return np.where(choose_held_out(whole.records, digests, fraction, seed), VAL, TRAIN)

    whole = replace(whole, value_range=whole.value_range or choose_range(whole))
    # A clip or a group is held out whole only if it is a small part of the validation split.
    largest = max(2.0, fraction * len(whole) / 2)
    sides = np.full(len(whole), TRAIN)
    is_left = np.ones(len(whole), bool)
    short_clips = []
    for clip in find_clips(whole):
        images = np.concatenate(clip)
        if len(images) <= largest:
            short_clips.append(images)
            continue
        random = np.random.default_rng([seed, int.from_bytes(digests[images[0]])])
        by_frame = _hold_out_runs(whole.records, clip, fraction, random)
        sides[images] = np.repeat(by_frame, [len(frame) for frame in clip])
        is_left[images] = False

    left = np.flatnonzero(is_left)
    digests = [digests[index] for index in left]
    if len(set(digests)) > 1:
        rest = whole.take(left)
        clips = [np.searchsorted(left, images) for images in short_clips]
        digests = _share_digests(digests, similar_groups(rest, clips, largest))
        sides[left[choose_held_out(rest.records, digests, fraction, seed, balance=True)]] = VAL
    return sides


def _share_digests(digests: list[bytes], groups: np.ndarray) -> list[bytes]:
    """Give each image the lowest digest in its group, unless that leaves nothing to divide."""
    lowest: dict[int, bytes] = {}
    for group, digest in zip(groups.tolist(), digests, strict=True):
        lowest[group] = min(lowest.get(group, digest), digest)
    shared = [lowest[group] for group in groups.tolist()]
    if len(set(shared)) < 2:
        return digests
    if moved := len(set(digests)) - len(set(shared)):
        log.info("%d near-duplicates are kept in one split with the images they resemble.", moved)
    return shared


def _hold_out_runs(
    records: Records, clip: Clip, fraction: float, random: np.random.Generator
) -> np.ndarray:
    """Return the side of each of a video's frames, with `fraction` of them in held-out runs.

    The runs are placed so that training sees every class, then so that validation does, and then
    so that they hold a fair share of the objects, which they would not in an empty stretch.
    """
    frame_of = np.full(len(records), -1)
    frame_of[np.concatenate(clip)] = np.repeat(np.arange(len(clip)), list(map(len, clip)))
    frames = frame_of[records.objects.images]
    labels, frames = records.objects.labels[frames >= 0], frames[frames >= 0]

    def faults(sides: np.ndarray) -> tuple[int, int, bool]:
        learnt, scored = (labels[sides[frames] == side] for side in (TRAIN, VAL))
        is_unfair = not 0.5 <= (len(scored) + 1) / (fraction * len(labels) + 1) <= 1.5
        return -len(np.unique(learnt)), -len(np.unique(scored)), is_unfair

    return min(_placings(len(clip), fraction, random), key=faults)


def _placings(length: int, fraction: float, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield ways to hold out evenly spaced runs of `length` frames, with the fewest runs first."""
    held = int(np.clip(round(fraction * length), 1, length - 2))
    fewest = int(np.clip(held // _RUN_FRAMES, 1, _USUAL_RUNS))
    for runs in range(fewest, max(fewest, min(held // 2, _MOST_RUNS)) + 1):
        gap = min(math.ceil(_GAP_SHARE * held / runs), _LONGEST_GAP, (length - held) // (4 * runs))
        if not gap and runs > fewest:
            return
        gap = max(gap, 1)
        # Each run is `offset` frames into its own equal part of the frames that are not held out.
        run_of = np.arange(held) * runs // held
        spare = (length - held) // runs
        offsets = random.permutation(spare + 1)[:_PLACINGS]
        if spare < 8 * gap and runs == 1:  # a run at an end costs a short video only one gap
            offsets = np.concatenate([random.permutation([0, spare]), offsets])
        for offset in offsets:
            is_val = np.zeros(length, bool)
            is_val[np.arange(held) + run_of * spare + offset] = True
            is_near = np.convolve(is_val, np.ones(2 * gap + 1))[gap:-gap] > 0
            if not is_near.all():
                yield np.select([is_val, is_near], [VAL, GAP], TRAIN)


def choose_held_out(
    records: Records, digests: Sequence[bytes], fraction: float, seed: int, balance: bool = False
) -> np.ndarray:
    """Choose about `fraction` of the images for validation, and return a bool (images,) mask.

    An image's split follows from its digest and the seed, so it stays in that split as other images
    come and go. An image is only moved if a class would otherwise be missing from one split.
    At least two of the digests must differ. With `balance`, images that share a digest are also
    moved if they would make the validation split much too large or too small.
    """
    salt = seed.to_bytes(8)
    hashes = [int.from_bytes(hashlib.sha256(salt + digest).digest()[:8]) for digest in digests]
    # Images with equal digests form a group, which stays on one side. Groups ascend by hash.
    group_hashes, group_of_image = np.unique(np.array(hashes, np.uint64), return_inverse=True)
    group_count = len(group_hashes)
    is_val = group_hashes / 2.0**64 < fraction
    if balance:
        _balance(is_val, group_hashes / 2.0**64, np.bincount(group_of_image), fraction)

    # List the groups that show each class, not counting crowds. A label and a group are packed
    # into one number, which makes the pairs quick to sort.
    objects = records.objects
    pairs = objects.labels * group_count + group_of_image[objects.images]
    labels, members = np.divmod(np.unique(pairs[~objects.crowd]), group_count)
    by_class = np.split(members, np.searchsorted(labels, np.arange(1, len(records.categories))))
    # Each side needs a group of each class, rarest class first, and at least one group in all.
    requirements = [*sorted(filter(len, by_class), key=len), np.arange(group_count)]

    # Training is served first, because a class that is never learnt cannot be scored.
    kept_for_training = np.zeros(group_count, bool)
    for groups in requirements:
        if not kept_for_training[groups].any():
            kept_for_training[groups[-1]] = True
    is_val &= ~kept_for_training
    for groups in requirements:
        spare = groups[~kept_for_training[groups]]
        if len(spare) and not is_val[groups].any():
            is_val[spare[0]] = True
    if not is_val.any():  # every image is the only example of some class
        is_val[0] = True
    return is_val[group_of_image]


def _balance(is_val: np.ndarray, ranks: np.ndarray, sizes: np.ndarray, fraction: float) -> None:
    """Move groups of several images across, until about `fraction` of the images are held out.

    `ranks` are the groups' hashes from 0 to 1, and those that are nearest to `fraction` move first.
    """
    wanted = fraction * sizes.sum()
    excess = sizes[is_val].sum() - wanted
    several = np.flatnonzero(sizes > 1)
    for group in several[np.argsort(np.abs(ranks[several] - fraction))].tolist():
        if abs(excess) <= _LEEWAY * wanted:
            return
        moved = excess + (-sizes[group] if is_val[group] else sizes[group])
        if abs(moved) < abs(excess):
            is_val[group] = not is_val[group]
            excess = moved


def separate(training: Dataset, validation: Dataset) -> tuple[Dataset, Dataset]:
    """Return the two splits without any picture that is in both, and log how many were left out.

    The copies leave training, so that every model is scored on the same images. Where training
    would lose a whole class, it keeps that class's copies, and those leave validation instead.
    Splits that are wholly the same are returned as they are, as nothing would be left of one.
    """
    originals = find_copies(Pictures.of(validation), Pictures.of(training))
    is_copy = np.zeros(len(training), bool)
    is_copy[[index for indices in originals for index in indices]] = True
    objects = training.records.objects
    is_lost = ~np.isin(objects.labels, objects.labels[~is_copy[objects.images]])
    if is_copy.all():
        is_copy[:] = False
    is_copy[objects.images[is_lost]] = False
    if is_copy.any():
        copies = counted(is_copy.sum(), "copy", "copies")
        log.info("Training leaves out %s of validation images.", copies)
        training = training.take(np.flatnonzero(~is_copy))
    is_unseen = np.array([is_copy[indices].all() for indices in originals], bool)
    if is_unseen.any() and not is_unseen.all():
        copies = counted((~is_unseen).sum(), "copy", "copies")
        log.info("The score leaves out %s of images that training cannot spare.", copies)
        validation = validation.take(np.flatnonzero(is_unseen))
    return training, validation

"""Deciding what a flip does to each class: nothing, turn it into another, or leave it in doubt.

The pictures decide. Left and right in the names only count where the pictures show nothing either
way. `sampling` crops some objects, `features` describes them, and `evidence` compares the classes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgewise.config.schema.root import AugmentConfig
from edgewise.data.classes import mirrored_labels, one_sided_labels
from edgewise.data.dataset import Dataset
from edgewise.data.mirroring.evidence import Evidence, compare_classes, has_sided_keypoints
from edgewise.data.mirroring.sampling import sample_objects
from edgewise.data.records import Records
from edgewise.errors import some
from edgewise.structures import Category


class Mirror(NamedTuple):
    """What one kind of flip does to each class."""

    labels: np.ndarray  # int64 (classes,): each class's label in the flipped image
    forbidden: np.ndarray  # bool (classes,): an image that shows such a class is never flipped

    @classmethod
    def by_name(cls, categories: Sequence[Category]) -> "Mirror":
        """Swap classes whose names differ in left and right, and forbid other sided names."""
        forbidden = np.isin(np.arange(len(categories)), one_sided_labels(categories))
        return cls(mirrored_labels(categories), forbidden)


class Mirrors(NamedTuple):
    """What the two flips do. None stands for a flip that changes no class."""

    horizontal: Mirror | None = None
    vertical: Mirror | None = None

    def describe(self, categories: Sequence[Category]) -> list[str]:
        """Return log lines that name the classes which a flip swaps, or which are not flipped."""
        names = [category.name for category in categories]
        lines = []
        for flip, mirror in zip(("flip", "vertical flip"), self, strict=True):
            if mirror is None:
                continue
            swaps = enumerate(mirror.labels.tolist())
            if pairs := [f"{names[one]} and {names[other]}" for one, other in swaps if one < other]:
                lines.append(f"A {flip} swaps these classes: {some(pairs)}.")
            if lone := [names[label] for label in np.flatnonzero(mirror.forbidden)]:
                lines.append(
                    f"A {flip} could make the labels of these classes wrong, so images that show "
                    f"them get none: {some(lone)}."
                )
        return lines


def find_mirrors(dataset: Dataset, augmentation: AugmentConfig, keypoints: bool = True) -> Mirrors:
    """Decide what each flip that `augmentation` uses does to a split's classes.

    The result is the same on every call. `keypoints` says whether keypoints will be learnt.
    """
    records = dataset.records
    chances = (augmentation.flip, augmentation.flip_vertical)
    needs_pictures = len(records.categories) > 1 or one_sided_labels(records.categories)
    sample = sample_objects(dataset) if any(chances) and needs_pictures else None
    mirrors: list[Mirror | None] = [None, None]
    for axis in np.flatnonzero(chances).tolist():
        mirror = Mirror.by_name(records.categories)
        if sample and (evidence := compare_classes(sample, axis)):
            mirror = _corrected(mirror, evidence)
        if keypoints:
            mirror.forbidden[_with_unpaired_keypoints(records, axis)] = True
        mirrors[axis] = mirror
    horizontal, vertical = mirrors
    if horizontal and vertical:  # the vertical flip comes second, and may meet a swapped class
        vertical.forbidden[:] |= vertical.forbidden[horizontal.labels]
    return Mirrors(horizontal, vertical)


def _corrected(named: Mirror, evidence: Evidence) -> Mirror:
    """Return the mirror that the names suggest, overruled wherever the pictures can decide."""
    labels, forbidden = named.labels.copy(), named.forbidden.copy()
    sampled = evidence.labels.tolist()
    row_of = {label: row for row, label in enumerate(sampled)}
    has_one_twin = evidence.twins.sum(1) == 1
    forbidden[evidence.labels[evidence.symmetric]] = False
    for row, label in enumerate(sampled):
        twin = int(evidence.twins[row].argmax())
        namesake = row_of.get(int(named.labels[label]), row)
        if has_one_twin[row] and has_one_twin[twin]:
            labels[label], forbidden[label] = sampled[twin], False
        elif evidence.confused[row, namesake] and not evidence.distinct[row, namesake]:
            continue  # the names settle what the pictures suggest
        elif evidence.confused[row].any():
            labels[label], forbidden[label] = label, True
        elif evidence.distinct[row, namesake]:
            labels[label] = label
    # A class whose namesake turned out to be something else has nothing to be swapped with.
    abandoned = np.flatnonzero(labels[labels] != np.arange(len(labels)))
    labels[abandoned], forbidden[abandoned] = abandoned, True
    return Mirror(labels, forbidden)


def _with_unpaired_keypoints(records: Records, axis: int) -> list[int]:
    """Return the classes whose keypoints have sides, although nothing says which ones to swap."""
    labels = []
    for label in np.unique(records.objects.labels[records.objects.keypoint_counts > 1]).tolist():
        skeleton = records.categories[label].skeleton
        has_pairs = skeleton and skeleton.mirror != tuple(range(len(skeleton.mirror)))
        if not has_pairs and has_sided_keypoints(records, label, axis):
            labels.append(label)
    return labels

"""Deciding which labels are evidence for a gate, and whether a passed gate had enough of them."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from edgewise.data.dataset import Dataset
from edgewise.data.records import Records
from edgewise.data.sources.spec import MOST_TRAINED_ON
from edgewise.errors import some
from edgewise.evaluation.metrics import gated_metrics
from edgewise.runs.result import Metrics
from edgewise.structures import BBOX, CLASS, KEYPOINTS, SEGM, Category

log = logging.getLogger(__name__)

MIN_LABELLED_IMAGES = 10
_MIN_SCORE = 0.05  # with a main metric below this, even a broken build would lose too little
_MIN_CHECKED_SHARE = 2 / 3  # of the model's classes must have validation objects
_LABELS = {BBOX: "boxes", SEGM: "masks", KEYPOINTS: "keypoints", CLASS: "a class"}


@dataclass(frozen=True)
class Evidence:
    """How much validation data the gate covered."""

    images: int
    objects: int
    classes: int  # how many classes the model has
    unchecked_classes: list[str]  # the model's classes that have no validation objects
    trained_on_images: int | None  # None if the model's training images are not known
    shortfalls: list[str]  # a clause for each reason why the evidence is not enough

    @classmethod
    def weigh(
        cls,
        records: Records,
        categories: Sequence[Category],
        labels: np.ndarray,
        reference: Metrics,
        max_drop: float,
        trained_on: int | None,
        kinds: Sequence[str],
        model_labelled: str = "",
    ) -> "Evidence":
        """Count the validation images, objects and classes, and list any shortfalls.

        `labels` gives each of the model's `categories` its label in `records`, or -1. `reference`
        is the checkpoint's scores, and `kinds` lists the model's outputs, such as `bbox`.
        `model_labelled` is the `model_label_warning` of the images.
        """
        real = ~records.objects.crowd
        counts = np.bincount(records.objects.labels[real], minlength=len(records.categories))
        unchecked = [
            category.name
            for category, label in zip(categories, labels.tolist(), strict=True)
            if label < 0 or counts[label] == 0
        ]
        shortfalls = [model_labelled] if model_labelled else []
        for kind in kinds:
            labelled = _count_labelled_images(records, kind)
            if labelled < MIN_LABELLED_IMAGES:
                shortfalls.append(
                    f"the gate needs {MIN_LABELLED_IMAGES} validation images with "
                    f"{_LABELS[kind]}, and had {labelled}"
                )
        classes = len(categories)
        if classes - len(unchecked) < _MIN_CHECKED_SHARE * classes:
            shortfalls.append(
                f"{len(unchecked)} of the model's {classes} classes have no validation objects"
            )
        if leakage := leakage_warning(trained_on, len(records)):
            shortfalls.append(leakage)
        # A classifier gets this much by always naming the commonest class.
        by_guessing = counts.max() / len(records) if records.classifies else 0
        for name in gated_metrics(reference):
            value = reference[name] or 0
            if value < _MIN_SCORE or value <= by_guessing + max_drop:
                shortfalls.append(
                    f"the checkpoint's {name} of {value:.4f} is too low to reveal a broken build"
                )
        return cls(len(records), int(counts.sum()), classes, unchecked, trained_on, shortfalls)

    def describe(self) -> dict[str, Any]:
        """Return the evidence as the bundle's manifest stores it."""
        return {name: value for name, value in asdict(self).items() if name != "shortfalls"}

    def __str__(self) -> str:
        checked = self.classes - len(self.unchecked_classes)
        words = (
            f"The evidence covers {self.images:,} images, {self.objects:,} objects and "
            f"{checked} of {self.classes} classes."
        )
        if self.unchecked_classes:
            words += f" Not checked: {some(self.unchecked_classes)}."
        if self.trained_on_images is None:
            words += " It is not known whether the model was trained on any of these images."
        return words


def _count_labelled_images(records: Records, kind: str) -> int:
    objects = records.objects
    labelled = ~objects.crowd
    if kind == SEGM:
        labelled &= objects.masks.lengths > 0
    elif kind == KEYPOINTS:
        labelled &= objects.keypoint_counts > 0
    return len(np.unique(objects.images[labelled]))


def leakage_warning(trained_on: int | None, images: int) -> str:
    """Return a warning clause if too many validation images were trained on, or else no text."""
    if trained_on is None or trained_on <= MOST_TRAINED_ON * images:
        return ""
    return f"the model was trained on {trained_on:,} of the {images:,} validation images"


def remainder_warning(compared: int, images: int) -> str:
    """Return a warning clause if leaving images out made a split too small, or else no text."""
    if not compared < MIN_LABELLED_IMAGES <= images:
        return ""
    return (
        f"only {compared} of the {images:,} images are new to both models and labelled by a "
        f"person, and a gate needs {MIN_LABELLED_IMAGES}"
    )


def without_model_labels(dataset: Dataset, kinds: Sequence[str]) -> Dataset:
    """Leave out the images whose labels of these `kinds` are still as a model wrote them.

    A model agrees with its own labels, so they are no evidence. If too few other labelled images
    remain for a gate, all the images are kept, and `model_label_warning` then says so.
    """
    is_model_labelled = dataset.model_labelled(kinds)
    if not is_model_labelled.any():
        return dataset
    rest = dataset.take(np.flatnonzero(~is_model_labelled))
    if len(np.unique(rest.records.objects.images)) < MIN_LABELLED_IMAGES:
        return dataset
    log.info(
        "%d of the %d images are still model-labelled, so only the others count as evidence.",
        is_model_labelled.sum(),
        len(dataset),
    )
    return rest


def model_label_warning(dataset: Dataset | None, kinds: Sequence[str]) -> str:
    """Return a warning clause if any image's labels are still a model's, or else no text."""
    if dataset is None or not (count := int(dataset.model_labelled(kinds).sum())):
        return ""
    return (
        f"{count:,} of the {len(dataset):,} scored images are model-labelled, and a gate needs "
        f"{MIN_LABELLED_IMAGES} whose labels a person has made or corrected"
    )

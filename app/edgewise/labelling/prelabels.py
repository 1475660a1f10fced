"""Turning a model's detections into pre-labels, which are labels for people to correct."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from edgewise.data.formats.shapes import upright_box
from edgewise.data.sources.shaping import ClassChoice
from edgewise.inference import Predictor
from edgewise.labelling.duplicates import distinct
from edgewise.labelling.outlines import outlines_of
from edgewise.runner.postprocess.boxes import nms
from edgewise.runner.postprocess.detections import FAINTEST_SHARE
from edgewise.runner.postprocess.limits import FAINT_SCORE
from edgewise.runner.thresholds import labels_switched_on
from edgewise.structures import CLASS, Category, Detections, LoadedImage, Size, as_image
from edgewise.structures.masks import box_outline

MODEL_LABELLED = "Model-labelled by Edgewise. No person has checked these labels."

_MERGED_IOU = 0.6
_MIN_VISIBILITY = 0.5
_VISIBLE = 2  # COCO's flag for a visible keypoint


@dataclass(frozen=True)
class PreLabel:
    """One predicted object, in pixels, clipped to its image. A classifier's box is the image."""

    label: int
    score: float
    box: list[float]  # xywh; for an object with a mask, the box around the mask
    outlines: list[np.ndarray] = field(default_factory=list)  # (corners, 2) for each part of a mask
    keypoints: np.ndarray | None = None  # (k, 3): x, y and COCO's flag; zeros where unseen


@dataclass(frozen=True)
class LabelledImage:
    """An image in the new data set, with its pre-labels."""

    name: str  # the name of its file in the new data set
    size: Size
    objects: list[PreLabel]
    source: str  # the file or video frame that it came from
    reason: str  # why it was picked; empty without `task.pick`
    unsure: Sequence[PreLabel] = ()  # what may be objects; they are recorded, but are not labels


@dataclass(frozen=True)
class LabelledSet:
    """The pre-labelled images, their classes, and their kinds of label, such as boxes or masks."""

    images: Sequence[LabelledImage]
    categories: Sequence[Category]
    kinds: Sequence[str]

    def with_only(self, labels: Sequence[int]) -> "LabelledSet":
        """Return the set with only the classes at `labels`, which are numbered anew."""
        new = {old: label for label, old in enumerate(labels)}

        def kept(objects: Sequence[PreLabel]) -> list[PreLabel]:
            return [replace(each, label=new[each.label]) for each in objects if each.label in new]

        images = [
            replace(image, objects=kept(image.objects), unsure=kept(image.unsure))
            for image in self.images
        ]
        return LabelledSet(images, [self.categories[label] for label in labels], self.kinds)


class Findings(NamedTuple):
    """An image's detections, divided into those that become labels and those that do not."""

    sure: Detections
    unsure: Detections  # these have only boxes

    @classmethod
    def of(cls, found: Detections, is_label: np.ndarray) -> "Findings":
        """Divide detections by a bool (n,) mask of those that become labels."""
        return cls(found.take(is_label), joined_boxes(found.take(~is_label)))


def joined_boxes(*parts: Detections) -> Detections:
    """Return the boxes, confidences and labels of all the parts, without masks or keypoints."""
    columns = zip(*((part.boxes, part.scores, part.labels) for part in parts), strict=True)
    boxes, scores, labels = map(np.concatenate, columns)
    return Detections(boxes, scores, labels)


class Labeller:
    """Runs a model, and keeps the detections of the user's chosen classes and confidence.

    `agnostic_nms` says which detections are duplicates, as in `duplicates.distinct`.

    Attributes:
        categories: The classes left by `dataset.classes` and `dataset.rename`, each name once.
        new_labels: For each of the model's labels, its index in `categories`, or -1 if dropped.
        thresholds: The confidence threshold for each of the model's labels.
    """

    def __init__(
        self,
        model: Predictor,
        choice: ClassChoice,
        threshold: float | None,
        agnostic_nms: bool | None = None,
    ) -> None:
        self.model = model
        self._agnostic_nms = agnostic_nms
        self.thresholds = np.array(model.thresholds, float)
        if threshold is not None:
            self.thresholds[labels_switched_on(model.thresholds)] = threshold
        choice.check([category.name for category in model.categories])
        names = [choice.name_of(category.name) for category in model.categories]
        by_name: dict[str, Category] = {}
        for category, name in zip(model.categories, names, strict=True):
            if name is not None:
                by_name.setdefault(name, replace(category, name=name))
        self.categories = list(by_name.values())
        # Labelling tools need integer ids, and CVAT reads 0 as "no class".
        if not all(isinstance(each.id, int) and each.id > 0 for each in self.categories):
            self.categories = [replace(each, id=at) for at, each in enumerate(self.categories, 1)]
        positions = {name: label for label, name in enumerate(by_name)}
        self.new_labels = np.array([-1 if name is None else positions[name] for name in names])
        self._merges_classes = np.count_nonzero(self.new_labels >= 0) > len(self.categories)
        faintest = np.minimum(FAINTEST_SHARE * self.thresholds, FAINT_SCORE)
        self._min_scores = np.where(self.new_labels >= 0, faintest, np.inf)
        self._narrowed = model.narrowed(self._min_scores)

    def as_model_sees(self, image: LoadedImage) -> LoadedImage:
        """Return the image, set to scale 16-bit or float pixels as they were in training."""
        return as_image(image, value_range=self.model.preprocessing.get("range"))

    def predict(self, image: LoadedImage) -> Detections:
        """Return the chosen classes' detections, even faint ones, with the model's own labels."""
        found = self._narrowed.predict([image])[0]
        return found.take(self.new_labels[found.labels] >= 0)

    def detect(self, image: LoadedImage) -> tuple[Detections, np.ndarray]:
        """Return an image's distinct detections, and which reach their threshold, as bool (n,).

        The detections' labels index `categories`, and those that reach their threshold come first.
        """
        found = self.predict(image)
        found = found.above(self.thresholds if found.kind == CLASS else self._min_scores)
        is_label = (found.scores >= self.thresholds[found.labels]) | (found.kind == CLASS)
        labels = self.new_labels[found.labels]
        found = found._replace(labels=labels, categories=self.categories, thresholds=0)
        if found.kind == CLASS:
            return found, is_label
        rows = np.argsort(~is_label, kind="stable")
        if self._merges_classes:  # two merged classes may find one object
            rows = rows[nms(found.xyxy[rows], found.labels[rows], _MERGED_IOU)]
        rows = rows[distinct(found.take(rows), self._agnostic_nms)]
        return found.take(rows), is_label[rows]

    def without_duplicates(self, findings: Findings) -> Findings:
        """Remove any duplicates that arose when tracking added labels or changed their classes."""
        sure = findings.sure
        return findings._replace(sure=sure.take(distinct(sure, self._agnostic_nms)))


def as_prelabels(found: Detections, size: Size) -> list[PreLabel]:
    """Return detections as pre-labels, without any box that lies wholly outside the image."""
    if found.kind == CLASS:
        best = found.best(1)
        return [
            PreLabel(label, score, [0, 0, *size])
            for label, score in zip(best.labels.tolist(), best.scores.tolist(), strict=True)
        ]
    objects = []
    for index, corners in enumerate(found.xyxy.reshape(-1, 2, 2).clip(0, size).round(2)):
        box = upright_box(corners).box
        if min(box[2:]) <= 0:
            continue
        outlines = []
        if found.masks is not None:
            outlines = outlines_of(found.masks[index]) or [box_outline(box)]
            box = upright_box(np.vstack(outlines)).box
        keypoints = None if found.keypoints is None else _flagged(found.keypoints[index], size)
        score = round(float(found.scores[index]), 4)
        objects.append(PreLabel(int(found.labels[index]), score, box, outlines, keypoints))
    return objects


def _flagged(keypoints: np.ndarray, size: Size) -> np.ndarray:
    places = keypoints[:, :2].clip(0, size).round(2)
    flagged = np.column_stack([places, np.full(len(places), _VISIBLE)])
    return flagged * (keypoints[:, 2:] >= _MIN_VISIBILITY)

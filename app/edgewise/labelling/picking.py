"""Choosing the unlabelled images whose labels would teach a model the most."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edgewise.data.dataset import Dataset
from edgewise.data.image_facts import image_signatures, short_digest, signature
from edgewise.data.quality.copies import Pictures
from edgewise.data.quality.similarity import NEAR, max_similarity, unit_vectors
from edgewise.data.sources.training_images import read_training_images
from edgewise.errors import InputError, counted
from edgewise.labelling.copies import CopyFinder
from edgewise.labelling.pool import Place, Pool
from edgewise.labelling.prelabels import Labeller
from edgewise.runner.postprocess.detections import MIN_UNCERTAINTY, uncertainties
from edgewise.structures import EncodedImage, ImageError, LoadedImage

log = logging.getLogger(__name__)

_LEAST_GAIN = 1e-6  # lets dissimilarity decide between images in which nothing is uncertain
_LEAST_NOVELTY = 1e-4  # lets uncertainty decide between images whose signatures are equal


class ImageUncertainty(NamedTuple):
    """An image's signature, for finding similar images, and how unsure the model is about it."""

    signature: bytes
    by_class: np.ndarray  # (classes,): the summed uncertainty of each class's detections
    uncertain_detections: int


def pick_from_pool(
    labeller: Labeller, pool: Pool, labelled: Sequence[Dataset], count: int
) -> dict[Place, str]:
    """Choose up to `count` images to label. Return why each was chosen, by its place, best first.

    Images that the model was trained on are skipped. `labelled` lists the training split first.
    """
    objects: Counter[str] = Counter()
    for training in labelled[:1]:
        for each, number in zip(training.categories, training.records.class_counts(), strict=True):
            objects[each.name] += number
    class_counts = {category.name: objects[category.name] for category in labeller.categories}
    signatures = [each for dataset in labelled for each in image_signatures(dataset)]

    seen = set(read_training_images(labeller.model.provenance))
    candidates: dict[Place, ImageUncertainty] = {}
    total = 0
    with CopyFinder(list(map(Pictures.of, labelled))) as copies:
        for item in pool.read("Choosing"):
            total += 1
            if isinstance(item.image, EncodedImage):
                digest = short_digest(item.image.data)
                if digest in seen:
                    continue
                seen.add(digest)
            try:
                image = labeller.as_model_sees(item.image)
                measured = _measure(labeller, image)
                copies.add(image)
                candidates[item.place] = measured
            except ImageError as error:
                pool.fail(error)
        reasons = pick(list(candidates.values()), signatures, class_counts, count, copies.is_copy)
    if not reasons and not pool.failures:
        raise InputError(
            f"All {total:,} images already have labels. Give other images, or leave task.pick out."
        )
    log.info("Picked %d of %d images.", len(reasons), total)
    if len(reasons) < min(count, total):
        log.info("The other images already have labels, are copies, or cannot be read.")
    places = list(candidates)
    return {places[index]: reason for index, reason in reasons.items()}


def _measure(labeller: Labeller, image: LoadedImage) -> ImageUncertainty:
    found = labeller.predict(image)
    doubts = uncertainties(found, labeller.thresholds)
    by_class = np.bincount(labeller.new_labels[found.labels], doubts, len(labeller.categories))
    return ImageUncertainty(signature(image), by_class, int((doubts >= MIN_UNCERTAINTY).sum()))


def pick(
    candidates: Sequence[ImageUncertainty],
    labelled_signatures: Sequence[bytes],
    class_counts: dict[str, int],
    count: int,
    is_copy: Callable[[int, Sequence[int]], bool],
) -> dict[int, str]:
    """Return the indices of up to `count` candidates with their reasons, the most useful first.

    Each step takes the most uncertain image. Uncertainty counts for less in a class that has many
    labels in `class_counts`, and in an image that resembles a labelled or already picked image.
    Near-duplicates are taken last. A candidate is never taken if `is_copy(candidate, picked)`.
    """
    if not candidates:
        return {}
    names = list(class_counts)
    vectors = unit_vectors([each.signature for each in candidates])
    doubts = np.array([each.by_class for each in candidates])
    nearest = max_similarity(vectors, unit_vectors(labelled_signatures))
    labels = np.array(list(class_counts.values())) + 1.0
    reasons: dict[int, str] = {}
    is_left = np.ones(len(candidates), bool)
    while len(reasons) < count and is_left.any():
        is_distinct = is_left & (nearest < NEAR)
        allowed = np.flatnonzero(is_distinct if is_distinct.any() else is_left)
        gains = np.log1p(doubts / labels)
        worth = (gains.sum(axis=1) + _LEAST_GAIN) * (1 - nearest).clip(min=_LEAST_NOVELTY)
        for best in allowed[np.argsort(-worth[allowed], kind="stable")].tolist():
            is_left[best] = False
            if not is_copy(best, list(reasons)):
                break
        else:
            continue
        reasons[best] = _reason(candidates[best], names[gains[best].argmax()], float(nearest[best]))
        labels += doubts[best]
        nearest = np.maximum(nearest, max_similarity(vectors, vectors[[best]]))
    return reasons


def _reason(image: ImageUncertainty, name: str, nearest: float) -> str:
    doubt = "little is uncertain"
    if image.uncertain_detections:
        detections = counted(image.uncertain_detections, "uncertain detection")
        doubt = f"{detections}, teaching most about {name}"
    if nearest >= NEAR:
        return f"{doubt}; a near-duplicate, picked because no distinct image is left"
    return f"{doubt}; unlike the labelled and picked images (likeness {nearest:.2f})"

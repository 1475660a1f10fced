"""`DatasetSpec`: a data set's settings, as the config gives them and a checkpoint stores them.

It also chooses the images that a trained model is scored on, which exclude those it has seen.
"""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from edgewise.config.components import build
from edgewise.config.schema.components import CocoDataset, FolderDataset, RootedDataset
from edgewise.config.schema.rules import Component, as_texts
from edgewise.data.dataset import Dataset, Split, cached_on_disk
from edgewise.data.image_facts import SKETCH_LENGTH
from edgewise.data.quality.copies import Pictures, Thumbnail, find_copies
from edgewise.data.sources import DataSource
from edgewise.data.sources.joining import JoinedSource
from edgewise.data.sources.training_images import SketchesByDigest, read_training_images
from edgewise.errors import InputError, some
from edgewise.runner.redaction import masked
from edgewise.storage import normalise, storage_for

log = logging.getLogger(__name__)

MOST_TRAINED_ON = 0.1  # a score means nothing if a larger share of its images was trained on


@dataclass(frozen=True)
class DatasetSpec:
    """A `dataset` option with its keys. The data is opened once, when it is first needed."""

    option: str  # such as `coco`
    settings: Component
    cache: str  # `loader.cache`, for images on S3
    disk_gb: float  # `loader.disk_gb`
    # The data that the model was trained on, whose pixels decide what is a copy of its images.
    origin: "DatasetSpec | None" = None
    copy_of: str | None = None  # in a SageMaker job, the S3 prefix that the data was copied from
    ancestry: Mapping[str, Any] | None = None  # the provenance of a model that is fine-tuned

    @cached_property
    def source(self) -> DataSource:
        """The opened data set."""
        return open_source(self.settings)

    def unopened(self) -> "DatasetSpec":
        """Return a copy without the opened data, which is cheap to send to another process."""
        return replace(self)

    def with_keypoints(self) -> "DatasetSpec":
        """Return the same data set, but preferring its file of keypoint labels if it has one."""
        if isinstance(self.settings, CocoDataset) and not self.settings.keypoints:
            return replace(self, settings=replace(self.settings, keypoints=True))
        return self

    def cached(self, dataset: Dataset) -> Dataset:
        """Give a remote split the disk cache that the loader's settings ask for."""
        return cached_on_disk(dataset, self.cache, self.disk_gb)

    def for_training(self) -> tuple[Dataset, Dataset]:
        """Return the images to train on, and those to score on, which no ancestor has seen."""
        training, validation = self.source.for_training()
        validation = self.cached(validation)
        if self.ancestry and getattr(self.settings, "split_version", None) != 1:
            validation = self.unseen(validation, self.ancestry)
        return training, validation

    def split(self, name: Split, provenance: Mapping[str, Any], whole: bool = False) -> Dataset:
        """Return a split to score a model on. `provenance` is the model's training record.

        Except in `train`, the model's training images are left out, unless `whole` is set.
        """
        if name == "val":
            return self.validation(provenance, whole)
        dataset = self.cached(self.source.open(name))
        return dataset if whole or name == "train" else self.unseen(dataset, provenance)

    def validation(self, provenance: Mapping[str, Any], whole: bool = False) -> Dataset:
        """Return the images to score a model on. `provenance` is the model's training record.

        The model's training images and their copies are left out, unless `whole` is set. A lone
        validation split is only divided for a model that was trained on it, even if it has moved.
        """
        source = self.source
        location = _location(provenance.get("dataset"))
        # A bundle that was copied away from its run does not say where its data was.
        may_be_own = location in ([None] * 3, _location(self.describe()))
        if source.splits() == ("val",) and not may_be_own:
            dataset = self.cached(source.open("all"))
            seen = self._was_trained_on(dataset, provenance)
            if seen is not None and MOST_TRAINED_ON < seen.mean() < 1:
                dataset = dataset.take(np.flatnonzero(~source.seams()))
        else:
            dataset = self.cached(source.held_out())
        return dataset if whole else self.unseen(dataset, provenance)

    def unseen(self, dataset: Dataset, provenance: Mapping[str, Any]) -> Dataset:
        """Return `dataset` without a model's training images, or whole if it has no others."""
        seen = self._was_trained_on(dataset, provenance)
        if seen is None or seen.all() or not seen.any():
            return dataset
        log.info(
            "The model was trained on %d of these %d images, or on copies of them, so only the "
            "others are scored.",
            seen.sum(),
            len(dataset),
        )
        return dataset.take(np.flatnonzero(~seen))

    def count_trained_on(self, dataset: Dataset, provenance: Mapping[str, Any]) -> int | None:
        """Count and warn of the images in `dataset` that trained the model. None means unknown."""
        trained_on = self._was_trained_on(dataset, provenance)
        if trained_on is None:
            return None
        names = list(map(dataset.records.images.describe, np.flatnonzero(trained_on).tolist()))
        if names:
            log.warning(
                "The model is trained on %d of the %d images that it is scored on, which inflates "
                "its score: %s. Remove them from the training or the scored split.",
                len(names),
                len(dataset),
                some(names, 3),
            )
        return len(names)

    def training_images_of(self, provenance: Mapping[str, Any]) -> SketchesByDigest:
        """Return a model's training images. The result is empty if they are unknown.

        What an older checkpoint does not list is taken from its data set, if that can be read.
        """
        listed = read_training_images(provenance)
        unsketched = {digest for digest, sketch in listed.items() if sketch is None}
        if listed and not unsketched:
            return listed
        pictures = self._training_split_of(provenance, may_download=not listed)
        found = zip(pictures.digests, pictures.sketches, strict=True) if pictures else ()
        return listed | {key: sketch for key, sketch in found if not listed or key in unsketched}

    def describe(self) -> dict[str, Any]:
        """Return the `dataset` settings to store in a checkpoint, with all paths made absolute."""
        values = asdict(self.settings)
        del values["_target_"]
        if isinstance(self.settings, RootedDataset):
            # In a training job the root is a copy, which will be gone when the model is used.
            roots = [normalise(each) for each in as_texts(self.copy_of or self.settings.root)]
            values["root"] = roots if len(roots) > 1 else next(iter(roots), None)
        if isinstance(self.settings, CocoDataset | FolderDataset) and not values["root"]:
            for paths in (values["train"], values["val"], values["test"]):
                paths.update({key: normalise(path) for key, path in paths.items() if path})
        return {"option": self.option, "settings": masked(values)}

    def _was_trained_on(self, dataset: Dataset, provenance: Mapping[str, Any]) -> np.ndarray | None:
        """Return a bool (images,) mask of the model's training images, or None if unknown."""
        known = self.training_images_of(provenance)
        if not known:
            return None
        digests = list(known)
        unknown = np.full(SKETCH_LENGTH, np.nan, np.float32)
        sketches = np.array([unknown if each is None else each for each in known.values()])

        @cache
        def at_hand() -> tuple[Pictures | None, dict[bytes, int]]:
            pictures = self._training_split_of(provenance, may_download=False)
            own_digests = pictures.digests if pictures else ()
            return pictures, {digest: place for place, digest in enumerate(own_digests)}

        def thumbnail(index: int) -> Thumbnail | None:
            pictures, places = at_hand()
            place = places.get(digests[index])
            return None if pictures is None or place is None else pictures.thumbnail(place)

        originals = find_copies(Pictures.of(dataset), Pictures(digests, sketches, thumbnail))
        return np.array([bool(each) for each in originals], bool)

    def _training_split_of(
        self, provenance: Mapping[str, Any], may_download: bool
    ) -> Pictures | None:
        """Return the training split of a model's own data set, or None if it is not at hand."""
        stated = self.origin.describe() if self.origin else None
        if self.describe() in (provenance.get("dataset"), stated):
            return self._training_pictures
        if self.origin is None:
            return None
        roots = as_texts(getattr(self.origin.settings, "root", None))
        if not may_download and any(storage_for(root).remote for root in roots):
            return None
        return self.origin._training_pictures

    @cached_property
    def _training_pictures(self) -> Pictures | None:
        with suppress(InputError):
            return Pictures.of(self.cached(self.source.possible_training_images()))
        return None


def open_source(settings: Component) -> DataSource:
    """Build the source for a `dataset` option. Several roots are opened separately and joined."""
    if not isinstance(settings, RootedDataset):
        return build(settings)
    keys, given = asdict(settings), as_texts(settings.root)
    if len(given) < 2:
        return build(keys | {"root": next(iter(given), None)})
    roots = [normalise(root) for root in given]
    if len(set(roots)) < len(roots):
        raise InputError(f"dataset.root lists a folder twice: {some(roots)}. Remove one.")
    shaping = {name: keys.pop(name) for name in ("classes", "rename", "range")}
    shaping["split_version"] = keys["split_version"]
    return JoinedSource({root: build(keys | {"root": root}) for root in roots}, **shaping)


def _location(described: object) -> list[object] | None:
    """Return the data's paths in a stored `DatasetSpec.describe()`, or None if it has none."""
    settings = described.get("settings") if isinstance(described, dict) else None
    if not isinstance(settings, dict) or "val_fraction" not in settings:
        return None
    return [settings.get(key) for key in ("root", "train", "val")]

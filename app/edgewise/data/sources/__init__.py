"""`DataSource`, which every `dataset` option builds.

The sources are in files.py, shards.py and joining.py, and spec.py builds one from the config.
splitting.py divides a data set that has only one split.
"""

import logging
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from edgewise.config.schema.components import RootedDataset
from edgewise.config.schema.rules import as_texts
from edgewise.data.dataset import SPLITS, Dataset, Split
from edgewise.data.notes import Note, Notes, announce
from edgewise.data.records import Records
from edgewise.data.sources.shaping import ClassChoice, choose_range, note_unsuited_pixels
from edgewise.data.sources.splitting import GAP, TRAIN, VAL, choose_sides, separate
from edgewise.errors import InputError, suggest
from edgewise.runner.imaging import ValueRange

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Survey:
    """A split together with notes on its faults. Faulty labels are left out of `dataset`."""

    dataset: Dataset
    origin: str  # the split's format and location, in words
    notes: list[Note] = field(default_factory=list)
    unusable: frozenset[int] = frozenset()  # indices of missing, corrupt or wrong-sized images
    image_folder: str | None = None  # the folder of the images, if they are separate files


class DataSource(ABC):
    """The splits of a data set, each of which is only read when it is asked for.

    `open` returns a split for training or validation, and divides a data set that has only one
    split. `stored` returns a whole split as the files give it, `labels` returns only that split's
    labels, and `examine` also returns its faults. All four apply `dataset.classes` and
    `dataset.rename`. A subclass implements `all_splits` and `survey`.
    """

    def __init__(self, settings: RootedDataset) -> None:
        self._settings = settings
        self._class_choice = ClassChoice.of(as_texts(settings.classes), settings.rename)
        self._stored: dict[Split, Dataset] = {}
        self._automatic_range: ValueRange | None = None

    @abstractmethod
    def all_splits(self) -> tuple[Split, ...]:
        """Return the stored splits in the order train, val, test. One of the first two exists."""

    @abstractmethod
    def survey(self, split: Split, thorough: bool = False) -> Survey:
        """Read a stored split, and return its faults as notes instead of raising them.

        With `thorough`, the notes list every item. An implementation begins with `require_stored`.
        """

    def left_out(self) -> list[Note]:
        """Return notes on the files in the data set that no split uses."""
        return []

    def splits(self) -> tuple[Split, ...]:
        """Return the stored splits that training uses: `train`, `val` or both."""
        return tuple(split for split in self.all_splits() if split != "test")

    def has_test_split(self) -> bool:
        """Return whether there is a separate test split. Nothing is trained or tuned on it."""
        return "test" in self.all_splits()

    def require_stored(self, split: Split) -> None:
        """Raise InputError unless the data set's files include this split."""
        if split not in self.all_splits():
            raise InputError(f"No split {split!r} was found. {suggest(str(split), self.splits())}")

    def examine(self, split: Split, thorough: bool = False) -> Survey:
        """Return a split's `survey` after `dataset.classes`, `rename` and `range` are applied."""
        survey = self.survey(split, thorough)
        dataset = replace(survey.dataset, records=self._choose_classes(survey.dataset.records))
        if self._class_choice and dataset.records.classifies:
            kept = dataset.records.objects.images  # a classifier cannot use the other images
            unusable = np.flatnonzero(np.isin(kept, list(survey.unusable))).tolist()
            survey = replace(survey, unusable=frozenset(unusable))
            dataset = dataset.take(kept)
        notes = Notes(split)
        if self._settings.range in (None, "full"):
            note_unsuited_pixels(dataset, self._settings.range == "full", notes)
        dataset = replace(dataset, value_range=self._choose_range(split, survey.dataset))
        return replace(survey, dataset=dataset, notes=[*survey.notes, *notes])

    def stored(self, split: Split) -> Dataset:
        """Read the whole of a stored split. Repairs are logged, and a fault raises InputError."""
        if split not in self._stored:
            survey = self.examine(split)
            log.info("%s: %s (%s)", split, survey.dataset.records.summary(), survey.origin)
            announce(survey.notes)
            self._stored[split] = survey.dataset
            if split in self.splits() and self._stored.keys() >= set(self.splits()):
                announce(self.left_out())
        return self._stored[split]

    def labels(self, split: Split) -> Records:
        """Read a stored split's labels, without touching its images if that is possible."""
        return self.stored(split).records

    def images_if_at_hand(self, split: Split) -> Dataset | None:
        """Read a split to illustrate a report, or return None if its images are unavailable."""
        try:
            survey = self.examine(split)
        except InputError:
            return None
        return survey.dataset if len(survey.unusable) < len(survey.dataset) else None

    def open(self, split: Split | Literal["all"]) -> Dataset:
        """Open `train`, `val`, or `test` if there is one. Any other split raises InputError.

        If only one split is stored, it is divided into `train` and `val`, and `all` is the whole of
        it. `train` leaves out the copies of images in `val`.
        """
        if split == "train":
            return self._training
        if split == "val":
            return self.held_out()
        if split == "all":
            if len(self.splits()) > 1:
                raise InputError('Only data with one split opens as "all". Open "train" or "val".')
            return self.stored(self.splits()[0])
        if split in self.all_splits():
            return self.stored(split)
        if split == "test":
            raise InputError(
                "This data has no test split. Name its labels as dataset.test.annotations, or "
                "with dataset=folder its images as dataset.test.images."
            )
        raise InputError(f"There is no split {split!r} to open. {suggest(str(split), SPLITS)}")

    def held_out(self) -> Dataset:
        """Return the validation images for a model that was trained on `open("train")`."""
        return self.stored("val") if self.splits() == SPLITS else self._divided[1]

    def for_training(self) -> tuple[Dataset, Dataset]:
        """Return the images to train on, and the images to score that training on."""
        return self._training, self._separated[1]

    def possible_training_images(self) -> Dataset:
        """Return the training split before its copies of validation images are left out.

        If the files have a training split of their own, its notes are neither logged nor raised.
        """
        if self.splits() != SPLITS:
            return self._divided[0]
        return self._stored.get("train") or self.examine("train").dataset

    def count_copies_left_out(self) -> int:
        """Return how many images `for_training` leaves out, as the other split has copies."""
        return sum(map(len, self._unseparated)) - sum(map(len, self._separated))

    def seams(self) -> np.ndarray:
        """Return a bool mask of the video frames that dividing the only split leaves unused."""
        return self._sides == GAP

    def divide(self, whole: Dataset) -> tuple[Dataset, Dataset]:
        """Divide one split into a training split and a validation split."""
        return _parts(whole, choose_sides(whole, self._settings))

    @cached_property
    def _sides(self) -> np.ndarray:
        return choose_sides(self.open("all"), self._settings)

    @cached_property
    def _divided(self) -> tuple[Dataset, Dataset]:
        return _parts(self.open("all"), self._sides)

    @property
    def _unseparated(self) -> tuple[Dataset, Dataset]:
        if self.splits() == SPLITS:
            return self.stored("train"), self.stored("val")
        return self._divided

    @cached_property
    def _separated(self) -> tuple[Dataset, Dataset]:
        if self._settings.split_version == 1:
            return self._unseparated
        return separate(*self._unseparated)

    @cached_property
    def _training(self) -> Dataset:
        dataset = self._separated[0]
        return replace(dataset, records=dataset.records.without_placeholders())

    def _choose_classes(self, records: Records) -> Records:
        """Apply `dataset.classes` and `dataset.rename` to one split's labels."""
        if not self._class_choice:
            return records
        try:
            self._class_choice.check([category.name for category in records.categories])
        except InputError:  # the class may only be in the other split
            self._class_choice.check(self._class_names)
        return self._class_choice.apply(records)

    @cached_property
    def _class_names(self) -> set[str]:
        surveys = map(self.survey, self.splits())
        return {category.name for survey in surveys for category in survey.dataset.categories}

    def _choose_range(self, split: Split, dataset: Dataset) -> ValueRange | None:
        """Return `dataset.range` for a split. An automatic range comes from the first split."""
        given = self._settings.range
        if given == "full":
            return None
        if given not in (None, "auto"):
            return float(given[0]), float(given[1])
        if self._automatic_range is None and (own := choose_range(dataset)):
            first = self.splits()[0]
            if split != first:
                with suppress(InputError):  # the training images may be absent
                    own = choose_range(self.survey(first).dataset) or own
            log.info("The pixel value %g becomes black, and %g white (dataset.range).", *own)
            self._automatic_range = own
        return self._automatic_range


def _parts(whole: Dataset, sides: np.ndarray) -> tuple[Dataset, Dataset]:
    """Return the training and validation parts of a lone split, and log how it was divided."""
    counts = np.bincount(sides, minlength=GAP + 1)
    log.info(
        "There is only one split, so %d of its %d images are held out for validation "
        "(dataset.val_fraction, dataset.split_seed).",
        counts[VAL],
        len(whole),
    )
    if counts[GAP]:
        log.info(
            "Video is held out in runs of frames, with gaps that leave out %d more.", counts[GAP]
        )
    return whole.take(np.flatnonzero(sides == TRAIN)), whole.take(np.flatnonzero(sides == VAL))

"""`task=check`: read every image and label, and find the errors that would stop training."""

import logging
import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from edgewise.atomic import write_bytes
from edgewise.config.schema.root import Config
from edgewise.config.schema.tasks import CheckTask
from edgewise.data.classes import match_classes
from edgewise.data.dataset import Dataset, Split
from edgewise.data.formats.coco import repaired_coco
from edgewise.data.image_facts import pixel_digest, signature_of
from edgewise.data.notes import Note, Notes
from edgewise.data.quality.copies import Pictures, find_copies
from edgewise.data.quality.similarity import similar_pairs
from edgewise.data.records import Records
from edgewise.data.sources import DataSource, Survey
from edgewise.data.transforms.sampler import select_training_images
from edgewise.errors import InputError, counted
from edgewise.machine import usable_cores
from edgewise.pipelining import run_ahead, thread_pool
from edgewise.runs.folder import RunFolder
from edgewise.runs.progress import counting
from edgewise.runs.result import Metrics
from edgewise.structures.images import decode_image

log = logging.getLogger(__name__)

_ONLY_SCORING = "Training is not affected, but task.split=test will fail."
_SIZE_LIMITS = (32**2, 96**2)  # COCO's areas between small, medium and large, in square pixels
_MIN_TO_LEARN = 10  # objects of one class
_MIN_TO_SCORE = 5
_COMPARED_AT = (256, 256)  # images are decoded to no less than this size to compare their pixels


@dataclass(frozen=True)
class CheckedSplit:
    """A split whose images have all been decoded."""

    dataset: Dataset  # without the images that cannot be used
    signatures: list[bytes]  # each image's signature, for finding near-duplicates
    notes: list[Note]


@dataclass(frozen=True, repr=False)
class CheckResult:
    """Everything that `check` found."""

    folder: Path  # the run's folder
    surveys: Mapping[Split, Survey]  # each stored split, as it was found
    checked: Mapping[Split, CheckedSplit]  # each split, without the images that cannot be used
    overall: list[Note]  # the findings that do not belong to one split
    model: str  # whether the model fits the target, in words
    repaired: Mapping[Split, Path]  # the repaired label files, if `task.repair` is set

    @property
    def notes(self) -> list[Note]:
        """Every finding: faults, warnings and repairs."""
        return [note for split in self.checked.values() for note in split.notes] + self.overall

    @property
    def faults(self) -> list[Note]:
        """The findings that would stop training."""
        return [note for note in self.notes if note.severity == "fault"]

    @property
    def ok(self) -> bool:
        """Whether the data can be trained on."""
        return not self.faults

    @property
    def splits(self) -> dict[Split, dict[str, Any]]:
        """Each split's format, location and counts, as they appear in check.json."""
        return {
            split: {
                "origin": self.surveys[split].origin,
                "images": len(self.surveys[split].dataset),
                "usable_images": len(checked.dataset),
                "objects": len(checked.dataset.records.objects),
                "classes": _count_classes(checked.dataset.records),
            }
            for split, checked in self.checked.items()
        }

    @property
    def metrics(self) -> Metrics:
        """The numbers of images and objects in each split, and of faults, warnings and repairs.

        Each finding in `notes` counts once, however many images or labels it lists.
        """
        metrics: Metrics = {}
        for split, checked in self.checked.items():
            metrics[f"{split}_images"] = len(self.surveys[split].dataset)
            metrics[f"{split}_objects"] = len(checked.dataset.records.objects)
        for kind in ("fault", "warning", "repair"):
            metrics[f"{kind}s"] = sum(note.severity == kind for note in self.notes)
        return metrics

    @property
    def message(self) -> str:
        """A sentence that says whether training can go on, with the first fault if there is one."""
        if self.faults:
            return f"Training could not go on. {self.faults[0]}".strip()
        warnings, repairs = (self.metrics[name] or 0 for name in ("warnings", "repairs"))
        findings = f"{counted(warnings, 'warning')} and {counted(repairs, 'repair')}"
        return f"Training can go on, with {findings}."

    def __repr__(self) -> str:
        counts = ", ".join(f"{name}={value}" for name, value in self.metrics.items())
        return f"CheckResult({counts})"


def check(
    source: DataSource, config: Config, folder: RunFolder, try_model: Callable[[Records], str]
) -> CheckResult:
    """Find everything that is wrong with a data set. Faults are returned instead of being raised.

    `try_model` takes the training labels, tries the model against the target, and returns the
    outcome in words. If it raises InputError, the error becomes a fault.
    """
    surveys = {split: source.examine(split, thorough=True) for split in source.splits()}
    overall = Notes("the data set")
    if source.has_test_split():
        try:
            surveys["test"] = source.examine("test", thorough=True)
        except InputError as error:
            overall.add("warning", "test splits that cannot be read", _ONLY_SCORING, [str(error)])
    checked = {split: _check_split(survey, split) for split, survey in surveys.items()}
    if len(checked) > 1:
        _note_leaks(checked, overall)
    try:
        datasets = [checked[split].dataset for split in source.splits()]
        training, validation = datasets if len(datasets) > 1 else source.divide(datasets[0])
        records = training.records.without_placeholders()
        _note_small_classes(records, validation.records, overall)
        # If a keypoint model gets data without keypoints, `try_model` reports it.
        keypoints = getattr(config.model, "keypoints", False) and records.keypoint_count > 0
        rules = config.train.empty_images, config.train.min_keypoints
        selected = select_training_images(replace(training, records=records), keypoints, *rules)
        fit = try_model(selected.records)
    except InputError as error:
        overall.add("fault", "obstacles to training", "", [str(error)])
        fit = "Not passed: see the faults."
    repaired = _write_repaired(surveys, checked, folder) if config.task_as(CheckTask).repair else {}
    return CheckResult(folder.path, surveys, checked, [*source.left_out(), *overall], fit, repaired)


def _check_split(survey: Survey, split: Split) -> CheckedSplit:
    """Decode every image, and note corrupt images, duplicates and doubtful labels."""
    dataset = survey.dataset
    notes = Notes(split)

    def identify(index: int) -> tuple[bytes, bytes] | None:
        if index in survey.unusable:
            return None
        image = decode_image(dataset.image(index), _COMPARED_AT)
        return pixel_digest(image), signature_of(image.pixels)

    decoded, signatures, names_by_digest = [], [], defaultdict(list)
    threads = max(dataset.concurrent_reads, usable_cores())
    progress = counting(f"Reading {split}", len(dataset))
    with progress as advance, thread_pool(threads, "checker") as pool:
        started = (pool.submit(identify, index) for index in range(len(dataset)))
        for index, future in enumerate(run_ahead(started, 2 * threads)):
            try:
                if hashes := future.result():
                    decoded.append(index)
                    names_by_digest[hashes[0]].append(dataset.records.images.describe(index))
                    signatures.append(hashes[1])
            except InputError as error:  # keep the image's name and the cause, without the remedy
                notes.corrupt_image(str(error).removeprefix("Cannot decode ").rpartition(". ")[0])
            advance(1)

    usable = dataset.take(np.array(decoded, np.int64))
    copies = [" = ".join(names) for names in names_by_digest.values() if len(names) > 1]
    notes.add("warning", "images that are the same", "Each copy is used.", copies)
    _note_labels(usable.records, notes)
    found = [*survey.notes, *notes]
    for position, note in enumerate(found):
        if split == "test" and note.severity == "fault":  # training never reads the test split
            outcome = f"{note.outcome} {_ONLY_SCORING}"
            found[position] = replace(note, severity="warning", outcome=outcome)
    return CheckedSplit(usable, signatures, found)


def _note_labels(records: Records, notes: Notes) -> None:
    """Add notes on objects that are labelled twice, and on images that have no labels."""
    objects = records.objects
    rows = np.column_stack([objects.images, objects.labels, objects.boxes])
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    repeated = (
        f"{records.categories[int(label)].name} at {box} in {records.images.describe(int(image))}"
        for image, label, *box in distinct[counts > 1].tolist()
    )
    notes.add("warning", "objects that are labelled twice", "One copy scores as a miss.", repeated)
    unlabelled = np.setdiff1d(np.arange(len(records)), objects.images).tolist()
    names = map(records.images.describe, unlabelled)
    notes.add("repair", "images with no labels", "Read as having no objects.", names)


def _note_leaks(splits: Mapping[Split, CheckedSplit], notes: Notes) -> None:
    """Add notes on the images that are in two splits, as copies or as near-duplicates."""
    outcome = "Such a picture is left out of training or out of the score."
    copied = set()  # a split and a file name
    for earlier, later in combinations(splits, 2):
        first, second = splits[earlier].dataset, splits[later].dataset
        for index, originals in enumerate(find_copies(Pictures.of(second), Pictures.of(first))):
            if originals:
                copied.add((later, second.records.images.names.text(index)))
                original = first.records.images.describe(originals[0])
                pair = f"{original} = {second.records.images.describe(index)}"
                notes.add("repair", "images in both splits", outcome, [pair])

    split_of, signatures = [], []
    names: list[str] = []
    for split, checked in splits.items():
        split_of += [split] * len(checked.dataset)
        names += checked.dataset.records.images.names.texts()
        signatures += checked.signatures
    pairs, correlations = similar_pairs(signatures, names)
    ascending = pairs[np.argsort(correlations)].tolist()
    # For each image, keep the most similar image from an earlier split.
    nearest = {second: first for first, second in ascending if split_of[first] != split_of[second]}
    alike = [
        f"{names[second]} of {split_of[second]} is like {names[first]} of {split_of[first]}"
        for second, first in sorted(nearest.items())
        if (split_of[second], names[second]) not in copied
    ]
    outcome = "They inflate the score. Keep neighbouring frames and augmented copies in one split."
    notes.add("warning", "near-duplicates across splits", outcome, alike)


def _note_small_classes(training: Records, validation: Records, notes: Notes) -> None:
    """Add warnings of the classes that have too few objects to be learnt or to be scored."""
    matched = match_classes(training.categories, validation)
    to_learn = training.class_counts()
    to_score = np.append(validation.class_counts(), 0)[matched]  # an unmatched class has label -1
    in_use = to_learn + to_score > 0
    outcome = "Label more, merge them with dataset.rename, or leave them out of dataset.classes."
    for split, purpose, counts, least in (
        ("training", "learn", to_learn, _MIN_TO_LEARN),
        ("validation", "score", to_score, _MIN_TO_SCORE),
    ):
        small = np.flatnonzero(in_use & (counts < least))
        items = [f"{training.categories[label].name} has {counts[label]}" for label in small]
        subject = f"classes with under {least} objects in {split}, too few to {purpose}"
        notes.add("warning", subject, outcome, items)


def _count_classes(records: Records) -> list[dict[str, Any]]:
    """Return a row for each class with its id, its name, and its counts of images and objects."""
    objects = records.objects
    class_count = len(records.categories)

    def count(rows: np.ndarray) -> list[int]:
        return np.bincount(objects.labels[rows], minlength=class_count).tolist()

    _, first_in_image = np.unique(objects.images * class_count + objects.labels, return_index=True)
    columns = {"images": count(first_in_image)}
    if not records.classifies:
        columns["objects"] = records.class_counts().tolist()
        size_ranges = np.digitize(objects.areas, _SIZE_LIMITS)
        for size_range, name in enumerate(("small", "medium", "large")):
            columns[name] = count(size_ranges == size_range)
        columns["crowds"] = count(objects.crowd)
        columns["masks"] = count(objects.masks.lengths > 0)
        columns["poses"] = count(objects.keypoint_counts > 0)
    return [
        {"id": each.id, "name": each.name} | {name: columns[name][label] for name in columns}
        for label, each in enumerate(records.categories)
    ]


def _write_repaired(
    surveys: Mapping[Split, Survey], checked: Mapping[Split, CheckedSplit], folder: RunFolder
) -> dict[Split, Path]:
    """Write each split's usable labels as a COCO file, and return the paths."""
    destination = folder.claim("repaired")
    paths, settings = {}, []
    for split, survey in surveys.items():
        if not survey.image_folder or survey.dataset.records.classifies:
            log.warning("task.repair is skipped: it needs boxes, and image files below one folder.")
            return {}
        paths[split] = destination / f"{split}.json"
        write_bytes(paths[split], repaired_coco(checked[split].dataset, survey.image_folder))
        settings.append(f"dataset.{split}.annotations={paths[split]}")
        settings.append(f"dataset.{split}.images={survey.image_folder}")
    log.info("The repaired copy leaves out the faulty items. To use it: %s", shlex.join(settings))
    return paths

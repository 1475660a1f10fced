"""Joining several roots, which may have different formats, into one data set."""

import logging
import posixpath
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from edgewise.config.schema.components import RootedDataset
from edgewise.data.dataset import ALL_SPLITS, SPLITS, Dataset, SelectedImages, Split
from edgewise.data.formats.tree import common_folder
from edgewise.data.notes import Note
from edgewise.data.records import ClassLists, Images, Objects, PackedBytes, Records, UnsureRegions
from edgewise.data.sources import DataSource, Survey
from edgewise.data.sources.shaping import merge_classes
from edgewise.errors import InputError, some
from edgewise.structures import Category

log = logging.getLogger(__name__)


class JoinedSource(DataSource):
    """One data set made of several sources. Every image keeps the split that it has in its source.

    The keywords `classes`, `rename`, `range` and `split_version` apply to the joined data.
    """

    def __init__(self, parts: Mapping[str, DataSource], **keys: Any) -> None:
        super().__init__(RootedDataset(_target_="", **keys))
        names = [posixpath.basename(root) for root in parts]
        if len(set(names)) < len(names):
            names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
        self._parts = dict(zip(names, parts.values(), strict=True))
        self._halves: dict[tuple[str, bool], dict[Split, Survey]] = {}
        self._names_by_part: dict[str, set[str]] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._parts.values()))})"

    def all_splits(self) -> tuple[Split, ...]:
        return ALL_SPLITS if any(part.has_test_split() for part in self._parts.values()) else SPLITS

    def survey(self, split: Split, thorough: bool = False) -> Survey:
        self.require_stored(split)
        surveys = {
            name: self._survey_part(name, split, thorough)
            for name, part in self._parts.items()
            if split != "test" or part.has_test_split()
        }
        joined = _join(surveys)
        records = joined.dataset.records
        if records.classifies:
            return joined
        parts = [self._class_lists(name, each, records) for name, each in surveys.items()]
        records = replace(records, class_lists=ClassLists.join(parts))
        return replace(joined, dataset=replace(joined.dataset, records=records))

    def _class_lists(self, name: str, survey: Survey, joined: Records) -> ClassLists:
        """Return which of the `joined` classes one source lists, in any of its splits."""
        records = survey.dataset.records.without_placeholders()
        names = [category.name for category in joined.categories]
        labels = np.array([names.index(each.name) for each in records.categories], np.int64)
        complete = ClassLists(np.ones((1, len(labels)), bool), np.zeros(len(records), np.int64))
        lists = (records.class_lists or complete).relabelled(labels, len(names))
        if records.class_lists or lists.listed.all():
            return lists
        if name not in self._names_by_part:  # some formats only list the classes that a split uses
            part = self._parts[name]
            splits = [part.survey(split).dataset.records for split in part.splits()]
            own = {
                each.name for split in splits for each in split.without_placeholders().categories
            }
            self._names_by_part[name] = own
            chosen = {self._class_choice.name_of(each) for each in names}
            if missing := chosen - {None, *map(self._class_choice.name_of, own)}:
                log.info(
                    "%s does not list %s, so those are neither learnt nor scored on its images.",
                    name,
                    some(sorted(map(str, missing))),
                )
        is_listed = np.array([each in self._names_by_part[name] for each in names], bool)
        return replace(lists, listed=lists.listed | is_listed)

    def left_out(self) -> list[Note]:
        return [note for part in self._parts.values() for note in part.left_out()]

    def _survey_part(self, name: str, split: Split, thorough: bool) -> Survey:
        """Survey a split of one source. A source with one split is first divided into two."""
        part = self._parts[name]
        if split == "test" or part.splits() == SPLITS:
            return part.survey(split, thorough)
        if (name, thorough) not in self._halves:
            whole = part.survey(part.splits()[0], thorough)
            log.info("Dividing %s into training and validation images.", name)
            usable = np.setdiff1d(np.arange(len(whole.dataset)), list(whole.unusable))
            if whole.unusable and len(usable) < 2:
                raise InputError(str(next(n for n in whole.notes if n.severity == "fault")))
            training, validation = part.divide(whole.dataset.take(usable))
            self._halves[name, thorough] = {
                "train": replace(whole, dataset=training, unusable=frozenset()),
                "val": replace(whole, dataset=validation, unusable=frozenset(), notes=[]),
            }
        return self._halves[name, thorough][split]


def _join(surveys: Mapping[str, Survey]) -> Survey:
    """Join splits, matching their classes by name and numbering the classes from 1.

    Each image's id and name are prefixed with the key of its split in `surveys`.
    """
    parts = list(surveys.values())
    if len({part.dataset.records.classifies for part in parts}) > 1:
        raise InputError("dataset.root lists both detection and classification data. Use one kind.")
    by_name: dict[str, Category] = {}
    images, objects, regions, unusable = [], [], [], set()
    places: list[tuple[int, int]] = []
    for number, (prefix, part) in enumerate(surveys.items()):
        records, start = part.dataset.records.without_placeholders(), len(places)
        for category in records.categories:
            first = by_name.get(category.name, replace(category, id=len(by_name) + 1))
            by_name[category.name] = merge_classes(first, category)
        labels = np.array([int(by_name[each.name].id) - 1 for each in records.categories], np.int64)
        own = records.objects
        objects.append(replace(own, images=own.images + start, labels=labels[own.labels]))
        if records.unsure:
            regions.append(records.unsure.renumbered(start + np.arange(len(records)), labels))
        ids = np.array([f"{prefix}/{id_}" for id_ in records.images.ids.tolist()], str)
        names = PackedBytes.of_text(f"{prefix}/{name}" for name in records.images.names.texts())
        images.append(Images(ids, records.images.sizes, names))
        unusable |= {start + index for index in part.unusable}
        places += [(number, index) for index in range(len(records))]
    tables = Images.concatenate(images), Objects.concatenate(objects)
    joined = Records(*tables, tuple(by_name.values()), classifies=records.classifies)
    if regions:
        joined = replace(joined, unsure=UnsureRegions.concatenate(regions))
    store = SelectedImages([part.dataset.store for part in parts], np.array(places))
    origin = "; ".join(part.origin for part in parts)
    notes = [note for part in parts for note in part.notes]
    folders = [part.image_folder for part in parts]
    folder = common_folder([f"{each}/" for each in folders]) if all(folders) else None
    dataset = Dataset(joined, store)
    if any(part.dataset.model_labels is not None for part in parts):
        levels = [
            np.zeros(len(each), np.uint8) if each.model_labels is None else each.model_labels
            for each in (part.dataset for part in parts)
        ]
        dataset = replace(dataset, model_labels=np.concatenate(levels))
    return Survey(dataset, origin, notes, frozenset(unusable), folder or None)

"""A labelled data set on disk, as a DataSource."""

import logging
from dataclasses import replace

import numpy as np

from edgewise.data.dataset import SPLITS, Dataset, ImageFiles, Split
from edgewise.data.formats.coco import read_coco
from edgewise.data.layouts import Location, Paths, find_split
from edgewise.data.locating import ImageFolder, choose_folder
from edgewise.data.normalise import Dialect, build_records
from edgewise.data.notes import Notes, announce
from edgewise.data.record_cache import RecordCache
from edgewise.data.records import Images, Records
from edgewise.errors import InputError
from edgewise.storage import normalise, storage_for
from edgewise.structures import EncodedImage

log = logging.getLogger(__name__)


class CocoSource:
    def __init__(
        self,
        root: str | None = None,
        train: Paths | None = None,
        val: Paths | None = None,
        box_format: str = "auto",
        crowds: str = "auto",
    ) -> None:
        """`train` and `val` may name `images` and `annotations`, absolute or below `root`."""
        self.root = normalise(root) if root else None
        self._given: dict[Split, Paths] = {"train": train or {}, "val": val or {}}
        self._dialect = Dialect(box_format, crowds)
        self._opened: dict[Split, Dataset] = {}

    def splits(self) -> tuple[Split, ...]:
        found = tuple(split for split in SPLITS if find_split(self.root, split, self._given))
        if not found:
            self._location("train")
        return found

    def labels(self, split: Split) -> Records:
        key = self._location(split).annotations
        notes = Notes(key)
        records = build_records(read_coco(key), notes, self._dialect)
        announce(notes)
        return records

    def open(self, split: Split) -> Dataset:
        if split not in self._opened:
            self._opened[split] = self._read(split, self._location(split))
        return self._opened[split]

    def _read(self, split: Split, location: Location) -> Dataset:
        notes = Notes(location.annotations)

        def locate(images: Images) -> ImageFiles:
            return ImageFolder(choose_folder(location.image_folders, images)).locate(images, notes)

        def measure(images: Images) -> Images:
            files, sizes = locate(images), images.sizes.copy()
            for index in np.flatnonzero(~sizes.all(1)).tolist():
                if files.version(index):
                    sizes[index] = EncodedImage(files.key(index), files.read(index)).size()
            return replace(images, sizes=sizes)

        cache = RecordCache(location.annotations, self._dialect)
        if not (parsed := cache.load()):
            parsing = Notes(location.annotations)
            records = build_records(
                read_coco(location.annotations), parsing, self._dialect, measure
            )
            cache.save(*(parsed := (records, list(parsing))))
        records = parsed[0]
        files = locate(records.images)
        log.info("%s: %s, from %s", split, records.summary(), location.annotations)
        announce([*parsed[1], *notes])
        return Dataset(records.without_placeholders() if split == "train" else records, files)

    def _location(self, split: Split) -> Location:
        if self.root and not any(storage_for(self.root).list(self.root)):
            raise InputError(
                f"dataset.root={self.root} is not a folder with files. Check the path."
            )
        location = find_split(self.root, split, self._given)
        if location is None:
            where = (
                f"No {split} annotations are below {self.root}"
                if self.root
                else "No data set is named"
            )
            raise InputError(
                f"{where}. Set dataset.root=FOLDER or dataset.{split}.annotations=FILE."
            )
        return location

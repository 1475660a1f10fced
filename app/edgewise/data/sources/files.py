"""Data sets that are image files and label files, on disk, in an archive or on S3.

The records of a large or remote label file are cached, so that the file is only parsed once.
"""

import io
import logging
import posixpath
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from tokenize import TokenError
from typing import Any, Literal

import cv2
import msgspec
import numpy as np
from numpy.lib import format as npy

from edgewise.caches import DiskCache, cache_folder, code_digest
from edgewise.config.schema.components import CocoDataset, SplitPaths
from edgewise.data.dataset import ALL_SPLITS, SPLITS, Dataset, ImageFiles, Split
from edgewise.data.formats import TableDocument
from edgewise.data.formats.advice import LABEL_SUFFIXES, note_unused_files
from edgewise.data.formats.base import LabelSet
from edgewise.data.formats.class_folders import ClassFolders, pick_class_folders
from edgewise.data.formats.discovery import fill_splits, find_all_labels
from edgewise.data.formats.image_lookup import locate
from edgewise.data.formats.normalise import build_records
from edgewise.data.formats.tree import is_image, open_tree, split_of
from edgewise.data.formats.yolo_parsing import YAML_SUFFIXES
from edgewise.data.image_facts import image_headers
from edgewise.data.model_labels import find_records, with_model_labels
from edgewise.data.notes import SHOWN_ITEMS, Note, Notes, announce
from edgewise.data.records import Images, Objects, PackedBytes, Records
from edgewise.data.sources import DataSource, Survey
from edgewise.data.unpacking import TAR_SUFFIXES, unpacked_tar
from edgewise.errors import InputError
from edgewise.machine import collection_paused
from edgewise.storage import Entry, join, normalise, storage_for
from edgewise.structures.masks import from_rle, to_rle

log = logging.getLogger(__name__)

# The sizes of up to this many local images are checked at once. Others are checked when read.
_MAX_CHECKED_UP_FRONT = 10_000
_SIZE_OUTCOMES = {  # for each value of `dataset.size_mismatch`
    "error": "Set dataset.size_mismatch=rescale if the images were resized after labelling, "
    "or trust_image if only the listed sizes are wrong.",
    "rescale": "Their labels are scaled to fit.",
    "trust_image": "The files' sizes are used.",
}
_LABEL_FILES = (*LABEL_SUFFIXES, *YAML_SUFFIXES)
_CACHE_WRITER = "record-cache-writer"  # the name of a thread
_CACHE_BYTES = 8 * 1024**3
_MIN_CACHED_BYTES = 4 * 1024**2  # a smaller local file parses too quickly to be worth caching


class FileSource(DataSource):
    """Image files with labels in any known format. The arguments are the keys of `CocoDataset`."""

    _settings: CocoDataset

    def __init__(self, root: str | None = None, **keys: Any) -> None:
        self.root = normalise(root) if root else None
        self._paths = {split: SplitPaths(**keys.pop(split, None) or {}) for split in ALL_SPLITS}
        self._images_found: dict[Split, PackedBytes] = {}  # the image keys of each surveyed split
        super().__init__(CocoDataset(_target_="", **keys))

    @cached_property
    def _folder(self) -> str | None:
        """The folder that the root stands for, if the root is a tar archive or a label file."""
        if self.root and self.root.lower().endswith(TAR_SUFFIXES):
            return unpacked_tar(self.root)
        return posixpath.dirname(self._label_file) if self._label_file else self.root

    @cached_property
    def _label_file(self) -> str:
        """The root if it is a label file or a data.yaml, and otherwise an empty string."""
        root = self.root or ""
        return root if root.lower().endswith(_LABEL_FILES) and storage_for(root).stat(root) else ""

    def __repr__(self) -> str:
        arguments = [f"root={self.root!r}"] if self.root else []
        for split, paths in self._paths.items():
            if given := {name: path for name, path in vars(paths).items() if path}:
                arguments.append(f"{split}={given}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def all_splits(self) -> tuple[Split, ...]:
        possible = SPLITS if self._has_only_a_test_split() else ALL_SPLITS
        return tuple(split for split in possible if split in self._label_sets)

    def require_stored(self, split: Split) -> None:
        if split not in self._label_sets:
            super().require_stored(split)

    def open(self, split: Split | Literal["all"]) -> Dataset:
        if self._has_only_a_test_split():
            if split == "train":
                log.warning("%s has only a test split, so that is trained on.", self.root)
            split = "all" if split == "test" else split
        return super().open(split)

    def labels(self, split: Split) -> Records:
        self.require_stored(split)
        if self._settings.size_mismatch != "error" or self._label_sets[split].classifies():
            return super().labels(split)  # these labels depend on the images' real sizes
        records, notes = self._parse(split, thorough=False)
        announce(notes)
        return self._choose_classes(records)

    @collection_paused()
    def survey(self, split: Split, thorough: bool = False) -> Survey:
        self.require_stored(split)
        labels = self._label_sets[split]
        records, label_notes = self._parse(split, thorough)

        image_notes = Notes(labels.source)
        folder = self._image_folder(split, records.images)
        entries = locate(folder, records.images, image_notes)
        records = _with_suffixes(records, entries)
        keys = self._images_found[split] = PackedBytes.of_text(entry.key for entry in entries)
        versions = PackedBytes.of_text(entry.version for entry in entries)
        files = ImageFiles(storage_for(folder), keys, versions)
        unusable = {index for index, entry in enumerate(entries) if not entry.version}

        policy = self._settings.size_mismatch
        cheap_to_check = not files.remote and len(records) <= _MAX_CHECKED_UP_FRONT
        if thorough or cheap_to_check or policy != "error" or not records.images.sizes.all():
            records, misfits = _reconcile_sizes(records, entries, policy, image_notes)
            unusable |= misfits

        origin = f"{labels.format}, {labels.source}"
        if folder != labels.source:
            origin += f", with images in {folder}"
        notes = [*label_notes, *image_notes]
        dataset = Dataset(records, files)
        if drawn := find_records(labels.source, labels.is_coco_file, folder):
            usable = np.setdiff1d(np.arange(len(records)), list(unusable)).astype(np.int64)
            dataset = with_model_labels(dataset, drawn, usable)
        return Survey(dataset, origin, notes, frozenset(unusable), folder)

    @collection_paused()
    def left_out(self) -> list[Note]:
        if not self._folder or self._label_file:  # the user has chosen what to read
            return []
        used: set[str] = set()
        for split, labels in self._label_sets.items():
            with suppress(InputError):  # only the test split can fail here, and that stops nothing
                if split not in self._images_found:
                    self.survey(split)
                used.update(labels.files(), self._images_found[split].texts())
        notes = Notes(str(self.root))
        note_unused_files(self._folder, used, self._settings, notes)
        return list(notes)

    @cached_property
    def _label_sets(self) -> dict[Split, LabelSet]:
        named = {split: each.annotations for split, each in self._paths.items() if each.annotations}
        if file := self._label_file:
            own = not file.endswith(YAML_SUFFIXES) and split_of(posixpath.basename(file))
            named.setdefault("val" if own == "val" else "train", file)
        return find_all_labels(self._folder, named, self._settings)

    def _has_only_a_test_split(self) -> bool:
        """Return whether the test split stands in for `val`, because there is no other split."""
        found = self._label_sets
        return "test" in found and found["test"] is found.get("val")

    @collection_paused()
    def _parse(self, split: Split, thorough: bool) -> tuple[Records, list[Note]]:
        labels = self._label_sets[split]
        is_whole_file = labels.is_coco_file and not labels.part
        key = _cache_key(labels.source, self._settings) if is_whole_file else None
        # A thorough survey cannot use the cache, whose notes keep only their first items.
        if key and not thorough and (cached := _load_from_cache(key)):
            return cached

        def fill_sizes(images: Images) -> Images:
            nonlocal key
            key = None  # the records will depend on the image files too, so they are not cached
            # These notes are dropped, because `survey` looks the images up again and reports.
            entries = locate(self._image_folder(split, images), images, Notes(""))
            sizes = images.sizes.copy()
            unknown = np.flatnonzero(~sizes.all(1)).tolist()
            headers = image_headers([entries[index] for index in unknown])
            for index, header in zip(unknown, headers, strict=True):
                if not isinstance(header, str):
                    sizes[index] = header.size
            return replace(images, sizes=sizes)

        notes = Notes(labels.source)
        document = labels.read(notes)
        dialect = self._settings
        if not labels.is_coco_file:  # other readers have converted their boxes, except in tables
            box_format = dialect.box_format if isinstance(document, TableDocument) else "xywh"
            dialect = CocoDataset(_target_="", box_format=box_format, crowds="keep")
        records = build_records(document, notes, dialect, fill_sizes, labels.classifies())
        if key:
            _save_in_cache(key, records, list(notes))
        return records, list(notes)

    def _image_folder(self, split: Split, images: Images) -> str:
        if given := self._paths[split].images:
            return self._below_root(given)
        return self._label_sets[split].image_folder(images)

    def _below_root(self, path: str) -> str:
        return join(self._folder or normalise("."), path)


class FolderSource(FileSource):
    """A folder of images for each class, directly below the root or below train/ and val/."""

    @cached_property
    def _label_sets(self) -> dict[Split, LabelSet]:
        named: dict[Split, LabelSet] = {
            split: ClassFolders(self._below_root(paths.images))
            for split, paths in self._paths.items()
            if paths.images
        }
        if self._folder:
            tree = open_tree(self._folder)
            found = fill_splits(named, lambda split: pick_class_folders(tree, split))
            test = named.get("test") or pick_class_folders(tree, "test")
            if test and test.source not in {each.source for each in found.values()}:
                found["test"] = test
            return found
        if not named:
            raise InputError("dataset=folder needs dataset.root, with a folder for each class.")
        return named


def _with_suffixes(records: Records, files: Sequence[Entry]) -> Records:
    """Complete the names that the labels give without a suffix, from the images' files."""
    if not files or is_image(records.images.names.text(0)):
        return records
    names = [
        name
        if is_image(name) or not is_image(entry.key)
        else name + posixpath.splitext(entry.key)[1]
        for name, entry in zip(records.images.names.texts(), files, strict=True)
    ]
    return replace(records, images=replace(records.images, names=PackedBytes.of_text(names)))


def _reconcile_sizes(
    records: Records, files: Sequence[Entry], policy: str, notes: Notes
) -> tuple[Records, set[int]]:
    """Compare each image's real size with the size in its labels, and note any difference.

    Return the records as adjusted by `policy` (`dataset.size_mismatch`), and the unusable images.
    """
    images = records.images
    sizes = images.sizes.copy()
    unusable = set()
    for index, header in enumerate(image_headers(files)):
        if not files[index].version:
            continue  # `locate` has noted that the file is missing
        if isinstance(header, str):
            notes.corrupt_image(f"{images.describe(index)}: {header}")
            unusable.add(index)
            continue
        listed = records.size(index)
        if header.size == listed:
            continue
        name = images.describe(index)
        if (header.stored_width, header.stored_height) == listed:
            subject = "images that were labelled without their EXIF rotation"
            outcome = "They are read unrotated, but task=infer will rotate them."
            notes.add("warning", subject, outcome, [name])
            continue
        item = f"{name} is {header.size[0]} x {header.size[1]}, not {listed[0]} x {listed[1]}"
        subject = "images of another size than their labels say"
        if policy == "error":
            notes.add("fault", subject, _SIZE_OUTCOMES[policy], [item])
            unusable.add(index)
        else:
            notes.add("repair", subject, _SIZE_OUTCOMES[policy], [item])
            sizes[index] = header.size
    if (sizes == images.sizes).all():
        return records, unusable
    objects = _refit_objects(records.objects, images.sizes, sizes, rescale=policy == "rescale")
    return replace(records, images=replace(images, sizes=sizes), objects=objects), unusable


def _refit_objects(
    objects: Objects, old_sizes: np.ndarray, new_sizes: np.ndarray, rescale: bool
) -> Objects:
    """Fit objects to their images' new sizes. Without `rescale`, only RLE masks are resized."""
    changed = (old_sizes != new_sizes).any(1)[objects.images]
    factors = np.ones((len(objects), 2))  # in x and y
    if rescale:
        factors[changed] = (new_sizes / np.maximum(old_sizes, 1))[objects.images[changed]]
    masks, keypoints = list(objects.masks.items()), list(objects.keypoints.items())
    for row in np.flatnonzero(changed).tolist():
        points = np.frombuffer(keypoints[row]).reshape(-1, 3)
        keypoints[row] = (points * [*factors[row], 1]).tobytes()
        if not masks[row]:
            continue
        mask = msgspec.json.decode(masks[row])
        if isinstance(mask, dict):  # an RLE mask always covers its whole image
            size = new_sizes[objects.images[row]].tolist()
            mask = to_rle(cv2.resize(from_rle(mask), size, interpolation=cv2.INTER_NEAREST_EXACT))
        else:
            mask = [(np.reshape(each, (-1, 2)) * factors[row]).ravel().tolist() for each in mask]
        masks[row] = msgspec.json.encode(mask)
    return replace(
        objects,
        boxes=objects.boxes * np.tile(factors, 2),
        areas=objects.areas * factors.prod(1),
        masks=PackedBytes.of(masks),
        keypoints=PackedBytes.of(keypoints),
    )


def _cache_key(label_file: str, settings: CocoDataset) -> str | None:
    """Return the key of a label file's parsed records, or None if they are not worth caching."""
    storage = storage_for(label_file)
    entry = storage.stat(label_file)
    if entry is None or (entry.size < _MIN_CACHED_BYTES and not storage.remote):
        return None
    return repr((code_digest(), entry, settings.box_format, settings.crowds))


def _save_in_cache(key: str, records: Records, notes: list[Note]) -> None:
    """Cache parsed labels in the background: a .npy file for each array, then a JSON index."""
    disk = DiskCache(cache_folder("records"), _CACHE_BYTES)
    arrays = records.to_arrays()
    short_notes = [replace(note, items=note.items[:SHOWN_ITEMS]) for note in notes]

    def write() -> None:
        for name, array in arrays.items():
            header = io.BytesIO()  # `np.save` into memory would copy the whole array
            npy.write_array_header_1_0(header, npy.header_data_from_array_1_0(array))
            disk.put(key + name, header.getvalue(), array.reshape(-1).view(np.uint8).data)
        disk.put(key, msgspec.json.encode([list(arrays), short_notes]))

    threading.Thread(target=write, name=_CACHE_WRITER).start()  # Python waits for it at exit


def _load_from_cache(key: str) -> tuple[Records, list[Note]] | None:
    """Return cached records, memory-mapped, and their notes, or None if absent or damaged."""
    for thread in threading.enumerate():
        if thread.name == _CACHE_WRITER:
            thread.join()
    disk = DiskCache(cache_folder("records"), _CACHE_BYTES)
    if path := disk.find(key):
        with suppress(OSError, ValueError, TokenError):
            names, notes = msgspec.json.decode(path.read_bytes(), type=tuple[list[str], list[Note]])
            files = {name: file for name in names if (file := disk.find(key + name))}
            arrays = {name: np.asarray(npy.open_memmap(file, "r")) for name, file in files.items()}
            return Records.from_arrays(arrays), notes
    return None

"""The interface of a label format, and the base classes for the usual layouts of label files."""

import posixpath
import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from edgewise.config.schema.components import CocoDataset
from edgewise.data.formats import MEND, NOT_USED, CategoryRow, Document, TableDocument
from edgewise.data.formats.image_lookup import choose_folder, folders_near_file, folders_near_folder
from edgewise.data.formats.normalise import build_images
from edgewise.data.formats.shapes import DocumentBuilder
from edgewise.data.formats.textfiles import parse_json, read_start, read_utf8
from edgewise.data.formats.tree import (
    Tree,
    common_folder,
    files_below,
    is_image,
    pick_folders,
    read_each,
    split_of,
    stem_of,
)
from edgewise.data.formats.values import class_name, loose_id
from edgewise.data.notes import Notes
from edgewise.data.records import Images
from edgewise.errors import InputError, suggest
from edgewise.storage import join, storage_for

_MAX_FILES_IN_FOLDER = 200  # a folder with more label files than this has one for each image
_MAX_JSON_BYTES = 256 * 1024**2  # a file for one image, which may hold a copy of that image
_PROBES = 8  # files of a folder to look into, as some may be empty or of another kind

Finder = Callable[[str], "LabelSet | None"]  # returns the labels for train, val or test, if any


class Search(NamedTuple):
    """The folder to search for label files, and the `dataset` settings that guide the search."""

    root: str | None
    settings: CocoDataset
    named_keys: frozenset[str] = frozenset()  # labels that the user has given to a split already

    def label_attribute(self, found: Sequence[str], source: str) -> str | None:
        """Return `dataset.label_attribute`, which must be among the fields `found` if it is set."""
        if (wanted := self.settings.label_attribute) and wanted not in found:
            hint = suggest(wanted, found)
            raise InputError(f"{source} lacks dataset.label_attribute={wanted}. {hint}")
        return wanted


class LabelSet(ABC):
    """One split's labels, found but not yet read. Each label format is a subclass."""

    format: str  # the format's name in messages
    signature: re.Pattern[bytes]  # matches the start of a file in this format
    is_coco_file = False  # only COCO is cached, and follows `dataset.box_format` and `crowds`
    part = ""  # tells apart the splits that share one source

    def __init__(self, source: str) -> None:
        self.source = source  # the key of the file or folder

    @classmethod
    def find(cls, tree: Tree, search: Search) -> Finder | None:
        """Return a function that opens a split in this format, or None if `tree` has none."""
        return None

    @classmethod
    def recognises(cls, start: bytes, search: Search) -> bool:
        """Return whether a file that starts with these bytes is in this format."""
        return bool(cls.signature.search(start))

    @classmethod
    def open_named(cls, key: str, split: str, search: Search) -> "LabelSet | None":
        """Open a split's `annotations` path from the config, or return None for another format."""
        return None

    @abstractmethod
    def read(self, notes: Notes) -> Document:
        """Read the labels, with xywh boxes in pixels, and record anything skipped in `notes`."""

    @abstractmethod
    def image_folder(self, images: Images) -> str:
        """Return the folder that holds the images, at any depth."""

    def files(self) -> list[str]:
        """Return the keys of the label files, and of the files that `read` reports as unused."""
        return [self.source]

    def classifies(self) -> bool:
        """Return whether each image has a class, rather than objects."""
        return False


class SingleFile(LabelSet):
    """A format that keeps a whole split in one file, which is named after the split.

    If the file's records state several splits, `part` is the split to read.
    """

    suffixes: tuple[str, ...]  # in lower case

    def __init__(self, source: str, search: Search, part: str = "") -> None:
        super().__init__(source)
        self._search = search
        self.part = part

    @classmethod
    def find(cls, tree: Tree, search: Search) -> Finder | None:
        paths = cls.label_files(tree, search)
        stated = {path: cls(tree.key(path), search)._divided_into() for path in paths}
        whole = [p for p in paths if not stated[p] and tree.key(p) not in search.named_keys]

        def find(split: str) -> LabelSet | None:
            parts = [cls(tree.key(path), search, split) for path in paths if split in stated[path]]
            return join_label_sets(parts) or cls.pick(tree, whole, search, split)

        return find if paths else None

    @classmethod
    def label_files(cls, tree: Tree, search: Search) -> list[str]:
        """Return the paths of the files below a root that are in this format."""
        paths = cls.candidates(tree)
        return [path for path in paths if cls.recognises(tree.start_of(path), search)]

    @classmethod
    def candidates(cls, tree: Tree) -> list[str]:
        """Return the paths of the files that are worth looking into."""
        return in_small_folders(tree.files(cls.suffixes))

    def stated_splits(self) -> set[str]:
        """Return the splits that the file's own records name, in a format that has such names."""
        return set()

    def _divided_into(self) -> set[str]:
        """Return the file's stated splits if there are several, and otherwise no split."""
        with suppress(InputError):  # a broken file is reported when it is read
            return splits if len(splits := self.stated_splits()) > 1 else set()
        return set()

    @classmethod
    def pick(cls, tree: Tree, paths: list[str], search: Search, split: str) -> LabelSet | None:
        """Open the file among `paths` that belongs to a split, if there is one."""
        key = tree.pick(paths, split)
        return cls(key, search) if key else None

    @classmethod
    def open_named(cls, key: str, split: str, search: Search) -> LabelSet | None:
        if not (key.lower().endswith(cls.suffixes) and cls.recognises(read_start(key), search)):
            return None
        whole = cls(key, search)
        return cls(key, search, split) if split in whole._divided_into() else whole

    def image_folder(self, images: Images) -> str:
        return choose_folder(folders_near_file(self.source, self._search.root), images)


def in_small_folders(paths: Sequence[str], most: int = _MAX_FILES_IN_FOLDER) -> list[str]:
    """Drop the paths in folders of over `most` files, which label single images and not splits."""
    per_folder = Counter(map(posixpath.dirname, paths))
    return [path for path in paths if per_folder[posixpath.dirname(path)] <= most]


class FilePerImage(LabelSet):
    """A format with a label file named after each image. The source is a folder or one file.

    An image's stem, which is its relative path without the suffix, serves as its id.
    """

    suffix: str  # of a label file, in lower case

    def __init__(self, source: str, search: Search) -> None:
        super().__init__(source)
        self._search = search
        self._is_file = source.lower().endswith(self.suffix)
        self._folder = posixpath.dirname(source) if self._is_file else source

    @classmethod
    def find(cls, tree: Tree, search: Search) -> Finder | None:
        folders = cls.label_folders(tree, search)
        return partial(cls.pick, tree, folders, search) if folders else None

    @classmethod
    def label_folders(cls, tree: Tree, search: Search) -> list[str]:
        """Return the paths of the folders below a root that hold files in this format."""
        by_folder = defaultdict(list)
        for path in tree.files((cls.suffix,), depth=4):
            by_folder[posixpath.dirname(path)].append(path)
        found = []
        for folder, paths in by_folder.items():
            probes = paths[:: len(paths) // _PROBES + 1]
            if any(cls.recognises(tree.start_of(path), search) for path in probes):
                found.append(folder)
        return found

    @classmethod
    def pick(cls, tree: Tree, paths: list[str], search: Search, split: str) -> LabelSet | None:
        """Open and join all the folders among `paths` that belong to a split."""
        return join_label_sets([cls(tree.key(path), search) for path in pick_folders(paths, split)])

    @classmethod
    def open_named(cls, key: str, split: str, search: Search) -> LabelSet | None:
        is_ours = not storage_for(key).stat(key) and cls.label_folders(Tree(key), search)
        return cls(key, search) if is_ours else None

    def load(self, key: str) -> Any:
        """Return a label file's parsed content, or a string that says why it cannot be read."""
        raise NotImplementedError

    def add_image(self, builder: DocumentBuilder, stem: str, content: Any) -> None:
        """Add one image and its objects to the builder, from the content that `load` returned."""
        raise NotImplementedError

    def read(self, notes: Notes) -> Document:
        builder = DocumentBuilder(notes)
        file_type = self.suffix[1:].upper()
        contents = read_each(self.load, list(self.label_keys.values()))
        for stem, content in zip(self.label_keys, contents, strict=True):
            if isinstance(content, str):
                notes.add("fault", f"{file_type} files that cannot be read", MEND, [content])
            else:
                self.add_image(builder, stem, content)
        self.note_unlabelled(notes)
        return builder.document()

    def note_unlabelled(self, notes: Notes) -> None:
        """Warn of the images that have no label file."""
        subject = f"images with no {self.suffix[1:].upper()} file"
        notes.add("warning", subject, NOT_USED, self._unlabelled())

    @cached_property
    def label_keys(self) -> dict[str, str]:
        """Each label file's storage key, by its image's relative path without the suffix."""
        names = [posixpath.basename(self.source)] if self._is_file else files_below(self._folder)
        keys: dict[str, str] = {}
        for name in (name for name in names if name.lower().endswith(self.suffix)):
            key = f"{self._folder}/{name}"
            if (first := keys.setdefault(self._image_stem(name), key)) != key:
                raise InputError(f"{first} and {key} label the same image. Remove one of them.")
        return keys

    def _image_stem(self, label_name: str) -> str:
        stem = stem_of(label_name)
        return stem_of(stem) if is_image(stem) else stem  # VoTT and others write a.jpg.xml

    @cached_property
    def _images(self) -> tuple[str, dict[str, str]]:
        """The nearest folder with images that match the label files, and their paths by stem."""
        own = set(self.label_keys.values())
        for folder in [self._folder, *folders_near_folder(self._folder)]:
            paths = (path for path in files_below(folder) if f"{folder}/{path}" not in own)
            names = {stem_of(path): path for path in paths if is_image(path)}
            if names.keys() & self.label_keys.keys():
                return folder, names
        parent, name = posixpath.split(self._folder)
        return (parent if name.lower() == "annotations" else self._folder), {}

    def image_name(self, stem: str) -> str | None:
        """Return an image's path within the image folder, or None if the image is missing."""
        return self._images[1].get(stem)

    def image_folder(self, images: Images) -> str:
        return self._images[0]

    def files(self) -> list[str]:
        folder, _ = self._images
        return [*self.label_keys.values(), *(f"{folder}/{name}" for name in self._unlabelled())]

    def _unlabelled(self) -> list[str]:
        """Return the images with no label file, or [] if other splits may share their folder."""
        folder, names = self._images
        if self._is_file or self.part or split_of(folder) != split_of(self._folder):
            return []
        return [name for stem, name in names.items() if stem not in self.label_keys]


class JsonPerImage(FilePerImage):
    """A format with a JSON file for each image."""

    suffix = ".json"

    @classmethod
    def open_named(cls, key: str, split: str, search: Search) -> LabelSet | None:
        if key.lower().endswith(cls.suffix) and storage_for(key).stat(key):
            return cls(key, search) if cls.recognises(read_start(key), search) else None
        return super().open_named(key, split, search)

    def load(self, key: str) -> dict[str, Any] | str:
        try:
            content = parse_json(read_utf8(key, _MAX_JSON_BYTES), Any, key, "JSON")  # type: ignore[arg-type]
        except InputError as error:
            return str(error)
        # labelme's copy of the image is dropped, because many of them would fill the memory.
        return content | {"imageData": None} if isinstance(content, dict) else {}


def join_label_sets(parts: Sequence[LabelSet]) -> LabelSet | None:
    """Combine label sets into one that reads them all, or return None if `parts` is empty."""
    if len(parts) > 1:
        return JoinedLabels(parts)
    return parts[0] if parts else None


class JoinedLabels(LabelSet):
    """Several folders of labels that are read as one split, with their classes matched by name.

    An image's name and id are its path below the folder that holds all the images.
    """

    def __init__(self, parts: Sequence[LabelSet]) -> None:
        super().__init__(" + ".join(part.source for part in parts))
        self.format = parts[0].format
        self._parts = parts
        self._folder = ""

    def files(self) -> list[str]:
        return [key for part in self._parts for key in part.files()]

    def image_folder(self, images: Images) -> str:
        assert self._folder, "the folder is only known once the labels are read"
        return self._folder

    def read(self, notes: Notes) -> Document:
        documents = [part.read(notes) for part in self._parts]
        folders = [
            part.image_folder(build_images(document.images, Notes("")))
            for part, document in zip(self._parts, documents, strict=True)
        ]
        self._folder = common_folder([f"{folder}/" for folder in folders])

        images = []
        annotations = []
        categories: dict[str, CategoryRow] = {}
        labelled_by: dict[str, LabelSet] = {}
        for part, document, folder in zip(self._parts, documents, folders, strict=True):
            image_ids = {}
            for image in document.images:
                name = join(folder, image.file_name).removeprefix(f"{self._folder}/")
                if labelled_by.setdefault(name, part) is not part:
                    raise InputError(
                        f"{posixpath.basename(name)} has labels in both {labelled_by[name].source} "
                        f"and {part.source}. Choose with dataset.train.annotations=PATH."
                    )
                image_ids[image.id] = name
                images.append(replace(image, id=name, file_name=name))
            class_ids = {}
            for category in document.categories or ():
                name = class_name(category.name)
                categories.setdefault(name, replace(category, id=len(categories)))
                class_ids[loose_id(category.id)] = categories[name].id
            for row in document.annotations or ():
                unlisted = f"{row.category_id} in {part.source}"  # reported as a fault later
                row.category_id = class_ids.get(loose_id(row.category_id), unlisted)
                row.image_id = image_ids[row.image_id]
                annotations.append(row)
        tables = [each for each in documents if isinstance(each, TableDocument)]
        formats = [each.box_formats for each in tables if each.annotations]
        if not formats:
            return Document(images, list(categories.values()), annotations)
        if any(each != formats[0] for each in formats):
            raise InputError(
                f"{self.source} do not write their boxes in the same way. Join them with "
                "dataset.root=[A,B] instead."
            )
        return TableDocument(images, list(categories.values()), annotations, None, formats[0])

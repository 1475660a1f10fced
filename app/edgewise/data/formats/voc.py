"""Pascal VOC: an XML file for each image."""

import posixpath
import re
from functools import cached_property
from xml.etree import ElementTree

from edgewise.data.formats.base import LabelSet, files_below, is_image, pick, read_each, stem_of
from edgewise.data.formats.rows import AnnotationRow, CategoryRow, Document, ImageRow
from edgewise.data.formats.tree import SPLIT_WORDS, Tree
from edgewise.data.normalise.values import as_number
from edgewise.data.notes import Notes
from edgewise.data.records import Images
from edgewise.data.textfiles import read_start, read_text, read_utf8
from edgewise.errors import InputError
from edgewise.storage import storage_for

MAX_XML_BYTES = 16 << 20
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class VocFiles(LabelSet):
    format = "Pascal VOC"

    def __init__(self, source: str, image_set: str | None = None, but: str | None = None) -> None:
        """`source` is a folder of XML files, or one of them. `image_set` less `but` are taken."""
        super().__init__(source)
        self._image_set, self._but = image_set, but
        self._single = source.lower().endswith(".xml")
        self._folder = posixpath.dirname(source) if self._single else source

    @cached_property
    def _files(self) -> dict[str, str]:
        """By relative path without the suffix, which is also the image's id."""
        names = [posixpath.basename(self.source)] if self._single else files_below(self._folder)
        found = {stem_of(name): name for name in names if name.lower().endswith(".xml")}
        if self._image_set:
            others = set(_listed(self._but) if self._but else ())
            stems = (stem for stem in _listed(self._image_set) if stem not in others)
            found = {stem: found.get(stem, f"{stem}.xml") for stem in stems}
        return {stem: f"{self._folder}/{name}" for stem, name in found.items()}

    @cached_property
    def _images(self) -> tuple[str, dict[str, str]]:
        """The nearest folder with images named like the XML files, and their names by stem."""
        parent, name = posixpath.split(self._folder)
        above = posixpath.dirname(parent)
        beside = [f"{parent}/{each}" for each in ("JPEGImages", "images", "Images")]
        for folder in (self._folder, *beside, f"{above}/images/{name}"):
            names = {stem_of(each): each for each in files_below(folder) if is_image(each)}
            if names.keys() & self._files.keys():
                return folder, names
        return parent if name.lower() == "annotations" else self._folder, {}

    def image_folder(self, images: Images) -> str:
        return self._images[0]

    def read(self, notes: Notes) -> Document:
        images, annotations, names = [], [], self._images[1]
        parsed = read_each(_parse, list(self._files.values()))
        for stem, root in zip(self._files, parsed, strict=True):
            if isinstance(root, str):
                notes.add("fault", "XML files that cannot be read", "Mend or remove them.", [root])
                continue
            # The name inside is often stale, as images get renamed along with their XML files.
            name = names.get(stem) or _text(root, "filename") or f"{stem}.jpg"
            images.append(
                ImageRow(stem, name, _text(root, "size/width"), _text(root, "size/height"))
            )
            annotations += [_row(each, stem, at) for at, each in enumerate(root.findall("object"))]
        if not (self._image_set or self._single):
            spare = (name for stem, name in names.items() if stem not in self._files)
            notes.add("warning", "images with no XML file", "They are not used.", spare)
        classes = sorted({row.category_id for row in annotations if row.category_id})
        ids = {name: at for at, name in enumerate(classes, 1)}
        for row in annotations:
            row.category_id = ids.get(row.category_id)
        return Document(images, [CategoryRow(at, name) for name, at in ids.items()], annotations)


def _listed(image_set: str) -> list[str]:
    lines = filter(None, map(str.strip, read_text(image_set).splitlines()))
    return [stem_of(line) if is_image(line) else line for line in lines]


def _parse(key: str) -> ElementTree.Element | str:
    """The root element, or what is wrong with the file."""
    try:
        data = read_utf8(key, MAX_XML_BYTES)
        if b"<!ENTITY" in data:  # a few of them can expand without bound
            return f"{key} declares entities"
        # Wide encodings have been converted, whatever the declaration says.
        data = re.sub(rb"(?i)\A\s*<\?xml[^>]*utf-?(16|32)[^>]*>", b"", data)
        root = ElementTree.fromstring(data.lstrip())
    except (ElementTree.ParseError, InputError, ValueError, LookupError) as error:
        return f"{key}: {error}"
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]  # without any namespace
    return root if root.tag == "annotation" else f"{key} is not an <annotation>"


def _text(element: ElementTree.Element, path: str) -> str | None:
    return (element.findtext(path) or "").strip() or None


def _row(element: ElementTree.Element, stem: str, position: int) -> AnnotationRow:
    corners = [_text(element, f"bndbox/{name}") for name in _CORNERS]
    left, top, right, bottom = map(as_number, corners)
    width, height = right - left, bottom - top
    area = abs(width * height)
    return AnnotationRow(
        position + 1,
        stem,
        _text(element, "name"),
        [left, top, width, height] if area >= 0 else corners,  # as written, for the message
        area,
        difficult=_text(element, "difficult"),
    )


def voc_folders(tree: Tree) -> list[str]:
    first = {posixpath.dirname(path): path for path in reversed(tree.files((".xml",)))}
    is_voc = re.compile(rb"<(\w+:)?annotation[\s>]").search
    folders = sorted(each for each, path in first.items() if is_voc(read_start(tree.key(path))))
    # Folders within Annotations belong together.
    return sorted({re.sub(r"(^|/)(Annotations)/(?!train|val|test).*", r"\1\2", f) for f in folders})


def pick_voc(tree: Tree, folders: list[str], split: str) -> VocFiles | None:
    if len(folders) == 1 and (sets := _image_sets(tree.key(folders[0]))):
        names = [word for word, named in SPLIT_WORDS.items() if named == split]
        names += ["trainval", "default"] * (split == "train")
        if sets.keys() & {*SPLIT_WORDS, "trainval", "default"}:
            listed = next((sets[name] for name in names if name in sets), None)
            shared = split == "train" and not sets.keys() & {"train", "training"}
            but = next((key for name, key in sets.items() if SPLIT_WORDS.get(name) == "val"), None)
            return (
                VocFiles(tree.key(folders[0]), listed, but if shared else None) if listed else None
            )
    folder = pick(folders, split, tree.root)
    return None if folder is None else VocFiles(tree.key(folder))


def _image_sets(annotations: str) -> dict[str, str]:
    folder = f"{posixpath.dirname(annotations)}/ImageSets/Main"
    names = storage_for(folder).list(folder).files
    return {stem_of(name).lower(): f"{folder}/{name}" for name in names}

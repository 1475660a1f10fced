"""Tables with nested objects: Hugging Face's imagefolder and parquet, and Create ML."""

import ast
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec
import yaml

from edgewise.data.formats import Document
from edgewise.data.formats.base import Finder, JsonPerImage, LabelSet, Search, SingleFile
from edgewise.data.formats.shapes import DocumentBuilder, Shape
from edgewise.data.formats.tables import Table, read_table
from edgewise.data.formats.tables.columns import Columns, is_header, plain
from edgewise.data.formats.textfiles import parse_json, read_json_lines, read_text, read_utf8
from edgewise.data.formats.tree import Tree, bare_stem, list_or_empty, named_after, read_each
from edgewise.data.notes import Notes
from edgewise.data.records import Images
from edgewise.data.unpacking import ParquetRows, read_parquet
from edgewise.runner.imaging.headers import IMAGE_SUFFIXES

Record = dict[str, Any]
_NESTED = ("objects", "annotations", "annotation", "coordinates", "bbox", "box")
_CLASS_FIELDS = ("category", "categories", "label", "labels", "class", "category_id")


def _flatten(record: Record) -> Iterator[Record]:
    """Yield a flat record for each object, or one record whose cells list all the objects."""
    for name in _NESTED:
        inner = record.get(name)
        inner = [inner] if isinstance(inner, dict) else inner
        if isinstance(inner, list) and inner and all(isinstance(each, dict) for each in inner):
            # Beside the objects, width and height are the image's.
            renamed = {"width": "image_width", "height": "image_height", name: "_"}
            outer = {renamed.get(field, field): value for field, value in record.items()}
            for each in inner:
                yield from _flatten(outer | {k: v for k, v in each.items() if k != "image_id"})
            return
    yield {field: value for field, value in record.items() if field != "_"}


def _table_of(source: str, records: Sequence[tuple[str, Record]], search: Search) -> Table:
    flat = [(item, each) for item, record in records for each in _flatten(record)]
    header = list(dict.fromkeys(field for _, record in flat for field in record))
    if all([] in map(record.get, _NESTED) for _, record in records) and not is_header(header):
        header += ["bbox", "category"]  # no image of this split has an object
    header = [field for field in header if field not in ("objects", "annotations", "annotation")]
    rows = [(item, [record.get(field) for field in header]) for item, record in flat]
    sample = rows[0][1] if rows else []
    return Table(Columns(source, header, "named", sample, search.settings.label_attribute), rows)


def table_of_cells(
    source: str, header: list[str], rows: list[tuple[str, list[str]]], search: Search, notes: Notes
) -> Table:
    """Return the table for a CSV file whose cells hold objects, written as JSON or as Python."""
    builder = DocumentBuilder(notes)
    records = []
    for item, cells in rows:
        with builder.reading(item):
            record = dict(zip(header, cells, strict=True))
            nested = {name: _literal(record[name]) for name in record if plain(name) in _NESTED}
            records.append((item, record | nested))
    return _table_of(source, records, search)


def _literal(cell: str) -> Any:
    try:
        return ast.literal_eval(cell) if "'" in cell else msgspec.json.decode(cell or "[]")
    except (SyntaxError, RecursionError, MemoryError, msgspec.DecodeError):
        raise ValueError("its list of objects is broken") from None


def _class_names(features: Any, is_inside: bool = False) -> dict[int, str]:
    """Find the names of the class column in Hugging Face's `features`, which nest in many ways."""
    if isinstance(features, dict) and is_inside and (names := features.get("names")):
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(number): str(name) for number, name in numbered}
    is_named = isinstance(features, dict) and features.get("name") in _CLASS_FIELDS
    parts = features.items() if isinstance(features, dict) else enumerate(features)
    for key, part in parts:
        is_class = is_inside or is_named or key in _CLASS_FIELDS
        if isinstance(part, dict | list) and (names := _class_names(part, is_class)):
            return names
    return {}


def _names_on_card(source: str) -> dict[int, str]:
    """Return the class names in the header of the data set's README.md, if there are any."""
    folder = posixpath.dirname(source)
    for place in (folder, posixpath.dirname(folder)):
        text = read_text(f"{place}/README.md") if "README.md" in list_or_empty(place).files else ""
        if (header := re.match(r"---\r?\n(.*?)\n---", text, re.DOTALL)) and "*" not in header[1]:
            try:
                return _class_names(yaml.load(header[1], yaml.BaseLoader) or {})
            except (yaml.YAMLError, ValueError, RecursionError):
                continue
    return {}


class ImageFolderMetadata(SingleFile):
    """The metadata.jsonl of Hugging Face's imagefolder, which has a record for each image."""

    format = "Hugging Face imagefolder"
    suffixes: tuple[str, ...] = (".jsonl",)
    signature = re.compile(
        rb'\A(?=.*"file_name")(?=.*"(objects|bbox(es)?|boxes|label)")', re.DOTALL
    )

    @cached_property
    def _records(self) -> list[tuple[str, Record]]:
        return [(f"line {at}", record) for at, record in read_json_lines(self.source).items()]

    def _names(self) -> dict[int, str]:
        return _names_on_card(self.source)

    def classifies(self) -> bool:
        fields = [field for _, record in self._records[:100] for field in record]
        return "label" in fields and not is_header(fields) and set(fields).isdisjoint(_NESTED)

    def read(self, notes: Notes) -> Document:
        if not self.classifies():
            table = _table_of(self.source, self._records, self._search)
            return read_table(table._replace(class_names=self._names()), notes)
        builder = DocumentBuilder(notes)
        names = self._names()
        for item, record in self._records:
            with builder.reading(item):
                name, label = record["file_name"], record["label"]
                builder.add_image(name, name)
                builder.add(name, names[label] if names else label, Shape([0, 0, 0, 0]))
        return builder.document()


class ParquetFiles(ImageFolderMetadata):
    """A split's parquet files, whose images are unpacked into the cache."""

    format = "parquet"
    suffixes = (".parquet",)
    signature = re.compile(rb"\APAR1")
    _shards: Sequence[str] = ()  # all the split's files, if it was found below a root

    @classmethod
    def candidates(cls, tree: Tree) -> list[str]:
        return tree.files(cls.suffixes)

    @classmethod
    def pick(cls, tree: Tree, paths: list[str], search: Search, split: str) -> LabelSet | None:
        keys = [tree.key(path) for path in named_after(paths, split)]
        if len({re.sub(r"\d+|-[0-9a-f]{16}", "", key) for key in keys}) > 1:
            tree.pick(paths, split)  # this refuses files that are not the shards of one table
        if not keys:
            return None
        labels = cls(keys[0], search)
        labels._shards = keys
        return labels

    def files(self) -> list[str]:
        return [*self._shards] or [self.source]

    @cached_property
    def _unpacked(self) -> ParquetRows:
        return read_parquet(self.files())

    @cached_property
    def _records(self) -> list[tuple[str, Record]]:
        return self._unpacked.records

    def _names(self) -> dict[int, str]:
        return _class_names(self._unpacked.features) or super()._names()

    def image_folder(self, images: Images) -> str:
        return self._unpacked.image_folder or super().image_folder(images)


class CreateMlFile(SingleFile):
    """Create ML's JSON list of images. A box's x and y are its centre, in pixels."""

    format = "Create ML"
    suffixes = (".json",)
    signature = re.compile(
        rb'\A\s*\[\s*\{(?=.*"image(filename)?")(?=.*"coordinates"|.*"annotations?":\s*\[\s*]\s*})',
        re.DOTALL,
    )

    @classmethod
    def find(cls, tree: Tree, search: Search) -> Finder | None:
        # labelImg writes such a list for each image, and names the file after that image.
        stems = set(map(bare_stem, tree.files(IMAGE_SUFFIXES))) if tree.files(cls.suffixes) else ()
        is_per_image = any(bare_stem(path) in stems for path in tree.files(cls.suffixes))
        return (is_per_image and _CreateMlFiles.find(tree, search)) or super().find(tree, search)

    def read(self, notes: Notes) -> Document:
        return _read_create_ml({self.source: None}, notes)


class _CreateMlFiles(JsonPerImage):
    format, signature = CreateMlFile.format, CreateMlFile.signature

    def read(self, notes: Notes) -> Document:
        self.note_unlabelled(notes)
        images = {key: self.image_name(stem) or stem for stem, key in self.label_keys.items()}
        return _read_create_ml(images, notes)


def _read_create_ml(images: Mapping[str, str | None], notes: Notes) -> Document:
    """Read Create ML files, whose keys are those of `images`.

    Each value names the one image that the file labels, or is None if the file's records do that.
    """
    rows = []
    for (key, image), data in zip(images.items(), read_each(read_utf8, [*images]), strict=True):
        for at, record in enumerate(parse_json(data, list[Record], key, "Create ML's list"), 1):
            for flat in _flatten(record):
                name = image or flat.get("image") or flat.get("imagefilename")
                box = map(flat.get, ("x", "y", "width", "height"))
                rows.append((f"entry {at} of {key}", [name, flat.get("label"), *box]))
    columns = Columns(notes.source, ["image", "class", "cx", "cy", "w", "h"], "certain")
    return read_table(Table(columns, rows), notes)

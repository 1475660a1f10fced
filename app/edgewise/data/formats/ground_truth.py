"""SageMaker Ground Truth output manifests, with bounding boxes or with one class for each image."""

from functools import cached_property
from typing import Any

from edgewise.data.formats import MEND, NOT_USED, AnnotationRow, CategoryRow, Document, ImageRow
from edgewise.data.formats.base import Finder, LabelSet, Search, SingleFile
from edgewise.data.formats.image_lookup import folders_near_file
from edgewise.data.formats.textfiles import read_json_lines, read_start
from edgewise.data.formats.tree import Tree, common_folder, files_below, is_image
from edgewise.data.formats.values import as_number, loose_id
from edgewise.data.notes import Notes
from edgewise.data.records import Images
from edgewise.errors import InputError, brief, some
from edgewise.structures import Id

Line = dict[str, Any]
_METADATA = "-metadata"  # a job writes its labels under NAME, and the rest under NAME-metadata


class GroundTruthManifest(SingleFile):
    """A manifest with a line of JSON for each image, from one or more labelling jobs."""

    format = "Ground Truth"

    @classmethod
    def find(cls, tree: Tree, search: Search) -> Finder | None:
        return super().find(tree, Search(tree.root, search.settings))

    @classmethod
    def label_files(cls, tree: Tree, search: Search) -> list[str]:
        """Return the output manifests, leaving out a job's input and its unfinished work."""
        paths = tree.files((".manifest", ".jsonl", "manifest.json"))
        paths = [path for path in paths if "intermediate/" not in path]
        marks = (b'"source-ref"', b'-metadata"')
        return [path for path in paths if all(mark in tree.start_of(path) for mark in marks)]

    @classmethod
    def open_named(cls, key: str, split: str, search: Search) -> LabelSet | None:
        return cls(key, search) if b'"source-ref"' in read_start(key) else None

    @cached_property
    def _lines(self) -> dict[int, Line]:
        return read_json_lines(self.source)

    @cached_property
    def _attribute(self) -> str:
        """The JSON key of each line's labels: `dataset.label_attribute`, or the only such key."""
        lines = self._lines.values()
        found = sorted({key for line in lines for key in line if key + _METADATA in line})
        if wanted := self._search.label_attribute(found, self.source):
            return wanted
        if not found:
            raise InputError(f"{self.source} holds no labels. Use the job's output.manifest.")
        if len(found) > 1:
            raise InputError(
                f"{self.source} holds the labels of several jobs: {some(found)}. "
                "Choose with dataset.label_attribute=NAME."
            )
        return found[0]

    def classifies(self) -> bool:
        metadata = (line.get(self._attribute + _METADATA) for line in self._lines.values())
        return any(isinstance(each, dict) and "class-name" in each for each in metadata)

    def read(self, notes: Notes) -> Document:
        images = []
        annotations = []
        unlabelled = []
        class_ids: dict[str, Id | None] = {}
        for number, line in self._lines.items():
            item = f"{line.get('source-ref')} (line {number})"
            try:
                label = line.get(self._attribute)
                metadata = line.get(self._attribute + _METADATA) or {}
                if label is None or metadata.get("failure-reason"):
                    unlabelled.append(item)
                    continue
                image, rows = _read_line(number, line["source-ref"], label, metadata, class_ids)
            except (KeyError, TypeError, AttributeError, IndexError) as error:
                subject = "lines that hold neither boxes nor an image's class"
                notes.add("fault", subject, MEND, [f"{item}: {brief(error)}"])
                continue
            images.append(image)
            annotations += rows
        notes.add("warning", "images that the job did not label", NOT_USED, unlabelled)

        # Where the manifests of several jobs were joined, one id can mean several classes.
        if len(set(class_ids.values())) < len(class_ids):
            class_ids = {name: id_ for id_, name in enumerate(sorted(class_ids))}
            notes.add("repair", "classes that share an id", "They get new ids.", class_ids)
        for row in annotations:
            row.category_id = class_ids[row.category_id]
        categories = [CategoryRow(id_, name) for name, id_ in class_ids.items()]
        categories.sort(key=lambda category: as_number(category.id))
        return Document(images, categories, annotations)

    def image_folder(self, images: Images) -> str:
        """Return the folder of a downloaded copy of the images, or else the job's S3 folder."""
        root = folders_near_file(self.source, self._search.root)[-1]
        original = common_folder(list(images.names.texts()))
        has_copy = any(map(is_image, files_below(root)))
        in_one_bucket = original.startswith("s3://") and original != "s3://"
        if in_one_bucket and (not has_copy or original.startswith(root)):
            return original
        return super().image_folder(images)


def _read_line(
    number: int, file_name: str, label: Any, metadata: Line, class_ids: dict[str, Id | None]
) -> tuple[ImageRow, list[AnnotationRow]]:
    """Return a line's image and annotations, whose category ids are names. Update `class_ids`."""
    if "class-name" in metadata:
        class_name = str(metadata["class-name"])
        class_ids.setdefault(class_name, loose_id(label))
        row = AnnotationRow(id=1, image_id=number, category_id=class_name)
        return ImageRow(number, file_name), [row]

    class_map = metadata.get("class-map", {})
    class_names = {loose_id(id_): str(name or id_).strip() for id_, name in class_map.items()}
    rows = []
    for position, box in enumerate(label["annotations"], 1):
        class_id = loose_id(box["class_id"])
        bbox = [box["left"], box["top"], box["width"], box["height"]]
        area = abs(as_number(box["width"]) * as_number(box["height"]))
        class_name = class_names[class_id] if class_names else str(class_id)
        class_ids.setdefault(class_name, class_id)
        rows.append(AnnotationRow(position, number, class_name, bbox, area))
    size = label["image_size"][0] if label.get("image_size") else {}
    return ImageRow(number, file_name, size.get("width"), size.get("height")), rows

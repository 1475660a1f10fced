"""Writing pre-labels in the formats that labelling tools import.

To add a format, write a function that saves the labels, and give it a row in `WRITERS`.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
import numpy as np
import yaml
from lxml import etree
from lxml.builder import E

from edgewise.atomic import scratch_folder
from edgewise.data.formats.coco import Row, category_row
from edgewise.data.formats.shapes import Shape
from edgewise.data.model_labels import DrawnImage, DrawnObject, UnsureBox, record_info
from edgewise.errors import InputError
from edgewise.labelling.cvat import LABELS_FILE, annotations_xml, project_labels
from edgewise.labelling.outlines import joined
from edgewise.labelling.prelabels import MODEL_LABELLED, LabelledImage, LabelledSet, PreLabel
from edgewise.reporting.drawing import hex_colour
from edgewise.structures import CLASS, KEYPOINTS, SEGM, Category, Size

_UNSAFE_IN_A_NAME = re.compile(r"^\.|[/\\\x00-\x1f]")
_MAX_NAME_BYTES = 255


def require_new(folder: Path) -> None:
    """Raise InputError if a data set's folder exists, so that corrected labels are never lost."""
    if os.path.lexists(folder):
        raise InputError(
            f"{folder} exists, and people may have corrected its labels. Set another output_dir."
        )


@contextmanager
def new_dataset(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder for a data set, and rename it to `folder` if the block succeeds."""
    require_new(folder)
    with scratch_folder(folder) as staging:
        yield staging
        staging.rename(folder)


def save(path: Path, data: bytes | str) -> None:
    """Write bytes or UTF-8 text to a file, and create its folder if necessary."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)


def coco_labels_path(split: str, kinds: Sequence[str]) -> str:
    """Return the path, within a data set, at which CVAT looks for a split's COCO labels."""
    return f"annotations/{'person_keypoints' if KEYPOINTS in kinds else 'instances'}_{split}.json"


def encode_coco(
    description: str,
    categories: Sequence[Category],
    images: list[Row],
    annotations: list[Row],
    drawn: Sequence[DrawnImage],
) -> bytes:
    """Return a COCO document as JSON. Its `info` records what a model has `drawn`."""
    document = {
        "info": {"description": description, **record_info(drawn)},
        "licenses": [],
        "categories": [category_row(category) for category in categories],
        "images": images,
        "annotations": annotations,
    }
    return msgspec.json.encode(document)


def describe_drawn(labelled: LabelledSet, folder: Path, writer: "Writer") -> list[DrawnImage]:
    """Return the record of the pre-labels, whose images `writer` has placed in `folder`."""
    drawn = []
    for image in labelled.images:
        path = writer.image_path(image, labelled.categories)
        objects = [
            DrawnObject.of(
                labelled.categories[each.label].name, each.box, each.outlines, each.keypoints
            )
            for each in image.objects
        ]
        if not writer.image_folder:  # the folder's name is all that a reader knows of the class
            objects = [DrawnObject.of(path.split("/")[1], (), ())]
        unsure = [
            UnsureBox.of(labelled.categories[each.label].name, each.box) for each in image.unsure
        ]
        drawn.append(
            DrawnImage.of((folder / path).read_bytes(), image.name, objects, False, unsure)
        )
    return drawn


def _write_coco(labelled: LabelledSet, folder: Path) -> None:
    drawn = describe_drawn(labelled, folder, WRITERS["coco"])
    images = []
    annotations: list[Row] = []
    for image_id, image in enumerate(labelled.images, 1):
        width, height = image.size
        images.append({"id": image_id, "file_name": image.name, "width": width, "height": height})
        for each in image.objects:
            ids = {"id": len(annotations) + 1, "image_id": image_id}
            annotations.append(ids | _coco_annotation(each, labelled.categories[each.label]))
    document = encode_coco(MODEL_LABELLED, labelled.categories, images, annotations, drawn)
    save(folder / coco_labels_path("train", labelled.kinds), document)
    _write_cvat_labels(labelled, folder, with_boxes=False)


def _coco_annotation(found: PreLabel, category: Category) -> Row:
    polygons = [outline.ravel().tolist() for outline in found.outlines]
    row: Row = {
        "category_id": category.id,
        "bbox": found.box,
        "area": round(Shape(found.box, polygons).area(), 2),
        "iscrowd": 0,
        "segmentation": polygons,
        "score": found.score,
    }
    if found.keypoints is not None and category.skeleton:
        keypoints = found.keypoints[: len(category.skeleton.names)].tolist()
        row["keypoints"] = [value for x, y, flag in keypoints for value in (x, y, int(flag))]
        row["num_keypoints"] = int(np.count_nonzero(row["keypoints"][2::3]))
    return row


def _write_yolo(labelled: LabelledSet, folder: Path) -> None:
    """Write Ultralytics' layout: a text file per image, with coordinates scaled to 0-1."""
    for image in labelled.images:
        lines = [_yolo_line(each, image.size) for each in image.objects]
        save((folder / "labels/train" / image.name).with_suffix(".txt"), "".join(lines))
    settings: dict[str, Any] = {
        "train": "images/train",
        "val": "images/train",  # Ultralytics insists on a validation split
        "names": {label: each.name for label, each in enumerate(labelled.categories)},
    }
    skeletons = [each.skeleton for each in labelled.categories if each.skeleton]
    if KEYPOINTS in labelled.kinds and skeletons:
        settings["kpt_shape"] = [len(skeletons[0].names), 3]
        settings["flip_idx"] = list(skeletons[0].mirror)
        settings["kpt_names"] = {at: list(each.names) for at, each in enumerate(skeletons)}
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
    save(folder / "data.yaml", f"# {MODEL_LABELLED}\n{text}")


def _yolo_line(found: PreLabel, size: Size) -> str:
    corner, sides = np.reshape(found.box, (2, 2))
    points = joined(found.outlines) if found.outlines else np.array([corner + sides / 2, sides])
    fields = [f"{value:.6f}" for value in (points / size).ravel()]
    if found.keypoints is not None:
        for x, y, flag in found.keypoints / (*size, 1):
            fields += [f"{x:.6f}", f"{y:.6f}", f"{flag:.0f}"]
    return f"{found.label} {' '.join(fields)}\n"


def _yolo_loses(kinds: Sequence[str], categories: Sequence[Category]) -> str:
    if KEYPOINTS not in kinds:
        return ""
    if SEGM in kinds:
        return "either the masks or the keypoints"
    mirrors = {each.skeleton and each.skeleton.mirror for each in categories}
    return "keypoints that differ from class to class" if len(mirrors) > 1 else ""


def _write_cvat(labelled: LabelledSet, folder: Path) -> None:
    save(folder / "annotations.xml", annotations_xml(labelled))
    _write_cvat_labels(labelled, folder, with_boxes=True)


def _write_cvat_labels(labelled: LabelledSet, folder: Path, with_boxes: bool) -> None:
    if KEYPOINTS in labelled.kinds:
        text = msgspec.json.encode(project_labels(labelled, with_boxes))
        save(folder / LABELS_FILE, msgspec.json.format(text))


def _write_label_studio(labelled: LabelledSet, folder: Path) -> None:
    """Write Label Studio's config, and a task for each image with its labels as predictions."""
    tool = "PolygonLabels" if SEGM in labelled.kinds else "RectangleLabels"
    names = [category.name for category in labelled.categories]
    labels = [E.Label(value=name, background=hex_colour(at)) for at, name in enumerate(names)]
    config = E.View(
        E.Image(name="image", value="$image", zoom="true"),
        E(tool, *labels, name="label", toName="image"),
    )
    text = etree.tostring(config, encoding="unicode", pretty_print=True)
    save(folder / "labelling_config.xml", text)
    tasks = [_label_studio_task(image, names, tool.lower()) for image in labelled.images]
    save(folder / "tasks.json", msgspec.json.encode(tasks))


def _label_studio_task(image: LabelledImage, names: list[str], tool: str) -> dict[str, Any]:
    regions = [
        {
            "id": f"object{number}",
            "from_name": "label",
            "to_name": "image",
            "type": tool,
            "original_width": image.size[0],
            "original_height": image.size[1],
            "image_rotation": 0,
            "score": each.score,
            "value": _label_studio_shape(each, image.size) | {tool: [names[each.label]]},
        }
        for number, each in enumerate(image.objects, 1)
    ]
    data = {"image": f"/data/local-files/?d=images/{quote(image.name)}"}
    if image.reason:
        data["reason"] = image.reason
    prediction: dict[str, Any] = {"model_version": MODEL_LABELLED, "result": regions}
    if image.objects:  # Label Studio can sort its tasks by this score
        prediction["score"] = min(each.score for each in image.objects)
    return {"data": data, "predictions": [prediction]}


def _label_studio_shape(found: PreLabel, size: Size) -> dict[str, Any]:
    points = joined(found.outlines) if found.outlines else np.reshape(found.box, (2, 2))
    percentages = (100 * points / size).round(5).tolist()
    if found.outlines:
        return {"points": percentages, "closed": True}
    (x, y), (width, height) = percentages
    return {"x": x, "y": y, "width": width, "height": height, "rotation": 0}


def _write_class_folders(labelled: LabelledSet, folder: Path) -> None:
    """Create a folder for every class, including the classes that no image was given."""
    for category in labelled.categories:
        (folder / _class_folder(category.name)).mkdir(parents=True, exist_ok=True)


def _class_folder(name: str) -> str:
    safe = _UNSAFE_IN_A_NAME.sub("_", name).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    return f"train/{safe}"


def _loses_keypoints(kinds: Sequence[str], categories: Sequence[Category]) -> str:
    return "the keypoints" if KEYPOINTS in kinds else ""


class Writer(NamedTuple):
    """A label format. The images are saved first, one by one, and then `write` adds the labels."""

    write: Callable[[LabelledSet, Path], None]
    image_folder: str | None  # None puts each image in the folder of its class
    instructions: str  # how to import the data set into the tool
    # Given a model's kinds of prediction and classes, names what the format cannot hold, or "".
    loses: Callable[[Sequence[str], Sequence[Category]], str] = lambda kinds, categories: ""

    def image_path(self, image: LabelledImage, categories: Sequence[Category]) -> str:
        """Return the path of an image within the data set's folder."""
        if self.image_folder:
            return f"{self.image_folder}/{image.name}"
        name = categories[image.objects[0].label].name if image.objects else "other"
        return f"{_class_folder(name)}/{image.name}"


WRITERS = {
    "coco": Writer(
        _write_coco,
        "images/train",
        "For CVAT, zip what is in the folder, and import that into a project as COCO 1.0.",
    ),
    "yolo": Writer(
        _write_yolo,
        "images/train",
        "Give the folder's data.yaml to Ultralytics. It uses the same images for train and val.",
        _yolo_loses,
    ),
    "cvat": Writer(
        _write_cvat,
        "images",
        "Zip what is in the folder, and import that into a CVAT project as CVAT 1.1.",
    ),
    "label_studio": Writer(
        _write_label_studio,
        "images",
        "Start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true, and with "
        "LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT set to the folder. Give a new project "
        "labelling_config.xml, add images/ as its local storage without syncing it, and import "
        "tasks.json.",
        _loses_keypoints,
    ),
}
_NEW_PROJECT = (
    f"In CVAT, create a project and paste {LABELS_FILE} into the Raw tab of its labels. Then zip "
    "what is in the folder, and import that into the project as "
)
_KEYPOINT_INSTRUCTIONS = {
    "coco": f"{_NEW_PROJECT}COCO Keypoints 1.0. That importer drops the boxes, so use "
    "task.format=cvat if people should correct the boxes too.",
    "cvat": f"{_NEW_PROJECT}CVAT 1.1. Each skeleton is grouped with its box. Group each new pair "
    "too, and export the project as CVAT for images 1.1.",
}
_CLASS_FOLDERS = Writer(
    _write_class_folders,
    None,
    "Correct the labels by moving images between the folders of train/, which CVAT imports as "
    "ImageNet. Open the data set with dataset=folder.",
)


def choose_writer(format: str, kinds: Sequence[str], categories: Sequence[Category]) -> Writer:
    """Return a label format's writer, or raise InputError if the format would lose predictions."""
    if CLASS in kinds and format in ("coco", "yolo"):
        return _CLASS_FOLDERS
    lost = "a whole image's class" if CLASS in kinds else WRITERS[format].loses(kinds, categories)
    if lost:
        raise InputError(f"task.format={format} would lose {lost}. Use task.format=coco.")
    if KEYPOINTS in kinds and format in _KEYPOINT_INSTRUCTIONS:
        return WRITERS[format]._replace(instructions=_KEYPOINT_INSTRUCTIONS[format])
    return WRITERS[format]

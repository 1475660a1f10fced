"""Parsing YOLO's files: the data.yaml or list of class names, and the rows of the label files."""

import re
from dataclasses import dataclass, field
from math import degrees
from typing import Any

import msgspec
import numpy as np
import yaml

from edgewise.config.schema.components import CocoDataset
from edgewise.config.schema.rules import as_texts
from edgewise.data.formats import MAX_FRACTION, MEND, AnnotationRow, CategoryRow
from edgewise.data.formats.normalise.boxes import to_xywh
from edgewise.data.formats.textfiles import read_text
from edgewise.data.formats.tree import SPLIT_WORDS
from edgewise.data.formats.yolo_columns import BOX, box_format, extra_columns
from edgewise.data.notes import Notes
from edgewise.errors import InputError
from edgewise.runner.imaging import Size
from edgewise.structures.masks import polygon_area

MAX_LABEL_BYTES = 64 * 1024**2
YAML_SUFFIXES = (".yaml", ".yml")

_KEY_ENDING = re.compile(r"_(?:dir|path|images)$")
_MAX_YAML_BYTES = 1024**2
_MAX_CLASSES = 100_000
_MAX_KEYPOINTS = 10_000
_ROWS_TO_JUDGE_BY = 5000
_VISIBLE = 2  # COCO's flag for a visible keypoint
_BOX = 4  # the numbers in a box
_KEYPOINT_SLACK = 1.2  # a box is enlarged by this factor to hold the keypoints at its edge


@dataclass(frozen=True)
class YoloConfig:
    """What a data.yaml says. A plain list of class names gives only the categories."""

    key: str
    categories: list[CategoryRow]
    paths: dict[str, list[str]] = field(default_factory=dict)  # `path`, `train`, `val` and `test`
    keypoint_shape: tuple[int, int] | None = None  # how many keypoints, and 2 or 3 numbers each


def is_name_list(path: str) -> bool:
    """Return whether a file is named like a list of classes, which has one name on each line."""
    return path.lower().endswith(("classes.txt", "_darknet.labels", ".names"))


def read_yolo_config(key: str) -> YoloConfig:
    """Read a data.yaml or a list of class names."""
    text = read_text(key, _MAX_YAML_BYTES)
    if is_name_list(key):
        names = [line.strip() for line in text.rstrip().splitlines()]
        return YoloConfig(key, [CategoryRow(id_, name) for id_, name in enumerate(names)])
    try:
        # BaseLoader keeps every value as text, so that a class called no or 007 keeps its name.
        return _parse_settings(key, yaml.load(text, yaml.BaseLoader))
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{key} is broken YAML: {cause}. Correct the file.") from None
    except (TypeError, ValueError, KeyError, AttributeError, RecursionError):
        raise InputError(
            f"{key} must list its classes as names: [A, B], and any kpt_shape as [count, 2 or 3]."
        ) from None


def _parse_settings(key: str, settings: dict[str, Any]) -> YoloConfig:
    # `names` is a list, or a mapping by id. If it is absent, `nc` counts the classes.
    names = settings.get("names") or _numerals(min(int(settings["nc"]), _MAX_CLASSES))
    if isinstance(names, dict):
        numbered = sorted(zip(map(int, names), _strings(list(names.values())), strict=True))
    else:
        numbered = list(enumerate(_strings(names)))
    categories = [CategoryRow(id_, name) for id_, name in numbered]

    keypoint_count, numbers_per_keypoint = map(int, settings.get("kpt_shape") or (0, 0))
    if keypoint_count:
        if not 0 < keypoint_count <= _MAX_KEYPOINTS or numbers_per_keypoint not in (2, 3):
            raise ValueError
        for row in categories:
            names = settings.get("kpt_names", {}).get(str(row.id))
            row.keypoints = _strings(names or _numerals(keypoint_count))
            row.flip_idx = _strings(settings.get("flip_idx") or [])
    shape = (keypoint_count, numbers_per_keypoint) if "kpt_shape" in settings else None

    # Keys such as `valid`, `Train` and `val_dir` also name splits.
    plain = {_KEY_ENDING.sub("", name.lower()): each for name, each in settings.items() if each}
    given = {SPLIT_WORDS.get(name, name): each for name, each in plain.items()}
    paths = {}
    for name in ("path", "train", "val", "test"):
        value = given.get(name, [])
        listed = [value] if isinstance(value, str) else _strings(value)
        if listed := [path for path in listed if path not in ("", "null", "~")]:
            paths[name] = listed
    return YoloConfig(key, categories, paths, shape)


def _strings(values: object) -> list[str]:
    """Return a flat list of strings, or raise TypeError, as YAML aliases can nest without limit."""
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise TypeError
    return values


def _numerals(count: int) -> list[str]:
    return [str(number) for number in range(count)]


def split_fields(line: str) -> list[str]:
    """Split a row into fields. If spaces or semicolons separate them, commas are decimal marks."""
    line = line.strip(" \t,;")
    if "," not in line and ";" not in line:  # the usual case needs no regular expression
        return line.split() or [""]
    if ", " in line or not re.search(r"[\s;]", line):
        return re.split(r"[\s,]+", line)
    return re.split(r"[\s;]+", line.replace(",", "."))


class LabelParser:
    """Parses one split's YOLO label files. The rows' layout is inferred from the files' `texts`.

    A row is a class id, and then fractions of the image: a box (centre x, centre y, width and
    height), a polygon's points, or a box and its keypoints. A confidence and a track id may follow.
    `dataset.columns` names the fields of the rows that have as many.
    """

    def __init__(
        self, config: YoloConfig, texts: list[str], source: str, notes: Notes, settings: CocoDataset
    ) -> None:
        self._notes = notes
        self._keypoint_shape = config.keypoint_shape or (0, 0)
        files = [list(map(split_fields, filter(str.strip, text.splitlines()))) for text in texts]
        self._columns: dict[int, list[str] | None] = {}  # by the number of fields
        if set(columns := as_texts(settings.columns)) >= set(BOX):
            self._columns[len(columns)] = columns
        widths = () if self._keypoint_shape[0] else (6,) if config.keypoint_shape else (6, 7)
        for width in set(widths) - self._columns.keys():
            self._columns[width] = extra_columns(files, width, source)
        rows = [row for rows in files for row in rows if not self._columns.get(len(row))]
        self._box_format = box_format(rows, settings.box_format, source)
        # A polygon's last number can be 0 or 1, so only a larger number shows that ids follow.
        self._tracked = all(row[-1].isdecimal() for row in rows) and any(
            int(row[-1][:9]) > 1 for row in rows
        )
        shape = _keypoint_shape_that_fits(rows[:_ROWS_TO_JUDGE_BY])
        if shape and not config.keypoint_shape:
            raise InputError(
                f"The labels of {source} could be poses or polygons. In a data.yaml, add "
                f"kpt_shape: {list(shape)} for poses, or kpt_shape: [0, 0] for polygons."
            )
        if shape and shape[1] == 3 and self._keypoint_shape not in (shape, (0, 0)):
            raise InputError(
                f"{config.key} has kpt_shape: {list(self._keypoint_shape)}, but the rows of "
                f"{source} hold keypoints of the shape {list(shape)}. Correct the kpt_shape."
            )

    def parse(self, text: str, key: str, image_id: str, size: Size) -> list[AnnotationRow]:
        """Convert one label file to COCO rows, in pixels of an image of `size` (width, height)."""
        lines = enumerate(text.splitlines(), 1)
        numbered = [(number, split_fields(line)) for number, line in lines if line.strip()]
        # One polygon with an odd count of numbers has lost one, but all may end in a confidence.
        is_scored = all(len(fields) % 2 == 0 for _, fields in numbered)
        rows = []
        for number, fields in numbered:
            item = f"{key} line {number}"
            try:
                named = dict(zip(self._columns.get(len(fields)) or (), fields, strict=False))
                wanted = [named[name] for name in BOX] if named else self._trim(fields, is_scored)
                row = self._parse_row(wanted, size)
                row.turn(float(named.get("degrees", 0)) + degrees(float(named.get("radians", 0))))
            except ValueError as error:
                self._notes.add("fault", "unreadable lines", MEND, [f"{item}: {str(error)[:120]}"])
                continue
            if len(wanted) < len(fields) and named.keys().isdisjoint(("degrees", "radians")):
                subject = "rows with a confidence or a track id"
                self._notes.add("repair", subject, "The extra columns are ignored.", [item])
            row.id = f"on line {number}"  # so that a message says "annotation on line 3"
            row.image_id = image_id
            rows.append(row)
        return rows

    def _trim(self, fields: list[str], is_scored: bool) -> list[str]:
        """Remove the confidence and the track id that a model may add to a pose or a polygon."""
        count = len(fields) - 1
        keypoint_count, numbers_per_keypoint = self._keypoint_shape
        is_id = fields[-1].isdecimal()
        if keypoint_count:
            extras = count - _BOX - keypoint_count * numbers_per_keypoint
        else:
            extras = int(is_scored) if count % 2 else 2 * self._tracked
        if extras not in (1, 2) or count - extras < _BOX:
            return fields
        is_confidence = 0 <= float(fields[-extras]) <= 1
        fits = (is_confidence or is_id) if extras == 1 else (is_confidence and is_id)
        return fields[:-extras] if fits else fields

    def _parse_row(self, fields: list[str], size: Size) -> AnnotationRow:
        label, numbers = fields[0], np.array(fields[1:], np.float64)
        keypoint_count, numbers_per_keypoint = self._keypoint_shape
        pose_length = _BOX + keypoint_count * numbers_per_keypoint
        is_pose = keypoint_count > 0 and len(numbers) == pose_length
        is_polygon = keypoint_count == 0 and len(numbers) >= 6 and len(numbers) % 2 == 0
        if not (len(numbers) == _BOX or is_pose or is_polygon):
            needed = f"kpt_shape needs {pose_length}" if keypoint_count else "a box needs 4"
            raise ValueError(f"it has {len(numbers)} numbers after the class, and {needed}")
        fractions = (numbers if is_polygon else numbers[:_BOX]).reshape(-1, 2)
        if not np.isfinite(numbers).all() or np.abs(fractions).max() > MAX_FRACTION:
            raise ValueError("its numbers are not fractions of the image's width and height")

        pixels = (fractions * size).round(6)
        row = AnnotationRow(category_id=label)
        if is_polygon:
            row.bbox = [*pixels.min(0).tolist(), *np.ptp(pixels, axis=0).tolist()]
            polygon = pixels.ravel().tolist()
            row.area = polygon_area(polygon)
            row.segmentation = msgspec.Raw(msgspec.json.encode([polygon]))
        elif len(numbers) == _BOX and self._box_format != "cxcywh_fraction":
            row.bbox = to_xywh(numbers[None], np.array([size]), self._box_format)[0].tolist()
            row.area = abs(row.bbox[2] * row.bbox[3])
        else:
            centre, sides = pixels[0], pixels[1]
            row.bbox = [*(centre - sides / 2).round(6).tolist(), *sides.tolist()]
            row.area = abs(sides.prod())
        if is_pose:
            keypoints = _coco_keypoints(numbers[_BOX:].reshape(self._keypoint_shape), size)
            row.keypoints = msgspec.Raw(msgspec.json.encode(keypoints.ravel().tolist()))
        return row


def _keypoint_shape_that_fits(rows: list[list[str]]) -> tuple[int, int] | None:
    """Return the `kpt_shape` under which these rows of fields could be poses, if there is one."""
    if len({len(row) for row in rows}) != 1:
        return None
    try:
        numbers = np.array(rows, float)[:, 1:]
    except ValueError:  # the faulty row is reported when it is parsed
        return None
    extra = numbers[:, _BOX:]
    count = extra.shape[1]
    if count >= 3 and count % 3 == 0 and np.isin(extra[:, 2::3], (0, 1, 2)).all():
        return count // 3, 3
    if count < 2 or count % 2:
        return None
    centres, sides = numbers[:, None, :2], numbers[:, None, 2:_BOX]
    points = extra.reshape(len(rows), -1, 2)
    inside = (np.abs(points - centres) <= _KEYPOINT_SLACK * sides / 2).all(2) | ~(points > 0).any(2)
    # A polygon's second point is near its first, but a box's size need not be near its centre.
    size_is_far = (np.abs(sides - centres) > sides / 2).any(2)
    return (count // 2, 2) if inside.all(1).mean() >= 0.9 and size_is_far.mean() >= 0.5 else None


def _coco_keypoints(points: np.ndarray, size: Size) -> np.ndarray:
    """Convert YOLO's (k, 2) or (k, 3) keypoints to COCO's (k, 3). Unlabelled points are zeros."""
    if points.shape[1] == 3:
        visibility = points[:, 2]
    else:  # an unlabelled point is negative, or at the origin
        visibility = np.where((points >= 0).all(1) & points.any(1), _VISIBLE, 0)
    keypoints = np.column_stack([points[:, :2] * size, visibility])
    return (keypoints * (visibility[:, None] > 0)).round(6)

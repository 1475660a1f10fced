"""The one reader of tables of boxes. Each format in this package hands it a `Table`.

A dialect is only a list of column names, which columns.py interprets as it would a header.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from edgewise.data.formats import MAX_FRACTION, MEND, BoxFormats, CategoryRow, TableDocument
from edgewise.data.formats.shapes import DocumentBuilder, Shape
from edgewise.data.formats.tables.columns import Columns
from edgewise.data.formats.values import as_flag, loose_id
from edgewise.data.notes import Notes

_EMPTY: tuple[Any, ...] = (None, "", "NA", "NaN", "nan", "no_box", [])
_IN_A_CELL = re.compile(r"[^\s,;()\[\]\'\"]+")


class Table(NamedTuple):
    """Rows of cells, each with its place in the file. A row with no box only lists its image."""

    columns: Columns
    rows: list[tuple[str, list[Any]]]
    class_names: Mapping[Any, str] = {}  # by the number or the code that the rows have


def read_table(table: Table, notes: Notes) -> TableDocument:
    """Read each row as objects, or as an image with no objects, or else note it as a fault."""
    columns = table.columns
    builder = DocumentBuilder(notes)
    if all(isinstance(number, int) for number in table.class_names):
        builder.classes = {name: CategoryRow(name=name) for name in table.class_names.values()}
    images = set()
    for item, cells in table.rows:
        with builder.reading(item):
            row = columns.of(cells)
            if row["image"] in _EMPTY:
                raise ValueError("it names no image")
            name = str(row["image"])
            if name not in images:
                images.add(name)
                sides = (row.get(side) for side in ("image_width", "image_height"))
                builder.add_image(name, name, *(str(side).replace(",", ".") for side in sides))
            _add_objects(builder, table, row, item)

    document = builder.document()
    rows = document.annotations or []
    largest = [max(map(abs, row.bbox)) for row in rows]
    in_fractions = max(largest, default=math.inf) <= MAX_FRACTION
    if not in_fractions:
        odd = (str(row.id) for row, most in zip(rows, largest, strict=True) if 0 < most < 1)
        notes.add("fault", "boxes in fractions, among boxes in pixels", MEND, odd)
    layouts = columns.layouts(in_fractions)
    formats = BoxFormats(layouts, in_fractions, columns.certainty, columns.box_names)
    return TableDocument(document.images, document.categories, rows, box_formats=formats)


def _add_objects(builder: DocumentBuilder, table: Table, row: dict[str, Any], item: str) -> None:
    name, label = str(row["image"]), row.get("class", "object")
    boxes = _boxes([row[role] for role in table.columns.box_roles])
    if not boxes and "class" in row and label not in _EMPTY:
        outcome = "They add no object, and their images are used."
        builder.notes.add("warning", "rows with a class and no box", outcome, [item])
    if boxes and row.get("angle") not in _EMPTY and _number(row["angle"]):
        raise ValueError("its angle has no unit. Name that column degrees or radians")
    degrees = _number(row.get("degrees") or 0) + math.degrees(_number(row.get("radians") or 0))
    labels = label if isinstance(label, list) else [label] * len(boxes)
    crowds = row["crowd"] if isinstance(row.get("crowd"), list) else [row.get("crowd")] * len(boxes)
    if len(labels) != len(boxes):
        raise ValueError(f"it has {len(boxes)} boxes and {len(labels)} classes")
    for box, label, crowd in zip(boxes, labels, crowds, strict=True):
        if table.class_names and isinstance(number := loose_id(label), int):
            if number not in table.class_names:
                first, last = min(table.class_names), max(table.class_names)
                raise ValueError(f"its class is {number}, and the names are for {first} to {last}")
            label = number
        added = builder.add(name, table.class_names.get(label, label), Shape(box), f"on {item}")
        added.iscrowd = int(as_flag(crowd) == 1)
        added.turn(degrees)


def _boxes(cells: Sequence[Any]) -> list[list[float]]:
    """Return the boxes in four cells, or in one cell that holds any number of boxes."""
    if all(cell in _EMPTY or cell != cell for cell in cells):
        return []
    if len(cells) == 1:
        groups = re.split(r";|]\s*,?\s*\[", str(cells[0]))
        boxes = [_IN_A_CELL.findall(group) for group in groups]
        if len(boxes) == 4 and all(len(box) == 1 for box in boxes):  # such as 1;2;3;4
            boxes = [[number for (number,) in boxes]]
        if wrong := [len(box) for box in boxes if len(box) not in (0, 4)]:
            raise ValueError(f"a box has {wrong[0]} numbers instead of 4")
        return [list(map(_number, box)) for box in boxes if box]
    return [list(map(_number, cells))]


def _number(cell: Any) -> float:
    if isinstance(cell, str) and "," in cell:
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
            raise ValueError(f"{cell} may have a decimal comma or a thousands separator")
        cell = cell.replace(",", ".")
    if not math.isfinite(number := float(cell)):
        raise ValueError("a coordinate is not a number")
    return number

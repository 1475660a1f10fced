"""The VGG Image Annotator, versions 1 and 2: a project, or an export as JSON or CSV."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from edgewise.data.formats import Document, shapes
from edgewise.data.formats.base import SingleFile
from edgewise.data.formats.delimited import read_rows
from edgewise.data.formats.shapes import DocumentBuilder, Shape
from edgewise.data.formats.textfiles import parse_json, read_utf8
from edgewise.data.notes import Notes
from edgewise.errors import InputError, brief, some

Region = tuple[dict[str, Any], dict[str, Any]]  # the shape's geometry, and the user's attributes

_SIGNATURE = 'shape[ _]attributes|"_via_img_metadata"'
_USUAL_ATTRIBUTES = ("label", "class", "category", "name", "names", "type")


class ViaFile(SingleFile):
    """A VIA file. One attribute of the regions, `dataset.label_attribute`, gives their classes."""

    format = "VIA"
    suffixes = (".json", ".csv")
    signature = re.compile(_SIGNATURE.encode(), re.IGNORECASE)

    def read(self, notes: Notes) -> Document:
        builder = DocumentBuilder(notes)
        read_images = self._from_csv if self.source.lower().endswith(".csv") else self._from_json
        by_image: dict[str, list[Region]] = {}
        for name, regions in read_images(builder):
            by_image.setdefault(name, []).extend(regions)
        names = {name for regions in by_image.values() for _, own in regions for name in own}
        attribute = self._class_attribute(sorted(names))
        for name, regions in by_image.items():
            builder.add_image(name, name)
            for number, (drawn, own) in enumerate(regions, 1):
                with builder.reading(item := f"region {number} of {name}"):
                    if shape := _shape(drawn):
                        builder.add(name, _label(own.get(attribute)), shape)
                    else:
                        builder.skip(drawn["name"], item)
        return builder.document()

    def _from_json(self, builder: DocumentBuilder) -> Iterator[tuple[str, list[Region]]]:
        content = parse_json(read_utf8(self.source), dict[str, Any], self.source, "VIA's JSON")
        images = content.get("_via_img_metadata", content)
        for key in images:
            with builder.reading(str(key)):
                listed = images[key]["regions"]
                if isinstance(listed, dict):  # as in version 1
                    listed = listed.values()
                name = str(images[key]["filename"])
                regions = [(it["shape_attributes"], dict(it["region_attributes"])) for it in listed]
                yield name, regions

    def _from_csv(self, builder: DocumentBuilder) -> Iterator[tuple[str, list[Region]]]:
        (_, header), *rows = read_rows(self.source, _is_header, builder.notes)
        columns = [name.lstrip("#").lower().replace(" ", "_") for name in header]
        for line, cells in rows:
            with builder.reading(f"line {line}"):
                row = dict(zip(columns, cells, strict=False))
                drawn = json.loads(row["region_shape_attributes"])
                own = dict(json.loads(row["region_attributes"]))
                yield row["filename"], [(drawn, own)] if drawn else []

    def _class_attribute(self, found: list[str]) -> str:
        wanted = self._search.label_attribute(found, self.source)
        usual = [name for name in found if name.lower() in _USUAL_ATTRIBUTES]
        likely = [wanted] if wanted else usual or found
        if len(likely) > 1:
            raise InputError(
                f"{self.source}'s regions have several attributes: {some(found)}. "
                "Choose the one that holds the class with dataset.label_attribute=NAME."
            )
        return likely[0] if likely else ""


def _is_header(cells: list[str]) -> bool:
    return any(re.search(_SIGNATURE, cell, re.IGNORECASE) for cell in cells)


def _label(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ticked = [name for name, is_ticked in value.items() if is_ticked]  # a dict holds check boxes
    if len(ticked) > 1:
        raise ValueError(f"it has several classes, {some(ticked)}")
    return ticked[0] if ticked else None


def _shape(drawn: dict[str, Any]) -> Shape | None:
    kind = str(drawn["name"]).strip().lower()
    if kind == "rect":
        x, y, width, height = (float(drawn[name]) for name in ("x", "y", "width", "height"))
        return shapes.upright_box([x, y, x + width, y + height])
    if kind == "polygon":
        return shapes.polygon(np.column_stack([drawn["all_points_x"], drawn["all_points_y"]]))
    if kind == "circle":
        return shapes.ellipse((drawn["cx"], drawn["cy"]), drawn["r"])
    if kind == "ellipse":
        degrees = math.degrees(drawn.get("theta", 0))
        return shapes.ellipse((drawn["cx"], drawn["cy"]), (drawn["rx"], drawn["ry"]), degrees)
    if kind in ("point", "polyline"):
        return None
    raise ValueError(f"VIA has no shape {brief(kind)}")

"""Records as clean COCO rows, for msgspec to encode. Image and category ids are the user's own."""

from typing import Any

import msgspec
import numpy as np

from edgewise.data.dataset import Dataset
from edgewise.data.records import Records
from edgewise.structures import Category

Row = dict[str, Any]


def image_row(records: Records, index: int) -> Row:
    width, height = records.size(index)
    name = records.images.names.text(index).encode(errors="replace").decode()
    return {"id": records.image_id(index), "file_name": name, "width": width, "height": height}


def category_row(category: Category) -> Row:
    row: Row = {"id": category.id, "name": category.name}
    if skeleton := category.skeleton:
        row |= {
            "keypoints": skeleton.names,
            "skeleton": [[start + 1, end + 1] for start, end in skeleton.edges],
            "flip_idx": skeleton.mirror,
            "sigmas": skeleton.sigmas,
        }
    return row


def annotation_rows(records: Records, index: int) -> list[Row]:
    """Numbered from 1 across the split: pycocotools mistakes an id of 0 for no match."""
    objects, span, rows = records.objects, records.rows_of(index), []
    for at in range(span.start, span.stop):
        row = {
            "id": at + 1,
            "image_id": records.image_id(index),
            "category_id": records.categories[objects.labels[at]].id,
            "bbox": objects.boxes[at].tolist(),
            "area": float(objects.areas[at]),
            "iscrowd": int(objects.crowd[at]),
            "segmentation": msgspec.Raw(objects.masks[at] or b"[]"),
        }
        if objects.difficult[at]:
            row["difficult"] = 1
        if len(points := np.frombuffer(objects.keypoints[at])):
            row |= {"keypoints": points.tolist(), "num_keypoints": int((points[2::3] > 0).sum())}
        rows.append(row)
    return rows


def repaired_coco(dataset: Dataset, image_folder: str) -> bytes:
    """A whole file. Boxes are clipped, those of no size dropped, and names are the files' own."""
    records = dataset.records
    images, annotations = [], []
    for index in range(len(records)):
        name = dataset.store.key(index).removeprefix(f"{image_folder}/")
        images.append(
            image_row(records, index) | {"file_name": name.encode(errors="replace").decode()}
        )
        width, height = records.size(index)
        for row in annotation_rows(records, index):
            x, y, w, h = row["bbox"]
            if min(x, y) < 0 or x + w > width or y + h > height:
                left, top = max(x, 0), max(y, 0)
                row["bbox"] = [left, top, min(x + w, width) - left, min(y + h, height) - top]
            if min(row["bbox"][2:]) > 0:
                annotations.append(row)
    kept = (each for at, each in enumerate(records.categories) if at not in records.placeholders)
    tables = {
        "images": images,
        "annotations": annotations,
        "categories": list(map(category_row, kept)),
    }
    return msgspec.json.encode({"info": {"description": "Repaired by Edgewise"}, **tables})

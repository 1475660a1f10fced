"""Records as clean COCO rows, for msgspec to encode. Image and category ids are the user's own."""

from typing import Any

import msgspec
import numpy as np

from edgewise.data.records import Records

Row = dict[str, Any]


def image_row(records: Records, index: int) -> Row:
    width, height = records.size(index)
    name = records.images.names.text(index).encode(errors="replace").decode()
    return {"id": records.image_id(index), "file_name": name, "width": width, "height": height}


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
        if len(points := np.frombuffer(objects.keypoints[at])):
            row |= {"keypoints": points.tolist(), "num_keypoints": int((points[2::3] > 0).sum())}
        rows.append(row)
    return rows

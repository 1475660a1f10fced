"""One line of a YOLO label file: a box, a polygon, or a box with keypoints."""

import msgspec
import numpy as np

from edgewise.data.formats.rows import AnnotationRow
from edgewise.runner.images import Size

_LARGEST_FRACTION = 2  # boxes do leave their image, but not by this much


def parse_line(line: str, size: Size, keypoint_shape: tuple[int, int]) -> AnnotationRow:
    """Raises ValueError, with the cause, for one that cannot be read."""
    label, *fields = line.split()
    numbers, (count, each) = np.array(fields, np.float64), keypoint_shape
    posed = count > 0 and len(numbers) == 4 + count * each
    if not (
        posed or len(numbers) == 4 or (len(numbers) >= 6 and len(numbers) % 2 == 0 and not count)
    ):
        raise ValueError(f"it has {len(numbers)} numbers after the class")
    places = (numbers[:4] if posed else numbers).reshape(-1, 2)
    if not np.isfinite(numbers).all() or np.abs(places).max() > _LARGEST_FRACTION:
        raise ValueError("its numbers are not fractions of the image")
    places, row = (places * size).round(6), AnnotationRow(category_id=label)
    if len(places) == 2:
        row.bbox = [*(places[0] - places[1] / 2).round(6).tolist(), *places[1].tolist()]
        row.area = abs(places[1].prod())
    else:
        row.bbox = [*places.min(0).tolist(), *np.ptp(places, axis=0).tolist()]
        x, y = places.T
        row.area = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
        row.segmentation = msgspec.Raw(msgspec.json.encode([places.ravel().tolist()]))
    if posed:
        points = numbers[4:].reshape(count, each)
        seen = points[:, 2] if each == 3 else 2 * ((points >= 0).all(1) & points.any(1))
        triples = np.column_stack([points[:, :2] * size, seen]) * np.c_[seen > 0]
        row.keypoints = msgspec.Raw(msgspec.json.encode(triples.round(6).ravel().tolist()))
    return row

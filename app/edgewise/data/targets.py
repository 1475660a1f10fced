"""A plan applied to labels. Clipping and dropping happen here, so evaluation never sees them."""

import numpy as np

from edgewise.data.plans import Plan
from edgewise.data.records import Records
from edgewise.runner.images import Size
from edgewise.structures import Targets

# An object that a crop leaves less of is more likely to mislead than to teach.
_MIN_VISIBLE = 0.25


def plan_targets(records: Records, plan: Plan, canvas: Size) -> Targets:
    rows, objects = records.rows_of(plan.index), records.objects
    corners = objects.boxes[rows].copy()
    corners[:, 2:] += corners[:, :2]
    whole = plan.to_canvas(_clip(corners, plan.original))
    seen = _clip(whole, canvas)
    area = _area(seen)
    keep = (area > 0) & (area >= _MIN_VISIBLE * _area(whole)) & ~objects.crowd[rows]
    return Targets(seen[keep].astype(np.float32), objects.labels[rows][keep])


def _clip(corners: np.ndarray, size: Size) -> np.ndarray:
    return np.minimum(np.maximum(corners, 0), size + size)


def _area(corners: np.ndarray) -> np.ndarray:
    sides = np.maximum(corners[:, 2:] - corners[:, :2], 0)
    return sides[:, 0] * sides[:, 1]

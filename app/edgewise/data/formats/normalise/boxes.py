"""Telling what a box's four numbers mean, from how the boxes fit their images."""

import numpy as np

from edgewise.data.formats import BoxFormats
from edgewise.errors import InputError

SLACK = 1.01  # pixels by which a box may leave its image, as tools round and count from 1
_FRACTION_LIKE = 1.1  # if no number is greater, the boxes look like fractions of the image
_NOISE = 0.01  # a share of misfitting boxes that is no evidence against a layout
_DECISIVE = 0.2  # a share of misfitting boxes that overrules a header or a convention
# The meaning of each value of `dataset.box_format`.
_LAYOUTS = {
    "xywh": "the top left corner and the size",
    "xyxy": "corners",
    "cxcywh": "the centre and the size",
    "xxyy": "left, right, top and bottom",
    "yxyx": "corners with y first",
}
_ORDERS = {"xxyy": [0, 2, 1, 3], "yxyx": [1, 0, 3, 2]}


def to_xywh(boxes: np.ndarray, sizes: np.ndarray, box_format: str) -> np.ndarray:
    """Convert (n, 4) boxes in `box_format` to xywh pixels. `sizes` (n, 2) are their images'."""
    layout, _, unit = box_format.partition("_")
    if layout in ("auto", "xywh") and not unit:
        return boxes
    boxes = boxes[:, _ORDERS.get(layout, [0, 1, 2, 3])] * (np.tile(sizes, 2) if unit else 1)
    if layout == "cxcywh":
        boxes[:, :2] -= boxes[:, 2:] / 2
    elif layout != "xywh":
        boxes[:, 2:] -= boxes[:, :2]
    return boxes


def table_box_format(
    boxes: np.ndarray, sizes: np.ndarray, table: BoxFormats, chosen: str, source: str
) -> str:
    """Return the format of a table's boxes: the only expected layout that fits their images.

    If there is no such layout, return `chosen` (`dataset.box_format`), or raise InputError.
    """
    unit = "_fraction" * table.in_fractions
    known = sizes.all(1)
    is_single = len(table.layouts) == 1
    if (is_single and table.certainty == "certain") or not known.any():
        return table.layouts[0] + unit if is_single or chosen == "auto" else chosen
    boxes, sizes = boxes[known], sizes[known]
    read = {layout: to_xywh(boxes, sizes, layout + unit) for layout in _LAYOUTS}
    outside = {layout: _is_outside(each, sizes) for layout, each in read.items()}
    misfits = {name: (outside[name] | (read[name][:, 2:] < 0).any(1)).mean() for name in read}
    least = min(misfits.values())
    fitting = [layout for layout in _LAYOUTS if misfits[layout] <= 2 * least + _NOISE]
    is_overruled = min(misfits[layout] for layout in table.layouts) > 2 * least + _DECISIVE
    expected = [layout for layout in table.layouts if layout in fitting]
    if is_single and not is_overruled:
        expected = list(table.layouts)
    if chosen != "auto" and not (is_single and expected and table.certainty == "named"):
        return chosen
    if is_overruled and table.certainty == "guessed":
        expected = fitting
    if len(expected) == 1 and (len(boxes) < 4 or outside[expected[0]].mean() <= 0.5):
        return expected[0] + unit
    if chosen != "auto":
        return chosen
    if len(expected) > 1:
        problem = f"the boxes, such as {boxes[0].tolist()}, fit their images in several ways"
    else:
        problem = f"the columns {', '.join(table.columns)} give boxes that do not fit their images"
    options = expected if len(expected) > 1 else dict.fromkeys([*fitting, table.layouts[0]])
    keys = ", or ".join(f"dataset.box_format={each}{unit} for {_LAYOUTS[each]}" for each in options)
    raise InputError(f"{source}: {problem}. Correct the file, or set {keys}.")


def _is_outside(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    corners = np.stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    outside: np.ndarray = ((corners < -SLACK) | (corners > sizes + SLACK)).any((0, 2))
    return outside


def require_xywh(boxes: np.ndarray, sizes: np.ndarray, areas: np.ndarray, source: str) -> None:
    """Raise InputError if a COCO file's boxes look like fractions or like corners."""
    given = np.isfinite(boxes).all(1) & boxes.any(1)
    if not len(known := boxes[given]):
        return
    example = known[0].tolist()
    if (np.abs(known) <= _FRACTION_LIKE).all() and (known % 1).any():
        raise InputError(
            f"{source}: the boxes look like fractions of the image, such as {example}. Set "
            "dataset.box_format=xywh_fraction or xyxy_fraction, or xywh if they are pixels."
        )
    if _look_like_corners(known, sizes[given], areas[given]):
        raise InputError(
            f"{source}: the boxes look like corners, such as {example}. Set "
            "dataset.box_format=xyxy, or xywh if they are x, y, width and height."
        )


def _look_like_corners(boxes: np.ndarray, sizes: np.ndarray, areas: np.ndarray) -> bool:
    """Return whether nearly all the boxes make sense as xyxy, and many make no sense as xywh."""
    first_pair, second_pair = boxes[:, :2], boxes[:, 2:]
    limit = np.where(sizes > 0, sizes + SLACK, np.inf)
    valid_as_xyxy = ((second_pair >= first_pair) & (second_pair <= limit)).all(1)
    if valid_as_xyxy.mean() < 0.95:
        return False
    outside_as_xywh = (first_pair + second_pair > limit * 1.05).any(1)
    if len(boxes) > 1 and outside_as_xywh.mean() >= 0.25:
        return True
    area_fits_xyxy = np.isclose((second_pair - first_pair).prod(1), areas, rtol=0.01)
    area_fits_xywh = np.isclose(second_pair.prod(1), areas, rtol=0.05)
    return bool((area_fits_xyxy & ~area_fits_xywh).mean() > 0.8)

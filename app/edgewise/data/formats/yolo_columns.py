"""Telling what a YOLO row holds besides its box or its polygon, from all the rows of a split."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from edgewise.data.formats import BoxFormats
from edgewise.data.formats.normalise.boxes import table_box_format
from edgewise.data.formats.values import as_rows
from edgewise.errors import InputError

BOX = ["class", "cx", "cy", "w", "h"]
_FULL_TURN = 360
_MAX_SMALL_ID = 10
_MOST = 0.9
_FEWEST_BOXES = 4

Files = Sequence[list[list[str]]]  # the fields of each row of each label file, in natural order


def box_format(rows: list[list[str]], chosen: str, source: str) -> str:
    """Return the format of the rows that are plain boxes, which scripts often write wrongly."""
    boxes = as_rows([row[1:] for row in rows if len(row) == len(BOX)], 4)
    boxes = boxes[(np.abs(boxes) <= 1).all(1)]
    if len(boxes) < _FEWEST_BOXES:
        return "cxcywh_fraction"
    formats = BoxFormats(("cxcywh",), True, "named", BOX[1:])
    return table_box_format(boxes, np.full((len(boxes), 2), 100), formats, chosen, source)


def extra_columns(files: Files, width: int, source: str) -> list[str] | None:
    """Return the columns of the rows with six or seven fields, or None if they are triangles.

    InputError is raised if the rows fit several readings that give different boxes.
    """
    numbers = [as_rows([row for row in rows if len(row) == width], width) for rows in files]
    numbers = [rows[np.isfinite(rows).all(1)] for rows in numbers]  # the parser reports the others
    if not any(map(len, numbers)):
        return None
    rows = np.vstack(numbers)
    last = rows[:, -1]
    is_whole = (last % 1 == 0).all()
    are_ids = is_whole and all(len(set(each[:, -1])) == len(each) for each in numbers)
    if width == 7:
        is_tracked = is_whole and _are_scores(rows[:, 5]) and (last >= -1).all()
        if is_tracked and (np.abs(last - 0.5) > 0.5).any():  # no corner lies at 2 or at -1
            return [*BOX, "confidence", "track"]
        is_alone = all(len(row) == 7 for each in files for row in each)
        if not (is_tracked and are_ids and is_alone and _are_inside(rows[:, 1:5])):
            return None
        raise InputError(
            f"The rows of {source} could be triangles, or boxes with a confidence and a track id. "
            "Add kpt_shape: [0, 0] to a data.yaml for triangles, or set "
            f"dataset.columns=[{','.join(BOX)},confidence,track]."
        )

    if (rows[:, 1] % 1 == 0).all() and _are_scores(last):  # as JDE and FairMOT write their labels
        return ["class", "track", *BOX[1:]]
    if np.isin(last, (0, 1)).all() or (are_ids and _are_tracks(numbers)):
        return [*BOX, "track"]
    options = {"an angle in degrees": [*BOX, "degrees"]}
    if is_whole:
        options["a track id or another number to ignore"] = [*BOX, "track"]
    elif not _are_scores(last):
        options |= {"an angle in radians": [*BOX, "radians"], "a number to ignore": [*BOX, "_"]}
    elif not (_are_scores(rows[:, 1]) and _are_inside(rows[:, 2:])):
        return [*BOX, "confidence"]
    elif _are_inside(rows[:, 1:5]):
        options = {"a confidence at the end": [*BOX, "confidence"]}
        options["a confidence in the second column"] = ["class", "confidence", *BOX[1:]]
    else:
        return ["class", "confidence", *BOX[1:]]
    keys = (f"dataset.columns=[{','.join(names)}] for {what}" for what, names in options.items())
    raise InputError(
        f"The rows of {source} have a sixth column, such as {last[-1]:g}, that can be read in "
        f"several ways. Set {', or '.join(keys)}."
    )


def _are_scores(values: np.ndarray) -> bool:
    """Return whether values can be confidences. A model never keeps a box that scores 0."""
    return bool(((values > 0) & (values <= 1)).all())


def _are_inside(boxes: np.ndarray) -> bool:
    """Return whether nearly all of these (n, 4) centres and sizes lie inside their images."""
    return bool((np.abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2 <= 0.51).all(1).mean() >= _MOST)


def _are_tracks(files: list[np.ndarray]) -> bool:
    """Return whether the numbers in the last column are track ids, rather than angles in degrees.

    They are taken for ids if one is over 360, or if they are consecutive numbers of up to 10.
    Otherwise few numbers must be skipped, and each number must stay with its box from one frame to
    the next.
    """
    ids = np.unique(np.concatenate([rows[:, -1] for rows in files]))
    if ids[0] < 0:
        return False
    if ids[-1] > _FULL_TURN or (ids[-1] <= _MAX_SMALL_ID and np.ptp(ids) < len(ids)):
        return True
    stays = []
    for before, after in pairwise(rows for rows in files if len(rows)):
        centres = {row[-1]: row[1:3] for row in before}
        stays += [(abs(centres.get(row[-1], np.inf) - row[1:3]) < row[3:5]).all() for row in after]
    return bool(ids[-1] <= 4 * len(ids) and stays and np.mean(stays) >= 0.5)

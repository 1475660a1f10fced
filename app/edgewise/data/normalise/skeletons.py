"""A category's keypoints: their names, edges, mirror pairs and tolerances."""

import re
from typing import Any

from edgewise.data.formats.rows import CategoryRow
from edgewise.data.notes import Notes
from edgewise.errors import InputError, brief
from edgewise.structures import Skeleton

_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def build_skeleton(row: CategoryRow, notes: Notes) -> Skeleton | None:
    if not row.keypoints:
        return None
    field = "keypoints"
    try:
        if not isinstance(row.keypoints, list):
            raise TypeError
        names = tuple(map(str, row.keypoints))
        edges = _edges(row, names, notes)
        field = "sigmas" if row.sigmas else "keypoint_sigmas"
        sigmas = _sigmas(getattr(row, field), names)
        field = "flip_idx" if row.flip_idx else "flip_pairs"
        mirror = _mirror(row, names)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"{notes.source}: the {field} of class {brief(row.name)}, "
            f"{brief(getattr(row, field))}, do not fit its list of keypoints. Correct them."
        ) from None
    if row.flip_pairs is None and not row.flip_idx and mirror == tuple(range(len(names))):
        outcome = "A flip swaps none: give flip_pairs in the category, or set augment.flip=0."
        notes.add(
            "repair", "classes whose keypoints name no left and right", outcome, [str(row.name)]
        )
    return Skeleton(names, edges, mirror, sigmas)


def _edges(row: CategoryRow, names: tuple[str, ...], notes: Notes) -> tuple[tuple[int, int], ...]:
    try:
        return _pairs(row.skeleton or [], names, first=1)
    except (TypeError, ValueError, OverflowError):
        subject = "classes whose skeleton does not fit their keypoints"
        notes.add("warning", subject, "Their points are drawn without lines.", [str(row.name)])
        return ()


def _pairs(given: Any, names: tuple[str, ...], first: int) -> tuple[tuple[int, int], ...]:
    """By name or by number. Numbers start at `first`, unless the ones used rule that out."""
    numbers = [int(end) for pair in given for end in pair if end not in names]
    first = 0 if 0 in numbers else 1 if len(names) in numbers else first
    pairs = [
        [names.index(end) if end in names else int(end) - first for end in pair] for pair in given
    ]
    if not all(0 <= end < len(names) for pair in pairs for end in pair):
        raise ValueError
    return tuple((start, end) for start, end in pairs)


def _sigmas(given: Any, names: tuple[str, ...]) -> tuple[float, ...]:
    if not given:
        return Skeleton.numbered(len(names)).sigmas
    sigmas = tuple(map(float, given))
    if len(sigmas) != len(names) or not all(0 < sigma < 10 for sigma in sigmas):
        raise ValueError
    return sigmas


def _mirror(row: CategoryRow, names: tuple[str, ...]) -> tuple[int, ...]:
    mirror = list(range(len(names)))
    if row.flip_idx:
        mirror = [int(each) for each in row.flip_idx]
    elif row.flip_pairs is not None:
        for first, second in _pairs(row.flip_pairs, names, first=0):
            mirror[first], mirror[second] = second, first
    else:
        # LShoulder, leftEye and wingL split into words at their capitals.
        words = [
            re.sub(r"(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower().lstrip("_")
            for name in names
        ]
        for at, word in enumerate(words):
            twin = _SIDE.sub(lambda side: _OTHER_SIDE[side[0]], word)
            if words.count(twin) == words.count(word) == 1:
                mirror[at] = words.index(twin)
    if sorted(mirror) != list(range(len(names))):
        raise ValueError
    return tuple(mirror)

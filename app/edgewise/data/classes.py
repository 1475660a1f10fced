"""Matching a model's classes to a data set's by name, and pairing left with right classes."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from edgewise.data.records import Records
from edgewise.errors import InputError, some
from edgewise.structures import Category

log = logging.getLogger(__name__)

# Many models that were trained on COCO list Pascal VOC's names for these classes.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}
_SEPARATORS = re.compile(r"[\s_-]+")
_WORD_START = re.compile(r"(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")  # LShoulder, leftEye, wingL
_KEYPOINT_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
# In a class name, L or R is a side only next to another word. Alone it is a letter or a size.
_CLASS_SIDE = re.compile(r"(?<![a-z])(left|right|lh|rh|[lr](?=_)|(?<=_)[lr])(?![a-z])")
_JOINED_SIDE = re.compile(r"left|right")  # as in turnleft
_SIDE_WORD = re.compile(r"(?<![a-z])(left|right)(?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l", "lh": "rh", "rh": "lh"}


def match_classes(learnt: Sequence[Category], records: Records, quiet: bool = False) -> np.ndarray:
    """Match a model's classes, `learnt`, by name to the classes of the labels it is scored on.

    Unless `quiet` is set, differences are logged, and having no name in common raises InputError.

    Returns:
        int64 (len(learnt),): each class's label in `records`, or -1 if it has none.
    """
    counts = records.class_counts()
    learnt_ids = defaultdict(set)
    for category in learnt:
        learnt_ids[category.name].add(str(category.id))
    repeats = Counter(category.name for category in learnt)
    labels_by_name, labels_by_loose_name = defaultdict(list), defaultdict(list)
    for label, category in enumerate(records.categories):
        labels_by_name[category.name].append(label)
        # Case and spacing are only ignored for a name that the model does not have exactly.
        if category.name not in learnt_ids:
            labels_by_loose_name[loose_name(category.name)].append(label)

    matched = np.full(len(learnt), -1, np.int64)
    for position, category in enumerate(learnt):
        name = category.name
        candidates = labels_by_name[name] or labels_by_loose_name[loose_name(name)]
        # If several classes share a name, on either side, their ids must tell them apart.
        label_by_id = {str(records.categories[label].id): label for label in candidates}
        used = [label for label in candidates if counts[label]]
        used_ids = {str(records.categories[label].id) for label in used}
        if not used:
            matched[position] = label_by_id.get(str(category.id), next(iter(candidates), -1))
        elif repeats[name] == 1 and len(used) == 1:
            matched[position] = used[0]
        elif used_ids <= learnt_ids[name] <= set(label_by_id):
            matched[position] = label_by_id[str(category.id)]
        else:
            raise InputError(
                f"The class name {name!r} has ids {some(sorted(learnt_ids[name]))} in training and "
                f"{some(list(label_by_id))} in validation, so they cannot be told apart. "
                "Give each class its own name."
            )
    if not quiet:
        _report_mismatches(learnt, records, matched)
    return matched


def loose_name(name: str) -> str:
    """Return a class name in lower case, without spaces, `_` or `-`, and in COCO's spelling."""
    plain = _SEPARATORS.sub("", name.casefold())
    return _SYNONYMS.get(plain, plain)


def _report_mismatches(learnt: Sequence[Category], records: Records, matched: np.ndarray) -> None:
    listed, used = records.categories, np.flatnonzero(records.class_counts())
    if (matched < 0).all() and len(used):
        raise InputError(
            f"The model's classes ({some([each.name for each in learnt])}) share no name with the "
            f"validation classes ({some([each.name for each in listed])}). Match the names with "
            "dataset.rename={OLD:NEW}, or use other data."
        )
    pairs = list(zip(learnt, matched.tolist(), strict=True))
    renumbered = [
        f"{category.name} {category.id} = {listed[label].id}"
        for category, label in pairs
        if label >= 0 and listed[label] != category
    ]
    if renumbered:
        log.info("Classes are matched by name (model's id = labels' id): %s.", some(renumbered))
    if unscored := [category.name for category, label in pairs if label < 0]:
        log.info("Model classes that the labels do not list are not scored: %s.", some(unscored))
    if unlearnt := [listed[label].name for label in np.setdiff1d(used, matched)]:
        log.warning("Validation classes that the model lacks will score 0: %s.", some(unlearnt))


def mirror_by_name(names: Sequence[str]) -> list[int]:
    """Return the index of each keypoint's left-right opposite, or its own index if it has none."""
    return _opposites([_snake_case(name) for name in names], _KEYPOINT_SIDE)


def mirrored_labels(categories: Sequence[Category]) -> np.ndarray:
    """Return each class's label in a mirror image, where `left_door` becomes `right_door`."""
    spelt = [_words(category.name) for category in categories]
    by_words = np.array(_opposites(spelt, _CLASS_SIDE), np.int64)
    unpaired = by_words == np.arange(len(spelt))
    return np.where(unpaired, _opposites(spelt, _JOINED_SIDE), by_words)


def one_sided_labels(categories: Sequence[Category]) -> list[int]:
    """Return the labels of classes that name a side but have no opposite, such as `turn left`."""
    mirrored = mirrored_labels(categories)
    return [
        label
        for label, category in enumerate(categories)
        if mirrored[label] == label and len(set(_SIDE_WORD.findall(_words(category.name)))) == 1
    ]


def _opposites(names: list[str], side: re.Pattern[str]) -> list[int]:
    """Return the index of each name's left-right opposite. Other and repeated names keep theirs."""
    counts = Counter(names)
    unique = {name: position for position, name in enumerate(names) if counts[name] == 1}
    mirror = list(range(len(names)))
    for name, position in unique.items():
        mirror[position] = unique.get(side.sub(lambda found: _OTHER_SIDE[found[0]], name), position)
    return mirror


def _snake_case(name: str) -> str:
    return _WORD_START.sub("_", name).lower().lstrip("_")


def _words(name: str) -> str:
    """Convert names such as `Left Door` and `right-door` to lower-case words joined by `_`."""
    return _SEPARATORS.sub("_", _snake_case(name)).strip("_")

"""Matching a model's classes to a data set's, which may number or list them differently."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from edgewise.data.records import Records
from edgewise.errors import InputError, some
from edgewise.structures import Category

log = logging.getLogger(__name__)

# Many models that were trained on COCO list Pascal VOC's names for these classes.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def match_classes(learnt: Sequence[Category], records: Records, quiet: bool = False) -> np.ndarray:
    """For each learnt class, its label in `records`, or -1. Says what does not line up."""
    counts = records.class_counts()
    exact, loose = defaultdict(list), defaultdict(list)
    for label, category in enumerate(records.categories):
        exact[category.name].append(label)
        loose[loose_name(category.name)].append(label)
    names = defaultdict(list)
    for category in learnt:
        names[category.name].append(category)
    labels = []
    for category in learnt:
        # Case and spacing only stop mattering for a name that the other side lacks altogether.
        near = [
            at
            for at in loose[loose_name(category.name)]
            if records.categories[at].name not in names
        ]
        candidates = exact[category.name] or near
        labels.append(_choose(category, names[category.name], candidates, records, counts))
    matched = np.array(labels, np.int64)
    if not quiet:
        _report(learnt, records, matched, counts)
    return matched


def loose_name(name: str) -> str:
    plain = re.sub(r"[\s_-]", "", name.casefold())
    return _SYNONYMS.get(plain, plain)


def _choose(
    category: Category,
    twins: list[Category],
    labels: list[int],
    records: Records,
    counts: np.ndarray,
) -> int:
    by_id = {str(records.categories[label].id): label for label in labels}
    used = [label for label in labels if counts[label]]
    if len(twins) == 1 and len(used) == 1:
        return used[0]
    if not used:
        return by_id.get(str(category.id), labels[0] if labels else -1)
    twin_ids = {str(twin.id) for twin in twins}
    if twin_ids <= set(by_id) and all(str(records.categories[at].id) in twin_ids for at in used):
        return by_id[str(category.id)]
    raise InputError(
        f"The class name {category.name!r} has ids {some(sorted(twin_ids))} in training and "
        f"{some(list(by_id))} in validation, so they cannot be told apart. Give each its own name."
    )


def _report(
    learnt: Sequence[Category], records: Records, matched: np.ndarray, counts: np.ndarray
) -> None:
    listed = records.categories
    if (matched < 0).all() and counts.any():
        raise InputError(
            f"The model's classes ({some([each.name for each in learnt])}) share no name with the "
            f"validation labels' ({some([each.name for each in listed])}). Use data that fits it."
        )
    pairs = list(zip(learnt, matched.tolist(), strict=True))
    if moved := [
        f"{c.name} {c.id} = {listed[at].id}" for c, at in pairs if at >= 0 and listed[at] != c
    ]:
        log.info(
            "Classes are matched by name, as validation lists them differently: %s.", some(moved)
        )
    if extra := [category.name for category, at in pairs if at < 0]:
        log.info("Classes that validation does not list are not scored: %s.", some(extra))
    if unknown := [listed[at].name for at in np.setdiff1d(np.flatnonzero(counts), matched)]:
        log.warning("Validation classes that the model lacks will score 0: %s.", some(unknown))

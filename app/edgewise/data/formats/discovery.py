"""Finding each split's labels below a root, and choosing among the formats that are there."""

import logging
import posixpath
import re
from collections import Counter
from collections.abc import Mapping
from functools import partial

from edgewise.config.schema.components import CocoDataset
from edgewise.data.dataset import ALL_SPLITS, SPLITS, Split
from edgewise.data.formats.advice import LABEL_SUFFIXES, nothing_found
from edgewise.data.formats.base import Finder, LabelSet, Search
from edgewise.data.formats.coco import CocoFile, refuse_other_json
from edgewise.data.formats.registry import FORMATS
from edgewise.data.formats.stated_splits import divide_as_stated
from edgewise.data.formats.tree import Tree, bare_stem, open_tree, split_of
from edgewise.data.formats.yolo import open_yolo_split
from edgewise.data.formats.yolo_parsing import YAML_SUFFIXES, read_yolo_config
from edgewise.data.notes import Notes
from edgewise.errors import InputError, suggest
from edgewise.storage import exists, join, normalise

log = logging.getLogger(__name__)

Splits = dict[Split, LabelSet]

# A list, or an object that names neither of COCO's main tables.
_OTHER_JSON = re.compile(rb'\s*(?:\[|\{(?!.*"(?:images|annotations)").*}\s*\Z)', re.DOTALL)
_MAX_JSON_FILES = 200
_NEARLY_ALL = 0.9
_MAX_LEFT_OUT = 0.25  # another format's extra images, as a fraction of the chosen format's images


def find_all_labels(root: str | None, named: Mapping[Split, str], settings: CocoDataset) -> Splits:
    """Find each split's label files. They are only parsed if several formats must be compared.

    Args:
        root: The folder to search for the splits that are not named.
        named: The paths of labels that the user gave, absolute or relative to the root.
        settings: Which labels to take, where there are several.

    Raises:
        InputError: There are no labels, or there are several sets and the user has to choose.
    """
    keys = {split: join(root or normalise("."), path) for split, path in named.items()}
    search = Search(root, settings, frozenset(keys.values()))
    asked = "masks" if settings.masks else settings.format
    options = [option for option in FORMATS if asked in ("auto", option)]
    if not options:
        hint = suggest(asked, ["auto", *FORMATS])
        raise InputError(f"dataset.format={asked} is not a known format. {hint}")
    found = {split: _open_named(key, split, search) for split, key in keys.items()}
    if "train" in found:  # the format of the named training labels is preferred for the others
        options.sort(key=lambda option: FORMATS[option] is not type(found["train"]))
    if keys.get("train", "").endswith(YAML_SUFFIXES):  # a data.yaml also names the other splits
        find = partial(open_yolo_split, read_yolo_config(keys["train"]), search)
        return _merge(found, _find_missing(find, found))
    if not root and not found:
        raise InputError("No data set is given. Set dataset.root=FOLDER.")
    if not root or len(found) == len(ALL_SPLITS):
        return _merge(found, {})
    if found.keys() >= set(SPLITS):  # only a test split is sought, which must not stop the run
        try:
            return _merge(found, _discover(_unwrapped(open_tree(root)), search, options, found))
        except InputError as error:
            log.debug("No test split was found: %s", error)
            return _merge(found, {})
    tree = _unwrapped(open_tree(root))
    found = _merge(found, _discover(tree, search, options, found))
    if not found:
        raise nothing_found(tree, search, options)
    _refuse_lost_split(tree, found)
    # Version 1 of the split takes no notice of lists and folders, and its models keep their split.
    is_lone = list(found) == ["train"] and not named and settings.split_version > 1
    return divide_as_stated(tree, found["train"]) if is_lone else found


def fill_splits(known: Splits, find: Finder) -> Splits:
    """Return the training and validation splits, asking `find` for any that is not `known`."""
    found = _merge(known, _find_missing(find, known))
    return {split: found[split] for split in SPLITS if split in found}


def _merge(known: Splits, found: Splits) -> Splits:
    """Add the `found` splits to the `known` ones, except any whose labels another split uses."""
    merged = dict(known)
    for split in ALL_SPLITS:
        taken = {(labels.source, labels.part) for labels in merged.values()}
        labels = found.get(split)
        if split not in merged and labels and (labels.source, labels.part) not in taken:
            merged[split] = labels
    if list(merged) == ["test"]:  # a test split on its own is used for validation too
        merged["val"] = merged["test"]
    return {split: merged[split] for split in ALL_SPLITS if split in merged}


def _find_missing(find: Finder, known: Splits) -> Splits:
    found: Splits = {}
    for split in ALL_SPLITS:
        try:
            if split not in known and (labels := find(split)):
                found[split] = labels
        except InputError as error:
            if split != "test" or not (found or known):
                raise
            log.warning("%s This run goes on without a test split.", error)
    return found


def _open_named(key: str, split: Split, search: Search) -> LabelSet:
    if not key.endswith(YAML_SUFFIXES) and not exists(key):  # YOLO reports a missing data.yaml
        raise InputError(f"There is no file {key}. Check dataset.{split}.annotations.")
    # One folder can hold several formats, so the one that the user asked for is tried first.
    options = list(reversed(FORMATS))
    options.sort(key=lambda option: option != search.settings.format)
    return next(filter(None, (FORMATS[each].open_named(key, split, search) for each in options)))


def _unwrapped(tree: Tree) -> Tree:
    """Descend through folders that hold only one other folder, as unpacked archives do."""
    files, folders = tree.listing()
    if files or len(folders) != 1 or split_of(folders[0]) or folders[0].lower() == "annotations":
        return tree
    return _unwrapped(Tree(tree.key(folders[0])))


def _discover(tree: Tree, search: Search, options: list[str], known: Splits) -> Splits:
    """Search the root for each format in `options`, and return labels for splits not `known`."""
    found: dict[str, Splits] = {}
    is_recognised = False
    for option in options:
        if option == "masks" and found:  # masks beside other labels are only extras
            continue
        try:
            finder = FORMATS[option].find(tree, search)
            splits = _find_missing(finder, known) if finder else {}
        except InputError as error:
            if not any(each.keys() & set(SPLITS) for each in found.values()):
                raise
            log.debug("Not read as %s: %s", option, error)
            continue
        is_recognised |= finder is not None
        if finder and "train" in known:  # the format of the named labels comes first, and wins
            return splits
        if splits:
            found[option] = splits
    if found:
        return _choose_format(found, tree.root)
    if is_recognised or "coco" not in options:
        return {}
    paths = [] if search.named_keys else tree.files((".json",), depth=2)
    for path in paths[:3]:
        refuse_other_json(tree.key(path))
    # A file that may be meant as COCO is opened, so that its reader can say what is wrong.
    paths = [path for path in paths[:_MAX_JSON_FILES] if not _OTHER_JSON.match(tree.start_of(path))]

    def find(split: str) -> LabelSet | None:
        key = tree.pick(paths, split)
        return CocoFile(key, search._replace(root=tree.root)) if key else None

    return _find_missing(find, known)


class _FormatCoverage:
    """The images and object counts in one format's labels, by file name without the suffix."""

    def __init__(self, option: str, splits: Splits) -> None:
        self.option = option
        self.splits = splits
        self.images: dict[Split, set[str]] = {}
        self.object_counts: dict[str, int] = {}  # by image
        for split, labels in splits.items():
            document = labels.read(Notes(labels.source))
            by_id = Counter(str(row.image_id) for row in document.annotations or ())
            by_stem: Counter[str] = Counter()
            for image in document.images:
                by_stem[bare_stem(image.name.replace("\\", "/"))] += by_id[str(image.id)]
            self.images[split] = set(by_stem)
            self.object_counts.update(by_stem)
        self.is_divided = splits.keys() >= set(SPLITS)
        self.train_and_val = {stem for split in SPLITS for stem in self.images.get(split, ())}

    def __str__(self) -> str:
        source = next(iter(self.splits.values())).source
        images, objects = len(self.object_counts), sum(self.object_counts.values())
        return f"{FORMATS[self.option].format} ({source}: {images:,} images, {objects:,} objects)"


def _choose_format(found: dict[str, Splits], root: str) -> Splits:
    """Return the labels of the format that covers the most images, preferring more splits.

    Another format may supply a missing split. If two formats disagree, InputError is raised.
    """
    if len(found) == 1:
        return next(iter(found.values()))
    readable: list[_FormatCoverage] = []
    for option, splits in found.items():
        try:
            readable.append(_FormatCoverage(option, splits))
        except InputError as error:
            if not readable:  # the first format is most likely the one that the user meant
                raise
            log.debug("Not read as %s: %s", option, error)
    rivals = [each for each in readable if any(each.object_counts.values())] or readable[:1]
    trainable = [each for each in rivals if each.train_and_val]
    most = max((len(each.object_counts) for each in trainable), default=0)
    widest = [each for each in trainable if len(each.object_counts) >= _NEARLY_ALL * most]
    # A division of the same images is never given up for a format that has a few more of them.
    covered = {stem for each in widest for stem in each.object_counts}
    widest += [each for each in trainable if each.train_and_val & covered and each.is_divided]
    best = max(widest or rivals, key=lambda each: len(each.splits.keys() & set(SPLITS)))
    rivals.remove(best)

    chosen = dict(best.splits)
    for rival in rivals:
        shared = rival.object_counts.keys() & best.object_counts.keys()
        left_out = rival.train_and_val - best.object_counts.keys()
        for split, images in rival.images.items():
            if split not in chosen and images and shared.isdisjoint(images):
                chosen[split] = rival.splits[split]
                left_out -= images
        differing = sum(rival.object_counts[stem] != best.object_counts[stem] for stem in shared)
        if rival.is_divided and best.is_divided:
            differing += len((rival.images["val"] ^ best.images["val"]) & shared)
        covers_as_much = len(shared) >= _NEARLY_ALL * len(best.train_and_val)
        contradicts = covers_as_much and differing > (1 - _NEARLY_ALL) * len(shared)
        if contradicts or len(left_out) > _MAX_LEFT_OUT * len(best.train_and_val):
            raise InputError(
                f"{root} can be read as {best} or as {rival}. Choose with "
                f"dataset.format={best.option} or dataset.format={rival.option}, or "
                "join two folders with dataset.root=[A,B]."
            )
    return chosen


def _refuse_lost_split(tree: Tree, found: Splits) -> None:
    """Raise InputError if a split is only missing because its file is empty or damaged."""
    missing = set(SPLITS) - found.keys()
    names = {posixpath.basename(labels.source).lower() for labels in found.values()}
    suffixes = {posixpath.splitext(name)[1] for name in names} & set(LABEL_SUFFIXES)
    for path in tree.files(tuple(suffixes), depth=2) if missing and suffixes else ():
        is_twin = posixpath.basename(path).lower() in names
        if split_of(path) not in missing or any(tree.key(path) == e.source for e in found.values()):
            continue
        if (is_twin or not path.endswith(".txt")) and not tree.start_of(path).strip():
            raise InputError(f"{tree.key(path)} is empty. Export it again, or remove it.")
        if is_twin:
            raise InputError(
                f"{tree.key(path)} does not start as the other split's labels do, so it cannot be "
                "read. Export it again, or remove it."
            )

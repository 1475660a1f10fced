"""Finding each split's annotations and images below a root folder."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from edgewise.data.dataset import Split
from edgewise.data.textfiles import to_utf8
from edgewise.errors import InputError, some
from edgewise.storage import join, normalise, storage_for

Paths = Mapping[str, str | None]  # `images` and `annotations`, as the user gave them

_SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
} | dict.fromkeys(("val", "valid", "validation", "eval", "dev"), "val")
_OTHER_TASKS = ("captions_", "panoptic_", "stuff_", "image_info_")
_DEPTH = 2
_SNIFFED_BYTES = 1 << 16


@dataclass(frozen=True)
class Location:
    annotations: str
    image_folders: tuple[str, ...]  # where to look, likeliest first; the last is searched in depth


def find_split(root: str | None, split: Split, given: Mapping[Split, Paths]) -> Location | None:
    """None where the data set has no such split."""
    base = root or normalise(".")
    named = {name: join(base, key) for name in given if (key := given[name].get("annotations"))}
    annotations = named.get(split)
    if annotations is None and root:
        annotations = _discover(root, split, taken=set(named.values()))
    if annotations is None:
        return None
    if images := given[split].get("images"):
        return Location(annotations, (join(base, images),))
    return Location(annotations, _image_folders(root, annotations))


def split_of(path: str) -> str | None:
    """The split that a relative path is named after, by its last such word."""
    words = re.findall(r"[a-z]+", path.lower())
    return next((_SPLIT_WORDS[word] for word in reversed(words) if word in _SPLIT_WORDS), None)


def _discover(root: str, split: Split, taken: set[str]) -> str | None:
    files = [path for path in _json_files(root, "", _DEPTH) if f"{root}/{path}" not in taken]
    candidates = [path for path in files if split_of(path) == split]
    if split == "train" and not candidates:
        candidates = [path for path in files if split_of(path) is None]
    candidates = [
        path for path in candidates if _looks_like_coco(f"{root}/{path}", len(candidates))
    ]
    preferred = [path for path in candidates if posixpath.basename(path).startswith("instances_")]
    candidates = preferred or candidates
    if len(candidates) > 1:
        raise InputError(
            f"{root} has several annotation files for {split}: {some(candidates)}. "
            f"Choose with dataset.{split}.annotations=FILE."
        )
    return f"{root}/{candidates[0]}" if candidates else None


def _json_files(root: str, below: str, depth: int) -> Iterator[str]:
    files, folders = storage_for(root).list(f"{root}/{below}".rstrip("/"))
    yield from (
        below + name
        for name in files
        if name.lower().endswith(".json") and not name.startswith(_OTHER_TASKS)
    )
    for name in folders if depth else ():
        yield from _json_files(root, f"{below}{name}/", depth - 1)


def _looks_like_coco(key: str, rivals: int) -> bool:
    """Only asked among rivals: a lone file is opened, so that what is wrong with it gets told."""
    if rivals == 1:
        return True
    start = to_utf8(storage_for(key).read(key, 0, _SNIFFED_BYTES), key, errors="ignore")
    tables = re.search(rb'"(images|annotations|categories)"\s*:\s*\[', start)
    return start.lstrip().startswith(b"{") and tables is not None


def _image_folders(root: str | None, annotations: str) -> tuple[str, ...]:
    beside = posixpath.dirname(annotations)
    in_own_folder = posixpath.basename(beside).lower() == "annotations"
    top = posixpath.dirname(beside) if in_own_folder else beside
    stem = posixpath.splitext(posixpath.basename(annotations))[0]
    subsets = [
        stem.removeprefix("instances_").removeprefix("person_keypoints_"),
        stem.rpartition("_")[2],
    ]
    subsets += [word for word, split in _SPLIT_WORDS.items() if split == split_of(stem)]
    folders = [
        f"{base}/{pattern.format(subset)}"
        for base in dict.fromkeys([top, root or top])
        for subset in dict.fromkeys(subsets)
        for pattern in ("{}", "images/{}", "{}/images")
    ]
    folders += [beside, f"{top}/images", f"{top}/data", top]
    last = root or top
    return (*dict.fromkeys(folders), last)

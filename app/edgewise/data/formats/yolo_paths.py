"""Following YOLO's paths to images and labels, which have often moved since they were written."""

import logging
import posixpath
import re
from functools import partial
from itertools import chain

from edgewise.data.dataset import ALL_SPLITS
from edgewise.data.formats.textfiles import read_text
from edgewise.data.formats.tree import (
    AnyCase,
    Tree,
    files_below,
    is_image,
    pick_folders,
    read_each,
    split_of,
    stem_of,
)
from edgewise.data.formats.yolo_parsing import YoloConfig
from edgewise.errors import InputError, some
from edgewise.runner.imaging.headers import IMAGE_SUFFIXES
from edgewise.storage import Entry, exists, join, storage_for

log = logging.getLogger(__name__)

_IMAGES_FOLDER = re.compile(r"(.*/|^)(?:images|JPEGImages)(/|$)", re.IGNORECASE | re.DOTALL)
_SHORT_IMAGES_FOLDER = re.compile(r"(.*/|^)(?:image|imgs?)(/|$)", re.IGNORECASE | re.DOTALL)
_LABELS_FOLDER = re.compile(r"(?<=/)labels(?=(?:/[^/.]+)?$)", re.IGNORECASE)


def find_places(config: YoloConfig, split: str) -> list[str]:
    """Find a split's folders or lists, even if they were moved since the config was written."""
    base = posixpath.dirname(config.key)
    places = []
    for named in config.paths[split]:
        if place := _find_place(config, named):
            # Some people name the folder of the labels, and not that of the images.
            is_labels = _LABELS_FOLDER.search(place) and not any(map(is_image, files_below(place)))
            images = AnyCase().find(_LABELS_FOLDER.sub("images", place)) if is_labels else None
            places.append(images or place)
            continue
        folders = [each for each in folders_of_labels(Tree(base)) if split_of(each)]
        moved = pick_folders(folders, _split_in(named) or "")
        if not moved or named.endswith(".txt"):
            raise InputError(
                f"{config.key}: {split} is {named}, which does not exist. Correct the path."
            )
        log.info("%s: %s does not exist, so %s is read.", config.key, named, some(moved))
        places += [f"{base}/{folder}" for folder in moved]
    return list(dict.fromkeys(places))


def _split_in(path: str) -> str | None:
    """Return the split that the last two parts of a path are named after."""
    return split_of("/".join(path.replace("\\", "/").rstrip("/").split("/")[-2:]))


def _find_place(config: YoloConfig, named: str) -> str | None:
    """Find a folder or list, even if its path has a needless ../, a foreign start or other case."""
    base = posixpath.dirname(config.key)
    as_written = named.replace("\\", "/")
    endings = _path_endings(as_written)
    beside = [ending for ending in endings if ending and not ending.startswith(("/", ".."))]
    # Two splits must not shrink to one folder, as train/images and valid/images would.
    others = {path for split in ALL_SPLITS for path in config.paths.get(split, ()) if path != named}
    taken = {end for path in others for end in _path_endings(path.replace("\\", "/").rstrip("/"))}
    shorter = [ending for ending in beside[1:] if ending.rstrip("/") not in taken]
    tops = [top.replace("\\", "/") for top in config.paths.get("path", [])]
    tops += [ending for top in tops for ending in _path_endings(top.rstrip("/"))[1:]]
    below_path = [f"{top}/{as_written}" for top in tops]
    # The folder beside the config comes first, so that a copied data set never reads its original.
    paths = (*beside[:1], *below_path, as_written, *shorter)
    keys = [join(base, path) for path in paths if _same_storage(base, path)]
    return next(filter(exists, keys), None) or next(filter(None, map(AnyCase().find, keys)), None)


def images_at(place: str, base: str) -> list[Entry]:
    """Return one image, a folder's images, or a list's, whose paths may be relative to `base`."""
    if is_image(place) and (entry := storage_for(place).stat(place)):
        return [entry]
    if not place.endswith(".txt"):
        return [entry for name, entry in files_below(place).items() if is_image(name)]
    above = [posixpath.dirname(each) for each in (place, posixpath.dirname(place))]
    bases = list(dict.fromkeys([above[0], base, above[1]]))
    find = partial(_find_listed_image, bases, AnyCase())
    lines = (line.strip().strip('"').replace("\\", "/") for line in read_text(place).splitlines())
    return read_each(find, [line for line in lines if line])


def _find_listed_image(bases: list[str], any_case: AnyCase, path: str) -> Entry:
    """Find a listed image, dropping leading folders, as the list may come from another machine."""
    endings = (path, *_path_endings(path)[:-1])
    keys = [join(base, each) for each in endings for base in bases if _same_storage(base, each)]
    spellings = chain(keys, filter(None, map(any_case.find, keys)))
    entry = next(filter(None, map(storage_for(bases[0]).stat, spellings)), None)
    return entry or Entry.missing(keys[-1] if keys else f"{bases[0]}/{posixpath.basename(path)}")


def _path_endings(path: str) -> list[str]:
    """Return a/b/c, b/c and c for the path a/b/c."""
    parts = path.split("/")
    return ["/".join(parts[first:]) for first in range(len(parts))]


def _same_storage(base: str, path: str) -> bool:
    return ("://" in base) == ("://" in join(base, path))


def in_labels_folder(path: str) -> str:
    """Replace the path's last folder that is called images, or else img, with labels."""
    pattern = _IMAGES_FOLDER if _IMAGES_FOLDER.match(path) else _SHORT_IMAGES_FOLDER
    return pattern.sub(r"\1labels\2", path, count=1)


def folders_of_labels(tree: Tree, image_folders: set[str] | None = None) -> dict[str, str]:
    """Map each folder of images to the folder of their .txt label files. Paths are relative.

    Only `image_folders` are looked at if they are given, and otherwise all the tree's folders.
    """

    def stems(folder: str, suffixes: tuple[str, ...]) -> set[str]:
        names = tree.listing(folder).files
        return {stem_of(name) for name in names if name.lower().endswith(suffixes)}

    folders = image_folders or set(map(posixpath.dirname, tree.files(IMAGE_SUFFIXES, depth=4)))
    found = {}
    any_case = AnyCase()
    for folder in sorted(folders):
        apart = tree.key(in_labels_folder(folder))
        real = apart if exists(apart) else any_case.find(apart)
        for labels in (folder, (real or apart).removeprefix(tree.root).lstrip("/")):
            if stems(folder, IMAGE_SUFFIXES) & stems(labels, (".txt",)):
                found[folder] = labels
    return found

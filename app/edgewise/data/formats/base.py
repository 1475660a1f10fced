"""What every annotation format offers."""

import logging
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeVar

from edgewise.data.dataset import READS_IN_FLIGHT
from edgewise.data.formats.rows import Document
from edgewise.data.formats.tree import split_of
from edgewise.data.notes import Notes
from edgewise.data.records import Images
from edgewise.errors import InputError, some
from edgewise.pipelining import thread_pool
from edgewise.runner.headers import IMAGE_SUFFIXES
from edgewise.storage import Entry, storage_for

log = logging.getLogger(__name__)

T = TypeVar("T")


class LabelSet(ABC):
    """One split's annotations, found but not yet read."""

    format: ClassVar[str]  # in words
    one_file: ClassVar[bool] = False  # so that its version stands for all of the labels

    def __init__(self, source: str) -> None:
        self.source = source

    @abstractmethod
    def read(self, notes: Notes) -> Document: ...

    @abstractmethod
    def image_folder(self, images: Images) -> str:
        """The folder that holds the images, at any depth."""

    def classifies(self) -> bool:
        """Whether each image has a class, rather than objects."""
        return False


def pick(paths: Sequence[str], split: str, root: str) -> str | None:
    """The one path for a split. One that is named after no split is for training."""
    named = [path for path in paths if split_of(path) == split]
    unnamed = [path for path in paths if split_of(path) is None] * (split == "train")
    if named and unnamed:
        log.warning("Not used, as they are named after no split: %s in %s.", some(unnamed), root)
    named = named or unnamed
    if len(named) > 1:
        raise InputError(
            f"{root} has several sets of labels for {split}: {some(named)}. "
            f"Choose with dataset.{'train' if split == 'train' else 'val'}.annotations=PATH."
        )
    return named[0] if named else None


def read_each(read: Callable[[str], T], keys: Sequence[str]) -> list[T]:
    if not keys or not storage_for(keys[0]).remote:
        return list(map(read, keys))
    with thread_pool(READS_IN_FLIGHT, "reader") as pool:
        return list(pool.map(read, keys))


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def files_below(folder: str) -> dict[str, Entry]:
    """By relative path, in the same order on any storage."""
    start = len(folder.rstrip("/")) + 1
    return dict(sorted((each.key[start:], each) for each in storage_for(folder).walk(folder)))


def stem_of(path: str) -> str:
    return posixpath.splitext(path)[0]


def common_folder(keys: Sequence[str]) -> str:
    return posixpath.commonprefix(list(keys)).rpartition("/")[0]

"""Splits that a data set states outside its label files, by lists of images or by folders."""

import posixpath
import re
from collections import defaultdict

from edgewise.data.dataset import ALL_SPLITS, Split
from edgewise.data.formats import Document
from edgewise.data.formats.base import LabelSet
from edgewise.data.formats.image_lookup import EndingIndex, path_parts
from edgewise.data.formats.textfiles import read_text
from edgewise.data.formats.tree import SPLIT_WORDS, Tree, is_image, split_of, stem_of
from edgewise.data.notes import Notes
from edgewise.data.records import Images
from edgewise.errors import InputError
from edgewise.runner.imaging.headers import IMAGE_SUFFIXES

_LIST_NAME = re.compile(
    rf"(?:autosplit_)?({'|'.join(SPLIT_WORDS)})(?:[_-]?(?:list|files|ids|images))?\.txt"
)


class SomeImages(LabelSet):
    """The labels in `whole`, without those of the images whose ids are `others`."""

    def __init__(self, whole: LabelSet, split: str, others: list[str]) -> None:
        super().__init__(whole.source)
        self.format, self.is_coco_file, self.part = whole.format, whole.is_coco_file, split
        self._whole = whole
        self._others = others

    def read(self, notes: Notes) -> Document:
        return self._whole.read(notes).without_images(self._others)

    def image_folder(self, images: Images) -> str:
        return self._whole.image_folder(images)

    def files(self) -> list[str]:
        return self._whole.files()

    def classifies(self) -> bool:
        return self._whole.classifies()


def divide_as_stated(tree: Tree, whole: LabelSet) -> dict[Split, LabelSet]:
    """Divide a lone set of labels by lists such as val.txt, or else by its images' folders."""
    groups = _listed(tree)
    if not groups and not split_of(whole.source.removeprefix(tree.root)):
        for path in tree.files(IMAGE_SUFFIXES):
            if split := split_of(posixpath.dirname(path)):
                groups["", split].add(path)
    if all(split == "train" for _, split in groups):
        return {"train": whole}

    # People often list all their images in train.txt, and some of them again in val.txt. The
    # shortest list that names an image therefore decides. Of equal lists, training comes first.
    rank = {group: (len(paths), ALL_SPLITS.index(group[1])) for group, paths in groups.items()}
    index = EndingIndex((_parts(path), group) for group, paths in groups.items() for path in paths)
    by_split = defaultdict(list)
    for image in whole.read(Notes("")).images:
        naming = sorted(set(index.best(_parts(image.name))), key=rank.__getitem__)
        folder, split = naming[0] if naming else ("", "train")
        if others := [each for each, other in naming if each != folder and other != split]:
            raise InputError(
                f"The lists in {tree.key(folder)} and in {tree.key(others[0])} put {image.name} in "
                "different splits. Keep the lists that you want, and rename or move the others."
            )
        by_split[split].append(str(image.id))
    if len(by_split) < 2:
        return {"train": whole}
    return {
        split: SomeImages(whole, split, [i for s in by_split if s != split for i in by_split[s]])
        for split in ALL_SPLITS
        if split in by_split
    }


def _listed(tree: Tree) -> dict[tuple[str, str], set[str]]:
    """Return the images that lists name, by each list's folder and split."""
    groups = defaultdict(set)
    for path in tree.files((".txt",)):
        if found := _LIST_NAME.fullmatch(posixpath.basename(path).lower()):
            for line in filter(None, map(str.strip, read_text(tree.key(path)).splitlines())):
                name = re.sub(r"\s+-?\d+$", "", line)  # a class's number may follow the name
                groups[posixpath.dirname(path), SPLIT_WORDS[found[1]]].add(name)
    return groups


def _parts(path: str) -> list[str]:
    return path_parts(stem_of(path) if is_image(path) else path)

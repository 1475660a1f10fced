"""A folder for each class."""

from edgewise.data.formats.base import LabelSet, files_below, is_image, pick
from edgewise.data.formats.rows import AnnotationRow, CategoryRow, Document, ImageRow
from edgewise.data.formats.tree import SPLIT_WORDS, Tree, split_of
from edgewise.data.notes import Notes
from edgewise.data.records import Images
from edgewise.errors import InputError


class ClassFolders(LabelSet):
    format = "class folders"

    def classifies(self) -> bool:
        return True

    def image_folder(self, images: Images) -> str:
        return self.source

    def read(self, notes: Notes) -> Document:
        files = files_below(self.source)
        names = [name for name in files if "/" in name and is_image(name)]
        if not names:
            raise InputError(f"{self.source} has no folders of images. Make one for each class.")
        stray = sorted(files.keys() - set(names))
        notes.add("repair", "files that are not images in a class's folder", "Not used.", stray)
        folders = [name.partition("/")[0] for name in names]
        ids = {name: at for at, name in enumerate(sorted(set(folders)))}
        return Document(
            [ImageRow(name, name) for name in names],
            [CategoryRow(at, name) for name, at in ids.items()],
            [AnnotationRow(1, *each) for each in zip(names, map(ids.get, folders), strict=True)],
        )


def pick_class_folders(tree: Tree, split: str) -> ClassFolders | None:
    """A folder called train is a split if it has folders of its own, and otherwise a class."""
    folders = tree.listing().folders
    if (
        len(folders) == 1
        and not split_of(folders[0])
        and len(tree.listing(f"{folders[0]}/").folders) > 1
    ):
        return pick_class_folders(Tree(tree.key(folders[0])), split)  # an archive's own folder
    nested = [name for name in folders if split_of(name) and tree.listing(f"{name}/").folders]
    named_so = any(name.lower() in SPLIT_WORDS or split_of(name) == "train" for name in nested)
    splits = nested if named_so else []
    folder = pick(splits or [""], split, tree.root)
    return None if folder is None else ClassFolders(tree.key(folder))

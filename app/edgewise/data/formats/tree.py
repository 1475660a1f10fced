"""The files below a data set's root, and the splits that their names stand for."""

import re

from edgewise.storage import Listing, storage_for

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def split_of(path: str) -> str | None:
    """The split that a relative path is named after, by its last such word."""
    words = re.findall(r"[a-z]+", path.lower())
    return next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), None)


class Tree:
    """Each folder is listed once, and only when it is asked for."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._listings: dict[str, Listing] = {}

    def key(self, path: str) -> str:
        return f"{self.root}/{path}".rstrip("/")

    def listing(self, below: str = "") -> Listing:
        if below not in self._listings:
            self._listings[below] = storage_for(self.root).list(self.key(below))
        return self._listings[below]

    def files(self, suffixes: tuple[str, ...], depth: int = 3, below: str = "") -> list[str]:
        """Relative paths, down to `depth` folders below. `below` is empty or ends in a slash."""
        files, folders = self.listing(below)
        found = [below + name for name in files if name.lower().endswith(suffixes)]
        for name in folders if depth else ():
            found += self.files(suffixes, depth - 1, f"{below}{name}/")
        return found

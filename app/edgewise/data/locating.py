"""Finding the file that an annotation means, whichever machine wrote its name."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from urllib.parse import unquote

from edgewise.data.dataset import ImageFiles
from edgewise.data.notes import Notes
from edgewise.data.packed import PackedBytes
from edgewise.data.records import Images
from edgewise.storage import Entry, join, storage_for

_PROBES = 5


class ImageFolder:
    """One listing of a folder, searched by exact name and then by the end of the path."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.storage = storage_for(folder)
        start = len(folder.rstrip("/")) + 1
        self._entries = {entry.key[start:]: entry for entry in self.storage.walk(folder)}

    @cached_property
    def _by_file_name(self) -> dict[str, list[tuple[list[str], Entry]]]:
        index = defaultdict(list)
        for entry in self._entries.values():
            parts = _comparable(entry.key)
            index[parts[-1]].append((parts, entry))
        return index

    def exactly(self, name: str) -> Entry | None:
        return self._entries.get(name)

    def search(self, name: str) -> list[Entry]:
        """The files that share most of the path's end: one, unless it is missing or ambiguous."""
        slashed = name.replace("\\", "/")
        if "://" not in slashed or slashed.startswith(self.folder.partition("://")[0] + "://"):
            direct = join(self.folder, slashed)
            if slashed and (entry := self.storage.stat(direct)):
                return [entry]
        # Label Studio serves local files as /data/local-files/?d=path; signed URLs end in a query.
        unescaped = unquote(slashed.replace("?d=", "").partition("?")[0])
        for spelling in (slashed, unescaped, unescaped.replace("+", " ")):
            parts = _comparable(spelling)
            shared = [
                (_shared_end(parts, p), entry) for p, entry in self._by_file_name.get(parts[-1], [])
            ]
            if shared:
                return [entry for depth, entry in shared if depth == max(d for d, _ in shared)]
        return []

    def locate(self, images: Images, notes: Notes) -> ImageFiles:
        """A missing or ambiguous image is a fault in the notes, and gets no version."""
        entries, respelt = [], []
        missing: list[str] = []
        ambiguous: list[str] = []
        for index, name in enumerate(images.names.texts()):
            entry = self.exactly(name)
            if entry is None:
                found = self.search(name)
                if len(found) == 1:
                    entry = found[0]
                    respelt.append(f"{images.describe(index)} is {entry.key}")
                else:
                    entry = Entry(f"{self.folder}/{name}", 0, "")
                    (ambiguous if found else missing).append(images.describe(index))
            entries.append(entry)
        setting = "dataset.train.images or dataset.val.images"
        notes.add(
            "fault",
            f"images that are not in {self.folder}",
            f"Restore them, or set {setting}.",
            missing,
        )
        notes.add(
            "fault", f"names that fit several files in {self.folder}", f"Set {setting}.", ambiguous
        )
        notes.add("repair", "images found under another path", "They are read from there.", respelt)
        keys, versions = [entry.key for entry in entries], [entry.version for entry in entries]
        return ImageFiles(self.storage, PackedBytes.of_text(keys), PackedBytes.of_text(versions))


def choose_folder(candidates: Sequence[str], images: Images) -> str:
    """The first candidate that directly holds some of the images, or else the last."""
    step = max(1, len(images) // _PROBES)
    names = [images.names.text(at).replace("\\", "/") for at in range(0, len(images), step)]
    relative = [name for name in names if name and "://" not in name and not name.startswith("/")]
    for probes in (relative, [unquote(name).rpartition("/")[2] for name in names]):
        for folder in candidates[:-1] if len(candidates) == 1 else candidates:
            if any(storage_for(folder).stat(f"{folder}/{probe}") for probe in probes if probe):
                return folder
    return candidates[-1]


def _comparable(path: str) -> list[str]:
    # macOS stores accents decomposed, and Windows ignores case.
    return unicodedata.normalize("NFC", path).casefold().split("/")


def _shared_end(first: list[str], second: list[str]) -> int:
    pairs = list(zip(reversed(first), reversed(second), strict=False))
    return next((depth for depth, (a, b) in enumerate(pairs) if a != b), len(pairs))

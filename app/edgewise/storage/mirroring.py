"""A local copy of a remote file or folder, for what has to be opened by path."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from edgewise.atomic import scratch_folder, write_bytes
from edgewise.caches import cache_folder
from edgewise.storage.keys import normalise, storage_for


def mirror(key: str, wanted: Callable[[str], bool]) -> Path:
    """In the cache, and fetched again when any file changes. `wanted` is given relative paths."""
    key = normalise(key)
    storage = storage_for(key)
    single = storage.stat(key)
    start = len(key.rpartition("/")[0] if single else key) + 1
    entries = (
        [single] if single else [each for each in storage.walk(key) if wanted(each.key[start:])]
    )
    folder = (
        cache_folder("mirrors-v1") / hashlib.sha256(ascii((key, entries)).encode()).hexdigest()[:24]
    )
    if entries and not folder.is_dir():
        with scratch_folder(folder) as scratch:
            for entry in entries:
                # A listing has no names that start with a dot, so none can lead out of the folder.
                write_bytes(
                    scratch.joinpath(*entry.key[start:].split("/")), storage.read(entry.key)
                )
            with suppress(OSError):  # another process got there first
                scratch.rename(folder)
    return folder / key[start:] if single else folder

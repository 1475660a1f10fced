"""A local copy of a remote file or folder, for what has to be opened by path."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from edgewise.atomic import write_bytes
from edgewise.caches import cache_folder, filling
from edgewise.storage.keys import normalise, storage_for


def mirror(key: str, wanted: Callable[[str], bool]) -> Path:
    """Copy a file or folder into the cache, unless an up-to-date copy is there.

    Args:
        key: The file or folder.
        wanted: Given a relative path in that folder, says whether to copy it.

    Returns:
        The copy's path, which does not exist if there was nothing to copy.
    """
    key = normalise(key)
    storage = storage_for(key)
    single_file = storage.stat(key)
    if single_file:
        prefix = key.rpartition("/")[0] + "/"
        entries = [single_file]
    else:
        prefix = f"{key}/"
        entries = [entry for entry in storage.walk(key) if wanted(entry.key.removeprefix(prefix))]

    # The entries hold their versions, so any change leads to a new folder.
    digest = hashlib.sha256(ascii((key, entries)).encode()).hexdigest()
    folder = cache_folder("mirrors-v1") / digest[:24]
    if entries and not folder.is_dir():
        with filling(folder) as scratch:
            for entry in entries:
                # A listing has no names that start with a dot, so none can lead out of the folder.
                parts = entry.key.removeprefix(prefix).split("/")
                write_bytes(scratch.joinpath(*parts), storage.read(entry.key))
    return folder / key.removeprefix(prefix) if single_file else folder


def local_file(name: str) -> Path:
    """The path of a file that a user has named, which is copied first if it is on S3."""
    if name.startswith("s3://"):
        return mirror(name, lambda _: False)
    return Path(name).expanduser()

"""Keys, and which storage holds them."""

import os
import posixpath
from pathlib import Path

from edgewise.errors import InputError
from edgewise.storage.base import Storage
from edgewise.storage.local import LocalStorage


def is_url(key: str) -> bool:
    return "://" in key


def normalise(key: str) -> str:
    """An absolute key with no trailing slash, which means the same from any working folder."""
    return (
        key.rstrip("/")
        if is_url(key)
        else Path(os.path.abspath(os.path.expanduser(key))).as_posix()
    )


def join(folder: str, key: str) -> str:
    """`key` below `folder`, unless it is absolute."""
    if is_url(key) or key.startswith("~/") or os.path.isabs(key):
        return normalise(key)
    scheme, separator, path = folder.rpartition("://")
    return scheme + separator + posixpath.normpath(posixpath.join(path, key))


def storage_for(key: str) -> Storage:
    if is_url(key):
        raise InputError(f"Cannot read {key}: only local paths are supported. Download it first.")
    return LocalStorage()

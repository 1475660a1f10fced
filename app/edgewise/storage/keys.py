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
    if not separator:
        return posixpath.normpath(posixpath.join(path, key))
    bucket, _, prefix = path.partition("/")  # no number of .. leads to another bucket
    return f"{scheme}://{bucket}{posixpath.normpath(posixpath.join('/', prefix, key))}".rstrip("/")


def storage_for(key: str) -> Storage:
    if key.startswith("s3://"):
        from edgewise.storage.s3 import S3Storage  # here, because boto3 is slow to import

        return S3Storage()
    if is_url(key):
        raise InputError(f"Cannot read {key}: only paths and s3:// are supported. Download it.")
    return LocalStorage()

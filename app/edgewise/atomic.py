"""Writes that either happen whole or not at all."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def _staging_name(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{secrets.token_hex(6)}.partial")


@contextmanager
def staged_file(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that replaces `path` when the block ends well. `durable` also survives a power cut."""
    staging = _staging_name(path)
    try:
        with staging.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """A hidden folder beside `path`. It is removed unless the block renames it."""
    staging = _staging_name(path)
    staging.mkdir()
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def write_bytes(path: Path, data: bytes) -> None:
    with staged_file(path) as file:
        file.write(data)


def write_json(path: Path, value: object) -> None:
    write_bytes(path, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())

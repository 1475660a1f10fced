"""Parsed annotations, kept so that a large or remote file is only read once."""

import math
import mmap
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from edgewise import __version__
from edgewise.caches import cache_folder
from edgewise.data.notes import Note
from edgewise.data.record_files import (
    RECORDS_FORMAT,
    Arrays,
    records_from_arrays,
    records_to_arrays,
)
from edgewise.data.records import Records
from edgewise.storage import storage_for
from edgewise.storage.disk_cache import DiskCache

_WRITER = "record-cache-writer"
_BUDGET = 8 << 30
_SMALLEST_FILE = 4 << 20  # a smaller local one parses in no time
_KEPT_ITEMS = 3  # of each note: as many as its line shows


class RecordCache:
    """The entry for one version of one file, read with one set of `options`."""

    def __init__(self, key: str, options: object) -> None:
        storage = storage_for(key)
        entry = storage.stat(key)
        self._worthwhile = entry is not None and (storage.remote or entry.size >= _SMALLEST_FILE)
        self._key = repr((__version__, entry, options))
        self._disk = DiskCache(cache_folder(f"records-v{RECORDS_FORMAT}"), _BUDGET)

    def load(self) -> tuple[Records, list[Note]] | None:
        for thread in threading.enumerate():
            if thread.name == _WRITER and self._worthwhile:
                thread.join()
        if self._worthwhile and (path := self._disk.find(self._key)):
            with suppress(OSError, ValueError, TypeError, KeyError):
                arrays = _mapped(path)
                notes = msgspec.json.decode(arrays["notes"].tobytes(), type=list[Note])
                return records_from_arrays(arrays), notes
        return None

    def save(self, records: Records, notes: list[Note]) -> None:
        """The arrays as they lie in memory, and then a table of them. Nothing is copied."""
        if self._worthwhile:
            short = [replace(note, items=note.items[:_KEPT_ITEMS]) for note in notes]
            arrays = records_to_arrays(records)
            arrays["notes"] = np.frombuffer(msgspec.json.encode(short), np.uint8)
            widest_first = sorted(arrays.items(), key=lambda pair: -pair[1].itemsize)  # aligned
            table = msgspec.json.encode(
                [(n, each.dtype.str, each.shape) for n, each in widest_first]
            )
            parts = [each.reshape(-1).view(np.uint8).data for _, each in widest_first]
            ending = table + len(table).to_bytes(8)
            # In the background, as nothing needs it yet. Python waits for it before it exits.
            threading.Thread(None, self._disk.put, _WRITER, (self._key, *parts, ending)).start()


def _mapped(path: Path) -> Arrays:
    """Pages are only read when they are used, and all processes share them."""
    with path.open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    table = memory[-8 - int.from_bytes(memory[-8:]) : -8]
    arrays, at = {}, 0
    for name, kind, shape in msgspec.json.decode(table, type=list[tuple[str, str, list[int]]]):
        arrays[name] = np.frombuffer(memory, kind, math.prod(shape), at).reshape(shape)
        at += arrays[name].nbytes
    return arrays

"""Parsed annotations, kept so that a large or remote file is only read once."""

from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from edgewise import __version__
from edgewise.caches import cache_folder
from edgewise.data.notes import Note
from edgewise.data.record_files import RECORDS_FORMAT, records_from_arrays, records_to_bytes
from edgewise.data.records import Records
from edgewise.storage import storage_for
from edgewise.storage.disk_cache import DiskCache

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
        if self._worthwhile and (path := self._disk.find(self._key)):
            with suppress(OSError, ValueError, KeyError, safetensors.SafetensorError):
                arrays = safetensors.numpy.load_file(path)
                notes = msgspec.json.decode(arrays["notes"].tobytes(), type=list[Note])
                return records_from_arrays(arrays), notes
        return None

    def save(self, records: Records, notes: list[Note]) -> None:
        if self._worthwhile:
            short = [replace(note, items=note.items[:_KEPT_ITEMS]) for note in notes]
            extra = {"notes": np.frombuffer(msgspec.json.encode(short), np.uint8)}
            self._disk.put(self._key, records_to_bytes(records, extra))

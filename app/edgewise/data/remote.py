"""A remote data set's images, kept on the local disk after their first read."""

import zlib
from contextlib import suppress
from dataclasses import dataclass, replace

from edgewise.caches import cache_folder
from edgewise.data.dataset import Dataset, ImageStore
from edgewise.storage.disk_cache import DiskCache


@dataclass(frozen=True)
class CachedImages:
    """An image's version is part of its key, so one that has changed is fetched again."""

    source: ImageStore
    cache: DiskCache
    remote = True

    def key(self, index: int) -> str:
        return self.source.key(index)

    def version(self, index: int) -> str:
        return self.source.version(index)

    def read(self, index: int) -> bytes:
        key = f"{self.key(index)}\0{self.version(index)}"
        if path := self.cache.find(key):
            with suppress(OSError):
                stored = path.read_bytes()
                if stored[-4:] == _checksum(data := stored[:-4]):
                    return data
        data = self.source.read(index)
        self.cache.put(key, data, _checksum(data))
        return data


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)


def cached_on_disk(dataset: Dataset, cache: str, disk_gb: float) -> Dataset:
    """For a `cache` of `disk` or `auto`. Local files gain nothing from a copy."""
    if (
        cache not in ("disk", "auto")
        or not dataset.store.remote
        or isinstance(dataset.store, CachedImages)
    ):
        return dataset
    disk = DiskCache(cache_folder("images-v1"), int(disk_gb * 1e9))
    return replace(dataset, store=CachedImages(dataset.store, disk))

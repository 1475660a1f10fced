"""The Dataset interface: records and encoded image bytes. It never decodes and never changes."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from edgewise.data.packed import PackedBytes
from edgewise.data.records import Records
from edgewise.pipelining import run_ahead, thread_pool
from edgewise.runner import RunnerError
from edgewise.runner.headers import read_header
from edgewise.storage import Entry, MissingKeyError, Storage, storage_for
from edgewise.structures import EncodedImage, ImageError

Split = Literal["train", "val"]
SPLITS: tuple[Split, ...] = ("train", "val")
READS_IN_FLIGHT = 32


class ImageStore(Protocol):
    """Where a data set's encoded images are. Safe to share between threads, and to pickle."""

    @property
    def remote(self) -> bool: ...

    def key(self, index: int) -> str: ...

    def read(self, index: int) -> bytes: ...

    def version(self, index: int) -> str:
        """Changes whenever the image does."""


@dataclass(frozen=True)
class ImageFiles:
    """One file an image."""

    storage: Storage
    keys: PackedBytes
    versions: PackedBytes

    @classmethod
    def of(cls, folder: str, entries: Sequence[Entry]) -> "ImageFiles":
        keys, versions = [each.key for each in entries], [each.version for each in entries]
        return cls(storage_for(folder), PackedBytes.of_text(keys), PackedBytes.of_text(versions))

    @property
    def remote(self) -> bool:
        return self.storage.remote

    def key(self, index: int) -> str:
        return self.keys.text(index)

    def read(self, index: int) -> bytes:
        return self.storage.read(self.key(index))

    def version(self, index: int) -> str:
        return self.versions.text(index)


@dataclass(frozen=True)
class SomeImages:
    """Part of another store."""

    whole: ImageStore
    indices: np.ndarray

    @property
    def remote(self) -> bool:
        return self.whole.remote

    def key(self, index: int) -> str:
        return self.whole.key(int(self.indices[index]))

    def read(self, index: int) -> bytes:
        return self.whole.read(int(self.indices[index]))

    def version(self, index: int) -> str:
        return self.whole.version(int(self.indices[index]))


@dataclass(frozen=True)
class Dataset:
    records: Records
    store: ImageStore

    def __len__(self) -> int:
        return len(self.records)

    @property
    def concurrent_reads(self) -> int:
        return READS_IN_FLIGHT if self.store.remote else 2

    def take(self, indices: np.ndarray) -> "Dataset":
        """Some of the images. `indices` must ascend."""
        return Dataset(self.records.take(indices), SomeImages(self.store, indices))

    def describe(self, index: int) -> str:
        return f"{self.store.key(index)} (image {self.records.image_id(index)})"

    def image(self, index: int) -> EncodedImage:
        """Bytes that decode to the size that the labels were drawn on."""
        name = self.describe(index)
        try:
            return EncodedImage(name, self._as_labelled(self.store.read(index), index))
        except MissingKeyError:
            raise ImageError(f"{name} is missing. Restore it or remove its labels.") from None
        except RunnerError as error:
            raise ImageError.undecodable(name, error) from None

    def batches(self, size: int) -> Iterator[list[EncodedImage]]:
        """Every image, in order, read ahead of need."""
        with thread_pool(self.concurrent_reads, "reader") as pool:
            started = (
                [pool.submit(self.image, index) for index in range(len(self))[first : first + size]]
                for first in range(0, len(self), size)
            )
            for futures in run_ahead(started, 1 + 2 * self.concurrent_reads // size):
                yield [future.result() for future in futures]

    def _as_labelled(self, data: bytes, index: int) -> bytes:
        header, labelled = read_header(data), self.records.size(index)
        if header.size == labelled:
            return data
        if (header.stored_width, header.stored_height) == labelled:
            # The labelling tool ignored EXIF. With the tag reset, so does every decoder after us.
            at = header.orientation_offset
            return data[:at] + b"\x01" + data[at + 1 :]
        raise ImageError(
            "{} is {} x {}, but its labels say {} x {}. Use the image that was labelled, "
            "or set dataset.size_mismatch.".format(self.describe(index), *header.size, *labelled)
        )

    def fingerprint(self) -> str:
        """Changes with any label or image."""
        digest = hashlib.sha256(self.records.fingerprint().encode())
        for index in range(len(self)):
            digest.update(self.store.version(index).encode())
        return digest.hexdigest()[:16]

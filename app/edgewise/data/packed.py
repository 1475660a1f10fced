"""Byte strings of any length in two arrays."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class PackedBytes:
    """Unlike a list, reading this touches no reference counts, so workers share its pages."""

    buffer: np.ndarray  # uint8
    spans: np.ndarray  # int64 (n, 2): start and end in the buffer

    @classmethod
    def of(cls, items: Iterable[bytes | memoryview]) -> "PackedBytes":
        parts = list(items)
        lengths = np.fromiter(map(len, parts), np.int64, len(parts))
        ends = np.cumsum(lengths)
        return cls(np.frombuffer(b"".join(parts), np.uint8), np.stack([ends - lengths, ends], 1))

    @classmethod
    def of_text(cls, items: Iterable[str]) -> "PackedBytes":
        return cls.of(item.encode(errors="surrogatepass") for item in items)

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, index: int) -> bytes:
        start, end = self.spans[index]
        return self.buffer[start:end].tobytes()

    def items(self, indices: np.ndarray) -> tuple[bytes, ...]:
        buffer = self.buffer.data
        return tuple([bytes(buffer[start:end]) for start, end in self.spans[indices].tolist()])

    def text(self, index: int) -> str:
        return self[index].decode(errors="surrogatepass")

    def texts(self) -> Iterator[str]:
        buffer = self.buffer.tobytes()
        return (buffer[a:b].decode(errors="surrogatepass") for a, b in self.spans.tolist())

    @property
    def lengths(self) -> np.ndarray:
        return self.spans[:, 1] - self.spans[:, 0]

    def take(self, indices: np.ndarray) -> "PackedBytes":
        """Some of the items, in the same buffer."""
        return PackedBytes(self.buffer, self.spans[indices])

"""Byte strings of any length in two arrays."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

_JOINED_AT_ONCE = 128


@dataclass(frozen=True)
class PackedBytes:
    """Unlike a list, reading this touches no reference counts, so workers share its pages."""

    buffer: np.ndarray  # uint8
    spans: np.ndarray  # int64 (n, 2): start and end in the buffer

    @classmethod
    def of(cls, items: Iterable[Any]) -> "PackedBytes":
        """From anything with the buffer protocol."""
        parts = list(items)
        lengths = np.fromiter(map(len, parts), np.int64, len(parts))
        ends = np.cumsum(lengths)
        # numpy asks for huge pages, which fill several times faster than one large join.
        buffer, at = np.empty(int(lengths.sum()), np.uint8), 0
        for first in range(0, len(parts), _JOINED_AT_ONCE):
            joined = np.frombuffer(b"".join(parts[first : first + _JOINED_AT_ONCE]), np.uint8)
            buffer[at : (at := at + len(joined))] = joined
        return cls(buffer, np.stack([ends - lengths, ends], 1))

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

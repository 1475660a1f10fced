"""The Loader interface."""

import os
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Self
from weakref import WeakSet

import torch

from edgewise.data.dataset import Dataset
from edgewise.data.plans import Plan
from edgewise.data.sampler import BatchPlan, Sampler
from edgewise.structures import Id, Targets


@dataclass(frozen=True)
class Batch:
    """It stays valid for as long as it is held."""

    images: torch.Tensor  # uint8 RGB (n, 3, height, width), channels last, on the loader's device
    targets: list[Targets]
    image_ids: list[Id]
    plans: tuple[Plan, ...]  # `plan.to_original` is the way back to original pixels

    def __len__(self) -> int:
        return len(self.plans)


Batches = Generator[Batch, None, None]


class Loader(ABC):
    """Each iteration is the next epoch. Close it, or use it in a `with` block."""

    def __init__(
        self,
        dataset: Dataset,
        sampler: Sampler,
        device: torch.device | str = "cpu",
        workers: int | None = None,
        prefetch: int = 2,
    ) -> None:
        """`workers` defaults to one a core, up to 16; with 0 the caller's thread does the work."""
        self.dataset = dataset
        self.sampler = sampler
        self.device = torch.device(device)
        self.workers = min(usable_cores(), 16) if workers is None else workers
        self.prefetch = prefetch
        self._next_epoch = 0
        self._streams: WeakSet[Batches] = WeakSet()

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Batch]:
        self._next_epoch += 1
        return self.load(self.sampler.epoch(self._next_epoch - 1))

    def load(self, plans: Iterable[BatchPlan]) -> Batches:
        """A batch for each plan, in order. An endless stream prefetches across epochs."""
        stream = self._load(iter(plans))
        self._streams.add(stream)
        return stream

    @abstractmethod
    def _load(self, plans: Iterator[BatchPlan]) -> Batches: ...

    def _batch(self, plan: BatchPlan, pixels: torch.Tensor, targets: list[Targets]) -> Batch:
        """`pixels` is (n, height, width, 3)."""
        ids = [self.dataset.records.image_id(sample.index) for sample in plan.plans]
        return Batch(pixels.permute(0, 3, 1, 2), targets, ids, plan.plans)

    def close(self) -> None:
        """Stop all work in flight. Batches already given stay valid."""
        for stream in list(self._streams):
            stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

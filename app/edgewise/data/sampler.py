"""Which plans make up each batch."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from edgewise.data.plans import Augmentation, Plan
from edgewise.runner.images import Size
from edgewise.structures import Letterbox


@dataclass(frozen=True)
class BatchPlan:
    canvas: Size
    plans: tuple[Plan, ...]


@dataclass(frozen=True)
class Sampler:
    """Every image once an epoch; the last batch may be short. It keeps no state."""

    sizes: np.ndarray  # (images, 2): width and height
    policy: Letterbox
    batch_size: int
    augmentation: Augmentation = field(default_factory=Augmentation)
    seed: int = 0
    shuffle: bool = True

    def __len__(self) -> int:
        """Batches an epoch."""
        return -(-len(self.sizes) // self.batch_size)

    def epoch(self, epoch: int, first_batch: int = 0) -> Iterator[BatchPlan]:
        for indices in self._batches(epoch)[first_batch:]:
            plans = tuple(self._plan(epoch, index) for index in indices.tolist())
            yield BatchPlan(self.policy.size, plans)

    def endless(self, first_step: int = 0) -> Iterator[BatchPlan]:
        """Epoch after epoch, straight from any step."""
        first_epoch, first_batch = divmod(first_step, len(self))
        yield from self.epoch(first_epoch, first_batch)
        for epoch in itertools.count(first_epoch + 1):
            yield from self.epoch(epoch)

    def _batches(self, epoch: int) -> list[np.ndarray]:
        order = np.arange(len(self.sizes))
        if self.shuffle:
            np.random.default_rng([self.seed, epoch]).shuffle(order)
        return [order[at : at + self.batch_size] for at in range(0, len(order), self.batch_size)]

    def _plan(self, epoch: int, index: int) -> Plan:
        width, height = self.sizes[index].tolist()
        return self.augmentation.plan(self.seed, epoch, index, (width, height), self.policy)

"""torch's DataLoader: worker processes decode and transform whole batches."""

from collections.abc import Iterator
from typing import Any

import cv2
import torch
from torch.utils import data

from edgewise.data.dataset import Dataset
from edgewise.data.sampler import BatchPlan
from edgewise.errors import InputError
from edgewise.loaders.base import Batches, Loader
from edgewise.loaders.samples import load_sample


class _Work(data.Dataset[Any]):
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    def __getitem__(self, plan: BatchPlan) -> Any:
        pixels = torch.empty(len(plan.plans), plan.canvas[1], plan.canvas[0], 3, dtype=torch.uint8)
        try:
            work = zip(plan.plans, pixels.numpy(), strict=True)
            return plan, pixels, [load_sample(self.dataset, *sample) for sample in work]
        except InputError as error:  # raised here, it would be wrapped in a traceback
            return error


def _as_is(item: Any) -> Any:
    return item


class TorchLoader(Loader):
    def _load(self, plans: Iterator[BatchPlan]) -> Batches:
        cv2.setNumThreads(0)
        loader = data.DataLoader(
            _Work(self.dataset),
            batch_size=None,
            sampler=plans,
            collate_fn=_as_is,
            num_workers=self.workers,
            prefetch_factor=self.prefetch if self.workers else None,
            pin_memory=self.device.type == "cuda",
        )
        for item in loader:
            if isinstance(item, InputError):
                raise item
            plan, pixels, targets = item
            yield self._batch(plan, pixels.to(self.device, non_blocking=True), targets)

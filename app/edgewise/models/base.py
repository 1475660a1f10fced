"""The Model interface."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from torch import nn

from edgewise.structures import Category, Letterbox, Targets


class Model(nn.Module, ABC):
    """A loss to train with, one tensor-to-tensor graph to export, and how to decode that graph."""

    family: ClassVar[str]  # what a checkpoint calls it
    output_names: ClassVar[tuple[str, ...]]
    size_divisor = 1  # of the height and width of any batch that it trains on
    mask_stride: int | None = None  # where it learns from masks, how coarsely to draw them

    def __init__(self, categories: Sequence[Category], policy: Letterbox) -> None:
        super().__init__()
        self.categories = tuple(categories)
        self.policy = policy

    @abstractmethod
    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """The graph. It takes RGB (n, 3, height, width) from 0 to 255, and normalises it itself."""

    @abstractmethod
    def loss(self, images: torch.Tensor, targets: Sequence[Targets]) -> dict[str, torch.Tensor]:
        """Named scalars, already weighted. Training minimises their sum."""

    @abstractmethod
    def decoding(self) -> dict[str, Any]:
        """The `decoder`, of `runner.detections.DECODERS`, for the graph, and its settings."""

    @abstractmethod
    def architecture(self) -> dict[str, Any]:
        """The JSON values that `rebuild` needs."""

    @classmethod
    @abstractmethod
    def rebuild(
        cls, categories: Sequence[Category], policy: Letterbox, architecture: dict[str, Any]
    ) -> Self:
        """An untrained model for saved weights. It reads no file and downloads nothing."""

    @abstractmethod
    def pretrained_parameters(self) -> list[nn.Parameter]:
        """Those that should move more slowly than the rest."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

"""The Model interface."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from torch import nn

from edgewise.structures import Category, ResizePolicy, Targets


class Model(nn.Module, ABC):
    """A loss to train with, one tensor-to-tensor graph to export, and how to decode that graph."""

    family: ClassVar[str]  # what a checkpoint calls it
    output_names: tuple[str, ...]
    kinds: tuple[str, ...] = ("bbox",)  # what it predicts, as a Predictor's
    open_ended = False  # whether the outputs' lengths depend on the image: then one at a time
    size_divisor = 1  # of the height and width of any batch that it trains on
    mask_stride: int | None = None  # where it learns from masks, how coarsely to draw them

    def __init_subclass__(cls) -> None:
        if "family" in vars(cls):
            FAMILIES[cls.family] = cls

    def __init__(self, categories: Sequence[Category], policy: ResizePolicy) -> None:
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
        """The `decoder`, of `runner.decoders.DECODERS`, for the graph, and its settings."""

    @abstractmethod
    def architecture(self) -> dict[str, Any]:
        """The JSON values that `rebuild` needs."""

    @classmethod
    def rebuild(
        cls, categories: Sequence[Category], policy: ResizePolicy, architecture: dict[str, Any]
    ) -> Self:
        """An untrained model for saved weights. It reads no file and downloads nothing."""
        return cls(categories, policy, **{**architecture, "weights": "none"})

    @abstractmethod
    def pretrained_parameters(self) -> list[nn.Parameter]:
        """Those that should move more slowly than the rest."""

    def compile_for_training(self) -> None:
        """torch.compile on the backbone: the rest has shapes that change with every batch."""
        named = (each for name, each in self.named_modules() if name.endswith(("backbone", "body")))
        next(named, self).compile()

    def describe_decoding(self) -> dict[str, Any]:
        """As a bundle's manifest gives it."""
        return {
            "kinds": list(self.kinds),
            "min_score": 0.001,
            "max_detections": 100,
            **self.decoding(),
        }

    @property
    def keypoint_count(self) -> int:
        return max(
            (len(each.skeleton.names) for each in self.categories if each.skeleton), default=0
        )

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


FAMILIES: dict[str, type[Model]] = {}  # every subclass that has been imported

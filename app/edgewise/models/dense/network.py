"""The pyramid and the head: convolutions, ReLU, additions and nearest-neighbour resizing."""

import math
from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

from edgewise.models.dense.grid import DISTANCE_BINS

FINE_STRIDE, FINE_WIDTH = 4, 32
_PRIOR_SCORE = 0.01


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _resized(features: torch.Tensor, size: tuple[int, int]) -> torch.Tensor:
    return functional.interpolate(features, size=size, mode="nearest")


def by_anchor(level: torch.Tensor) -> torch.Tensor:
    """From (n, channels, rows, columns) to (n, anchors, channels)."""
    return level.flatten(2).transpose(1, 2)


class Pyramid(nn.Module):
    """Top-down, to one width."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(conv(each, width, 1) for each in channels)
        self.smooth = nn.ModuleList(conv(width, width, 3) for _ in channels)

    def forward(
        self, maps: list[torch.Tensor], sizes: Sequence[tuple[int, int]]
    ) -> list[torch.Tensor]:
        levels = [lateral(each) for lateral, each in zip(self.lateral, maps, strict=True)]
        for at in reversed(range(len(levels))):
            level = levels[at]
            if tuple(int(side) for side in level.shape[2:]) != sizes[at]:
                level = _resized(level, sizes[at])
            if at + 1 < len(levels):
                level = level + _resized(levels[at + 1], sizes[at])
            levels[at] = self.smooth[at](level)
        return levels


class FineLevel(nn.Module):
    """One level below the pyramid's first, for what has to be placed to the pixel."""

    def __init__(self, fine_channels: int, width: int) -> None:
        super().__init__()
        self.coarse = conv(width, FINE_WIDTH, 3)
        self.fine = conv(fine_channels, FINE_WIDTH, 1)
        self.smooth = nn.Sequential(
            conv(FINE_WIDTH, FINE_WIDTH, 3), conv(FINE_WIDTH, FINE_WIDTH, 3)
        )

    def forward(
        self, fine: torch.Tensor, first: torch.Tensor, first_size: tuple[int, int]
    ) -> torch.Tensor:
        size, detail = (2 * first_size[0], 2 * first_size[1]), self.fine(fine)
        if tuple(int(side) for side in detail.shape[2:]) != size:
            detail = _resized(detail, size)
        return self.smooth(detail + _resized(self.coarse(first), size))


class Head(nn.Module):
    """One level's class logits (n, anchors, classes) and distance logits (n, anchors, 4 * bins)."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.class_tower = conv(width, width, 3)
        self.box_tower = conv(width, width, 3)
        self.classes = nn.Conv2d(width, classes, 1)
        self.distances = nn.Conv2d(width, 4 * len(DISTANCE_BINS), 1)
        # Start with few objects, each a few strides wide.
        start = -0.5 * (torch.tensor(DISTANCE_BINS) - 2.0).abs()
        self.distances.bias = nn.Parameter(start.repeat(4))
        self.classes.bias = nn.Parameter(torch.full([classes], math.log(_PRIOR_SCORE / classes)))

    def forward(self, level: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        classes = self.classes(self.class_tower(level))
        distances = self.distances(self.box_tower(level))
        return by_anchor(classes), by_anchor(distances)

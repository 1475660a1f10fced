"""The anchor grid, the FPN and the box head of the dense detector.

They use only convolutions, ReLU, additions and nearest-neighbour resizing, which every target runs.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import nn
from torch.nn import functional

STRIDES = (8, 16, 32)  # of the FPN's levels, P3 to P5
FINE_STRIDE = 4  # of the level P2, which only the mask and keypoint heads use
FINE_WIDTH = 32  # that level's channels
# The distance from an anchor to a side of its box is a distribution over these numbers of strides.
# The first is negative, so that an anchor just outside a tiny object can still describe it.
DISTANCE_BINS = tuple(range(-1, 15))

# An untrained head predicts few objects, each a few strides wide.
_PRIOR_SCORE = 0.01  # summed over all classes
_PRIOR_DISTANCE = 2.0  # strides from an anchor to each side


class Grid(NamedTuple):
    """The anchor points: the centre of every cell of every FPN level, by level and then by row."""

    sizes: tuple[tuple[int, int], ...]  # the rows and columns of each level
    centres: torch.Tensor  # (anchors, 4): x, y, x, y in pixels
    steps: torch.Tensor  # (anchors, 4): one stride towards the left, top, right and bottom
    bins: torch.Tensor  # DISTANCE_BINS

    def corners(self, distances: torch.Tensor) -> torch.Tensor:
        """Decode logits (n, anchors, 4 * bins) into boxes (n, anchors, 4), xyxy in pixels."""
        anchors = sum(rows * columns for rows, columns in self.sizes)
        probabilities = distances.reshape(-1, anchors, 4, len(DISTANCE_BINS)).softmax(3)
        expected_strides = (probabilities * self.bins).sum(3)
        return expected_strides * self.steps + self.centres


class Features(NamedTuple):
    """The heads' inputs. Maps are (n, channels, rows, columns), and lists go fine to coarse."""

    grid: Grid
    fine: torch.Tensor  # the backbone's map at FINE_STRIDE
    backbone: list[torch.Tensor]  # the backbone's maps at STRIDES
    pyramid: list[torch.Tensor]  # the FPN's levels


class BoxPredictions(Protocol):
    """What the box heads predict at every anchor: a NamedTuple of `grid` and then raw tensors."""

    @property
    def grid(self) -> Grid:
        """The anchors."""

    def scores(self) -> torch.Tensor:
        """Return the confidences (n, anchors, classes), from 0 to 1."""

    def logits(self) -> torch.Tensor:
        """Return the logits of `scores`."""

    def boxes(self) -> torch.Tensor:
        """Return the boxes (n, anchors, 4), xyxy in pixels."""

    def edge_loss(
        self, images: torch.Tensor, anchors: torch.Tensor, true_boxes: torch.Tensor
    ) -> torch.Tensor:
        """Return a loss (positives,) on the raw box outputs of these anchors of these images."""


@lru_cache(maxsize=64)
def make_grid(height: int, width: int, device: torch.device) -> Grid:
    """Return the anchor grid for an input size, made with numpy so that it exports as constants."""
    sizes = tuple((height // stride, width // stride) for stride in STRIDES)
    centres = []
    steps = []
    for (rows, columns), stride in zip(sizes, STRIDES, strict=True):
        y, x = (np.mgrid[:rows, :columns].reshape(2, -1) + 0.5) * stride
        centres.append(np.stack([x, y, x, y], axis=1))
        steps.append(np.tile([-stride, -stride, stride, stride], (rows * columns, 1)))
    arrays = (np.concatenate(centres), np.concatenate(steps), DISTANCE_BINS)
    with torch.inference_mode(False):  # the cached tensors are used in training too
        tensors = [torch.tensor(each, dtype=torch.float32, device=device) for each in arrays]
    return Grid(sizes, *tensors)


def conv_bn_relu(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    """Return a padded convolution from `inputs` to `outputs` channels, with BatchNorm and ReLU."""
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def predict_by_anchor(heads: nn.ModuleList, levels: list[torch.Tensor]) -> torch.Tensor:
    """Run each FPN level through its own head, and join the results as (n, anchors, channels)."""
    outputs = [by_anchor(head(level)) for head, level in zip(heads, levels, strict=True)]
    return torch.cat(outputs, dim=1)


def by_anchor(level: torch.Tensor) -> torch.Tensor:
    """Reshape (n, channels, rows, columns) to (n, anchors, channels)."""
    return level.flatten(2).transpose(1, 2)


def _ensure_size(features: torch.Tensor, size: tuple[int, int]) -> torch.Tensor:
    """Resize a feature map to `size`. A map that has that size adds no Resize to the graph."""
    if tuple(int(side) for side in features.shape[2:]) == size:
        return features
    return functional.interpolate(features, size)


class FPN(nn.Module):
    """A top-down feature pyramid, from maps with these `channels` to levels of `width` channels."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(conv_bn_relu(inputs, width, 1) for inputs in channels)
        self.smooth = nn.ModuleList(conv_bn_relu(width, width, 3) for _ in channels)

    def forward(
        self, maps: list[torch.Tensor], sizes: Sequence[tuple[int, int]]
    ) -> list[torch.Tensor]:
        """Return (n, width, rows, columns) for each of `sizes`. All lists go fine to coarse."""
        levels = [lateral(feature) for lateral, feature in zip(self.lateral, maps, strict=True)]
        for index in reversed(range(len(levels))):
            level = _ensure_size(levels[index], sizes[index])
            if index + 1 < len(levels):
                level = level + functional.interpolate(levels[index + 1], sizes[index])
            levels[index] = self.smooth[index](level)
        return levels


class FineLevel(nn.Module):
    """Extends the FPN down to stride 4, for the mask and keypoint heads, which need fine detail."""

    def __init__(self, fine_channels: int, width: int) -> None:
        super().__init__()
        self.coarse = conv_bn_relu(width, FINE_WIDTH, 3)
        self.fine = conv_bn_relu(fine_channels, FINE_WIDTH, 1)
        self.smooth = nn.Sequential(*(conv_bn_relu(FINE_WIDTH, FINE_WIDTH, 3) for _ in range(2)))

    def forward(self, features: Features) -> torch.Tensor:
        """Merge the fine map and the FPN's first level into (n, FINE_WIDTH, rows, columns)."""
        rows, columns = features.grid.sizes[0]
        size = (2 * rows, 2 * columns)
        lateral = _ensure_size(self.fine(features.fine), size)
        top_down = functional.interpolate(self.coarse(features.pyramid[0]), size)
        return self.smooth(lateral + top_down)


class BoxHead(nn.Module):
    """Classification and box regression for one level of the FPN."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.class_tower = conv_bn_relu(width, width, 3)
        self.box_tower = conv_bn_relu(width, width, 3)
        self.classes = nn.Conv2d(width, classes, 1)
        self.distances = nn.Conv2d(width, 4 * len(DISTANCE_BINS), 1)
        prior_logits = -0.5 * (torch.tensor(DISTANCE_BINS) - _PRIOR_DISTANCE).abs()
        self.distances.bias = nn.Parameter(prior_logits.repeat(4))
        self.classes.bias = nn.Parameter(torch.full([classes], math.log(_PRIOR_SCORE / classes)))

    def forward(self, level: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return class logits (n, anchors, classes) and distance logits (n, anchors, 4 * bins)."""
        class_logits = self.classes(self.class_tower(level))
        distance_logits = self.distances(self.box_tower(level))
        return by_anchor(class_logits), by_anchor(distance_logits)


class Distributions(NamedTuple):
    """The `BoxPredictions` of `BoxHead`, which gives each edge of a box as a distribution."""

    grid: Grid
    classes: torch.Tensor  # logits (n, anchors, classes)
    distances: torch.Tensor  # logits (n, anchors, 4 * bins)

    def scores(self) -> torch.Tensor:
        return self.classes.sigmoid()

    def logits(self) -> torch.Tensor:
        return self.classes

    def boxes(self) -> torch.Tensor:
        return self.grid.corners(self.distances)

    def edge_loss(
        self, images: torch.Tensor, anchors: torch.Tensor, true_boxes: torch.Tensor
    ) -> torch.Tensor:
        """Return the distribution focal loss (positives,) of these anchors' edges.

        That is the mean cross-entropy with the two bins around each true distance.
        """
        grid = self.grid
        true_distances = (true_boxes - grid.centres[anchors]) / grid.steps[anchors]  # in strides
        clamped = true_distances.clamp(DISTANCE_BINS[0], DISTANCE_BINS[-1])
        bin_weights = (1 - (clamped[..., None] - grid.bins).abs()).relu()
        logits = self.distances[images, anchors].view(-1, 4, len(DISTANCE_BINS))
        return -(logits.log_softmax(-1) * bin_weights).sum(-1).mean(-1)


class BoxHeads(nn.ModuleList):
    """A head for each level, whose outputs are joined to become the tensors of `predictions`."""

    def __init__(
        self, heads: Iterable[nn.Module], predictions: Callable[..., BoxPredictions]
    ) -> None:
        super().__init__(heads)
        self._predictions = predictions

    def forward(self, features: Features) -> BoxPredictions:
        by_level = [head(level) for head, level in zip(self, features.pyramid, strict=True)]
        joined = [torch.cat(parts, dim=1) for parts in zip(*by_level, strict=True)]
        return self._predictions(features.grid, *joined)

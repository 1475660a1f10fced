"""The YOLOX network (Ge et al., 2021) as a backbone, a neck and box heads for the dense detector.

The network computes the same function as its makers' models, so that their COCO weights can be
loaded. Each module registers its convolutions in the order in which it runs them, and `weights`
relies on that.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import nn
from torch.nn import functional

from edgewise.models.backbones import Backbone
from edgewise.models.dense.network import Grid, by_anchor

_PRIOR_OBJECTNESS = 0.01
_MAX_LOG_SIZE = 6.0  # 400 strides; the limit keeps an untrained anchor's box finite in fp16


class YoloxShape(NamedTuple):
    """The numbers that distinguish one size of YOLOX from another."""

    stem: int  # the stem's channels, which each of the four stages doubles
    depthwise: bool  # whether 3 x 3 convolutions are depthwise separable

    @property
    def width(self) -> int:
        """The number of channels in the neck's outputs and in the heads."""
        return 4 * self.stem


SHAPES = {
    "yolox_nano": YoloxShape(16, depthwise=True),
    "yolox_tiny": YoloxShape(24, depthwise=False),
    "yolox_s": YoloxShape(32, depthwise=False),
}


class ConvBlock(nn.Sequential):
    """A padded convolution with BatchNorm and SiLU."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1
    ) -> None:
        padding = (kernel - 1) // 2
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(outputs), nn.SiLU())

    @property
    def convolution(self) -> nn.Conv2d:
        """The block's convolution, which has no bias."""
        return cast(nn.Conv2d, self[0])

    @property
    def norm(self) -> Any:
        """The block's BatchNorm."""
        return self[1]


def _conv3x3(inputs: int, outputs: int, depthwise: bool, stride: int = 1) -> nn.Module:
    if depthwise:
        spatial = ConvBlock(inputs, inputs, 3, stride, groups=inputs)
        return nn.Sequential(spatial, ConvBlock(inputs, outputs))
    return ConvBlock(inputs, outputs, 3, stride)


class CspLayer(nn.Module):
    """Passes half of the channels through `depth` bottlenecks, and the other half around them."""

    def __init__(
        self, inputs: int, outputs: int, depthwise: bool, depth: int = 1, residual: bool = False
    ) -> None:
        super().__init__()
        half = outputs // 2
        self._residual = residual
        self.main = ConvBlock(inputs, half)
        self.bypass = ConvBlock(inputs, half)
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(ConvBlock(half, half), _conv3x3(half, half, depthwise))
            for _ in range(depth)
        )
        self.merge = ConvBlock(2 * half, outputs)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        main = self.main(features)
        bypass = self.bypass(features)
        for bottleneck in self.bottlenecks:
            main = main + bottleneck(main) if self._residual else bottleneck(main)
        return self.merge(torch.cat([main, bypass], dim=1))


class SpatialPyramidPooling(nn.Module):
    """Joins a map with its maxima over 5, 9 and 13 cells, which repeated 5 x 5 pooling gives."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = ConvBlock(channels, channels // 2)
        self.merge = ConvBlock(2 * channels, channels)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        maps = [self.reduce(features)]
        for _ in range(3):
            maps.append(functional.max_pool2d(maps[-1], 5, stride=1, padding=2))
        return self.merge(torch.cat(maps, dim=1))


class CspDarknet(Backbone):
    """YOLOX's backbone, which returns maps at the strides 4, 8, 16 and 32.

    The makers' stem rearranges 2 x 2 pixels into channels before a 3 x 3 convolution. One 6 x 6
    convolution with stride 2 is the same function, and needs no slicing on the device.
    """

    def __init__(self, shape: YoloxShape) -> None:
        super().__init__()
        self.channels = [shape.stem * factor for factor in (2, 4, 8, 16)]
        self.stem = ConvBlock(3, shape.stem, 6, stride=2)
        self.stages = nn.ModuleList()
        for outputs, depth in zip(self.channels, (1, 3, 3, 1), strict=True):
            is_last = outputs == self.channels[-1]
            layers = [_conv3x3(outputs // 2, outputs, shape.depthwise, stride=2)]
            if is_last:
                layers.append(SpatialPyramidPooling(outputs))
            layers.append(CspLayer(outputs, outputs, shape.depthwise, depth, residual=not is_last))
            self.stages.append(nn.Sequential(*layers))

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        maps = [self.stem(images.float())]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]


class PathAggregation(nn.Module):
    """YOLOX's neck: a top-down and a bottom-up pass, and each level's projection to one width."""

    def __init__(self, channels: Sequence[int], shape: YoloxShape) -> None:
        super().__init__()
        p3, p4, p5 = channels
        depthwise = shape.depthwise
        self.lateral5 = ConvBlock(p5, p4)
        self.top_down4 = CspLayer(2 * p4, p4, depthwise)
        self.lateral4 = ConvBlock(p4, p3)
        self.top_down3 = CspLayer(2 * p3, p3, depthwise)
        self.downsample3 = _conv3x3(p3, p3, depthwise, stride=2)
        self.bottom_up4 = CspLayer(2 * p3, p4, depthwise)
        self.downsample4 = _conv3x3(p4, p4, depthwise, stride=2)
        self.bottom_up5 = CspLayer(2 * p4, p5, depthwise)
        self.projections = nn.ModuleList(ConvBlock(each, shape.width) for each in channels)

    def forward(
        self, maps: list[torch.Tensor], sizes: Sequence[tuple[int, int]]
    ) -> list[torch.Tensor]:
        """Return (n, width, rows, columns) for each of `sizes`. All lists go fine to coarse."""
        c3, c4, c5 = maps
        top5 = self.lateral5(c5)
        top4 = self.lateral4(self.top_down4(_joined(functional.interpolate(top5, sizes[1]), c4)))
        p3 = self.top_down3(_joined(functional.interpolate(top4, sizes[0]), c3))
        p4 = self.bottom_up4(_joined(self.downsample3(p3), top4))
        p5 = self.bottom_up5(_joined(self.downsample4(p4), top5))
        levels = zip(self.projections, (p3, p4, p5), strict=True)
        return [projection(level) for projection, level in levels]


def _joined(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return torch.cat([first, second], dim=1)


class YoloxOutputs(NamedTuple):
    """The `BoxPredictions` of `YoloxHead`. A score is a class's probability times objectness."""

    grid: Grid
    classes: torch.Tensor  # logits (n, anchors, classes)
    objectness: torch.Tensor  # logits (n, anchors, 1)
    regression: torch.Tensor  # (n, anchors, 4): the offset and the log size, in strides

    def scores(self) -> torch.Tensor:
        return self.classes.sigmoid() * self.objectness.sigmoid()

    def logits(self) -> torch.Tensor:
        """Return the logits of `scores`, computed so that extreme scores keep their gradients."""
        odds_against = torch.logaddexp(-self.classes, -self.objectness)
        return -torch.logaddexp(odds_against, -self.classes - self.objectness)

    def boxes(self) -> torch.Tensor:
        offsets, log_sizes = self.regression.split(2, dim=2)
        offsets = offsets - 0.5  # YOLOX measures from a cell's corner, and anchors are centres
        halves = log_sizes.clamp(max=_MAX_LOG_SIZE).exp() * 0.5
        distances = torch.cat([halves - offsets, halves + offsets], dim=2)
        return distances * self.grid.steps + self.grid.centres

    def edge_loss(
        self, images: torch.Tensor, anchors: torch.Tensor, true_boxes: torch.Tensor
    ) -> torch.Tensor:
        """Return the L1 loss (positives,) of the offsets and log sizes, averaged over x and y."""
        strides = self.grid.steps[anchors, 2:]
        centres = (true_boxes[:, :2] + true_boxes[:, 2:]) / 2
        offsets = (centres - self.grid.centres[anchors, :2]) / strides + 0.5
        log_sizes = ((true_boxes[:, 2:] - true_boxes[:, :2]) / strides).clamp(min=1e-3).log()
        wanted = torch.cat([offsets, log_sizes], dim=1)
        return (self.regression[images, anchors] - wanted).abs().sum(1) / 2


class YoloxHead(nn.Module):
    """Classification, box regression and objectness for one level of the neck."""

    def __init__(self, shape: YoloxShape, classes: int) -> None:
        super().__init__()
        width = shape.width

        def tower() -> nn.Sequential:
            return nn.Sequential(*(_conv3x3(width, width, shape.depthwise) for _ in range(2)))

        self.class_tower = tower()
        self.classes = nn.Conv2d(width, classes, 1)
        self.box_tower = tower()
        self.regression = nn.Conv2d(width, 4, 1)
        self.objectness = nn.Conv2d(width, 1, 1)
        # Given that there is an object, each class starts out about equally likely.
        self.classes.weight = nn.Parameter(torch.zeros_like(self.classes.weight))
        self.classes.bias = nn.Parameter(torch.full([classes], -math.log(classes)))
        self.objectness.bias = nn.Parameter(torch.full([1], math.log(_PRIOR_OBJECTNESS)))

    def forward(self, level: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return this level's part of each tensor of `YoloxOutputs`."""
        classes = self.classes(self.class_tower(level))
        box_features = self.box_tower(level)
        regression = self.regression(box_features)
        return by_anchor(classes), by_anchor(self.objectness(box_features)), by_anchor(regression)

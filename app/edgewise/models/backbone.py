"""Any timm model as a source of feature maps."""

import logging
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import nn

from edgewise.models.timm_models import Normaliser, create_timm

STRIDES = (8, 16, 32)

log = logging.getLogger(__name__)


class Backbone(nn.Module):
    """RGB from 0 to 255 in, a map for each of `strides` out."""

    def __init__(
        self, name: str, weights: str, size: tuple[int, int], strides: Sequence[int] = STRIDES
    ) -> None:
        super().__init__()
        self.pretrained = weights != "none"
        self.body = create_timm(name, weights, size, features_only=True)
        self._levels, self.channels = _pyramid_levels(self.body, strides)
        self._channels_last = str(getattr(self.body, "output_fmt", "")).endswith("NHWC")
        self.normalise = Normaliser(
            self.body.pretrained_cfg["mean"], self.body.pretrained_cfg["std"]
        )

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        maps = self.body(self.normalise(images))
        maps = [maps[level] for level in self._levels]
        return [each.permute(0, 3, 1, 2) for each in maps] if self._channels_last else maps

    def freeze(self, stages: int) -> None:
        """Fix the stem and the first `stages` stages, so that no gradient flows through them."""
        ends = [
            info for info in self.body.feature_info.info if info["reduction"] <= 2 ** (stages + 1)
        ]
        if not stages or not ends:
            return
        last = ends[-1]["module"]
        named = list(self.body.named_modules())
        # timm flattens "stages.0" to "stages_0" in most feature extractors.
        inside = [
            position
            for position, (name, _) in enumerate(named)
            if f"{name}.".startswith((f"{last}.", f"{last.replace('.', '_')}."))
        ]
        if not inside:
            log.warning("This backbone's stages cannot be told apart, so none is frozen.")
            return
        for _, module in named[1 : inside[-1] + 1]:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.body.modules():
            if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad:
                module.eval()
        return self


def _pyramid_levels(body: Any, strides: Sequence[int]) -> tuple[list[int], list[int]]:
    """Which of the body's maps to use for each stride, and their channels."""
    reductions = body.feature_info.reduction()
    levels = []
    for stride in strides:
        # The deepest of the closest. A plain transformer has one stride; the pyramid resamples it.
        gaps = [max(found / stride, stride / found) for found in reductions]
        levels.append(max(level for level, gap in enumerate(gaps) if gap == min(gaps)))
    return levels, [body.feature_info.channels()[level] for level in levels]

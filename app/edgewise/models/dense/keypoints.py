"""Keypoints as offsets within each anchor's own box, and whether each can be seen."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from edgewise.models.backbone import STRIDES
from edgewise.models.dense.loss import Positives
from edgewise.models.dense.network import by_anchor, conv
from edgewise.structures import DEFAULT_SIGMA, Category, Targets

_WEIGHTS = {"points": 3.0, "seen": 0.5}


class KeypointHead(nn.Module):
    sigmas: torch.Tensor  # (classes, k)

    def __init__(self, width: int, categories: Sequence[Category], count: int) -> None:
        super().__init__()
        self.count = count
        self.towers = nn.ModuleList(
            nn.Sequential(conv(width, width, 3), conv(width, width, 3)) for _ in STRIDES
        )
        self.offsets = nn.ModuleList(nn.Conv2d(width, 2 * count, 1) for _ in STRIDES)
        self.seen = nn.ModuleList(nn.Conv2d(width, count, 1) for _ in STRIDES)
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)
        sigmas = torch.full((len(categories), count), DEFAULT_SIGMA)
        for row, category in zip(sigmas, categories, strict=True):
            if category.skeleton:
                row[: len(category.skeleton.sigmas)] = torch.tensor(category.skeleton.sigmas)
        self.register_buffer("sigmas", sigmas, persistent=False)

    def forward(self, levels: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """Offsets (n, anchors, k, 2) and visibility logits (n, anchors, k)."""
        features = [tower(level) for tower, level in zip(self.towers, levels, strict=True)]
        offsets, seen = (
            torch.cat(
                [by_anchor(head(each)) for head, each in zip(heads, features, strict=True)], 1
            )
            for heads in (self.offsets, self.seen)
        )
        return offsets.reshape(-1, int(offsets.shape[1]), self.count, 2), seen

    @staticmethod
    def decode(
        offsets: torch.Tensor, seen: torch.Tensor, boxes: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """An offset of 1 is a quarter of the box, from its centre."""
        start, end = boxes.unsqueeze(-2).split(2, -1)
        return (start + end) * 0.5 + offsets * ((end - start) * 0.25), seen.sigmoid()

    def loss(
        self,
        offsets: torch.Tensor,
        seen: torch.Tensor,
        positives: Positives,
        targets: Sequence[Targets],
    ) -> dict[str, torch.Tensor]:
        wanted, labels = (
            torch.from_numpy(np.concatenate([getattr(each, name) for each in targets])).to(
                seen.device
            )[positives.objects]
            for name in ("keypoints", "labels")
        )
        at = positives.images, positives.anchors
        places, labelled = (
            self.decode(offsets[at], seen[at], positives.predicted)[0],
            wanted[..., 2] > 0,
        )
        size = (
            (positives.boxes[:, 2:] - positives.boxes[:, :2])
            .prod(1, keepdim=True)
            .sqrt()
            .clamp(min=4)
        )
        # In units of COCO's tolerance. Unlike its bell curve, the logarithm still pulls from afar.
        distances = ((places - wanted[..., :2]).square().sum(-1) + 1e-4).sqrt()
        errors = (distances / (2 * self.sigmas[labels] * size)).log1p()
        losses = {
            "points": (errors * labelled).sum(1) / labelled.sum(1).clamp(min=1),
            "seen": functional.binary_cross_entropy_with_logits(
                seen[at], labelled.float(), reduction="none"
            ).mean(1),
        }
        weights = positives.weights * labelled.any(1)  # many objects are given only a box
        return {name: _WEIGHTS[name] * (each * weights).sum() for name, each in losses.items()}

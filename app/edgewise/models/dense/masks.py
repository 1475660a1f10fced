"""Prototype masks (Bolya et al., YOLACT, 2019): each object's is a blend of a few shared ones."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

from edgewise.models.backbone import STRIDES
from edgewise.models.dense.loss import Positives
from edgewise.models.dense.network import FINE_WIDTH, FineLevel, by_anchor, conv
from edgewise.structures import Targets

_POINTS_A_SIDE = 18
_MARGIN = 0.08  # of a box's side: predicted boxes stray, so a mask must also know what is outside
_WEIGHT = 4.0


class MaskHead(nn.Module):
    def __init__(self, fine_channels: int, width: int) -> None:
        super().__init__()
        self.prototypes = FineLevel(fine_channels, width)
        self.coefficients = nn.ModuleList(
            nn.Sequential(conv(width, width, 3), nn.Conv2d(width, FINE_WIDTH, 1)) for _ in STRIDES
        )

    def forward(
        self, fine: torch.Tensor, levels: list[torch.Tensor], first_size: tuple[int, int]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Coefficients (n, anchors, m) and prototypes (n, m, rows, columns)."""
        blends = [
            by_anchor(head(level)) for head, level in zip(self.coefficients, levels, strict=True)
        ]
        return torch.cat(blends, 1), self.prototypes(fine, levels[0], first_size)


def mask_loss(
    coefficients: torch.Tensor,
    prototypes: torch.Tensor,
    positives: Positives,
    targets: Sequence[Targets],
) -> torch.Tensor:
    """At a jittered grid of points over each box, so that small and large objects cost alike."""
    total, first, device = 0 * (coefficients.sum() + prototypes.sum()), 0, prototypes.device
    for image, target in enumerate(targets):
        mine = (positives.images == image).nonzero()[:, 0]
        objects, first = positives.objects[mine] - first, first + len(target.labels)
        if not len(mine):
            continue
        assert target.bitmaps is not None
        bitmaps = torch.from_numpy(target.bitmaps).to(device)
        size = torch.tensor(bitmaps.shape[:0:-1], device=device)
        points = _points_over(torch.from_numpy(target.boxes).to(device)).clamp(
            size * 0.0, size - 0.01
        )
        x, y = points.long().unbind(-1)
        wanted = bitmaps[torch.arange(len(bitmaps), device=device)[:, None], y, x].float()[objects]
        sampled = functional.grid_sample(
            prototypes[image, None],
            2 * points[None] / size - 1,
            padding_mode="border",
            align_corners=False,
        )[0].permute(1, 0, 2)
        logits = (
            coefficients[image, positives.anchors[mine], None] @ sampled.index_select(0, objects)
        )[:, 0]
        errors = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none").mean(
            1
        )
        # An object that was given only a box teaches nothing about masks.
        total = total + (errors * positives.weights[mine] * wanted.any(1)).sum()
    return _WEIGHT * total


def _points_over(boxes: torch.Tensor) -> torch.Tensor:
    """(objects, points, 2): one at a random place in each cell of a grid."""
    steps = torch.arange(_POINTS_A_SIDE, device=boxes.device)
    cells = torch.cartesian_prod(steps, steps)
    shares = (cells + torch.rand(len(boxes), *cells.shape, device=boxes.device)) / _POINTS_A_SIDE
    start, extent = boxes[:, None, :2], boxes[:, None, 2:] - boxes[:, None, :2]
    return start + extent * (shares * (1 + 2 * _MARGIN) - _MARGIN)

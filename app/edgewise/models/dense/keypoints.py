"""Keypoints. Each anchor guesses its own, and a heat map for each kind then sharpens the guess.

A guess says whose point it is, and a heat map says just where one is, which it learns far sooner.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from edgewise.models.backbone import STRIDES
from edgewise.models.dense.loss import Positives
from edgewise.models.dense.network import FINE_STRIDE, FINE_WIDTH, FineLevel, by_anchor, conv
from edgewise.runner.decoders import LEAST_HEAT
from edgewise.structures import DEFAULT_SIGMA, Category, Targets

SPREAD = 0.15  # how far from a guess the heat map counts, as a share of the object's size
_CELLS_NEAR = 4.0  # the logarithm of about how many cells a guess reaches
_WEIGHTS = {"points": 2.0, "heat": 0.5, "seen": 0.5}


class Poses(NamedTuple):
    offsets: torch.Tensor  # (n, anchors, k, 2), in halves of the box from its centre
    seen: torch.Tensor  # logits (n, anchors, k)
    heat: torch.Tensor  # logits (n, k, rows, columns)


class KeypointHead(nn.Module):
    sigmas: torch.Tensor  # (classes, k)

    def __init__(
        self, fine_channels: int, width: int, categories: Sequence[Category], count: int
    ) -> None:
        super().__init__()
        self.count = count
        self.towers = nn.ModuleList(
            nn.Sequential(conv(width, width, 3), conv(width, width, 3)) for _ in STRIDES
        )
        self.offsets = nn.ModuleList(nn.Conv2d(width, 2 * count, 1) for _ in STRIDES)
        self.seen = nn.ModuleList(nn.Conv2d(width, count, 1) for _ in STRIDES)
        self.fine, self.heat = (
            FineLevel(fine_channels, width),
            nn.Conv2d(FINE_WIDTH, count, 3, padding=1),
        )
        self.heat.bias = nn.Parameter(torch.full([count], -4.0))
        sigmas = torch.full((len(categories), count), DEFAULT_SIGMA)
        for row, category in zip(sigmas, categories, strict=True):
            if category.skeleton:
                row[: len(category.skeleton.sigmas)] = torch.tensor(category.skeleton.sigmas)
        self.register_buffer("sigmas", sigmas, persistent=False)

    def forward(
        self, fine: torch.Tensor, levels: list[torch.Tensor], first_size: tuple[int, int]
    ) -> Poses:
        features = [tower(level) for tower, level in zip(self.towers, levels, strict=True)]
        offsets, seen = (
            torch.cat(
                [by_anchor(head(each)) for head, each in zip(heads, features, strict=True)], 1
            )
            for heads in (self.offsets, self.seen)
        )
        heat = self.heat(self.fine(fine, levels[0], first_size))
        return Poses(offsets.reshape(-1, int(offsets.shape[1]), self.count, 2), seen, heat)

    @staticmethod
    def decode(poses: Poses, boxes: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return _placed(poses.offsets, boxes), poses.seen.sigmoid(), poses.heat.sigmoid()

    def loss(
        self, poses: Poses, positives: Positives, targets: Sequence[Targets]
    ) -> dict[str, torch.Tensor]:
        wanted, labels = (
            torch.from_numpy(np.concatenate([getattr(each, name) for each in targets])).to(
                poses.seen.device
            )[positives.objects]
            for name in ("keypoints", "labels")
        )
        at, truth, labelled = (
            (positives.images, positives.anchors),
            wanted[..., :2],
            wanted[..., 2] > 0,
        )
        guesses = _placed(poses.offsets[at].float(), positives.predicted)
        size = (
            (positives.boxes[:, 2:] - positives.boxes[:, :2])
            .prod(1, keepdim=True)
            .sqrt()
            .clamp(min=4)
        )
        sharpened, surprise = torch.zeros_like(guesses), torch.zeros_like(guesses[..., 0])
        for image, heat in enumerate(poses.heat.float().sigmoid() + LEAST_HEAT):
            mine = (positives.images == image).nonzero()[:, 0]
            sharpened[mine], surprise[mine] = _sharpen(
                heat, guesses[mine].detach(), size[mine], truth[mine]
            )

        def error(places: torch.Tensor) -> torch.Tensor:
            """In units of COCO's tolerance. Unlike its bell curve, this still pulls from afar."""
            distances = ((places - truth).square().sum(-1) + 1e-4).sqrt()
            return (distances / (2 * self.sigmas[labels] * size)).log1p()

        counted = labelled / labelled.sum(1, keepdim=True).clamp(min=1)
        losses = {
            "points": ((error(guesses) + error(sharpened)) * counted).sum(1),
            "heat": (surprise * counted).sum(1),
            "seen": functional.binary_cross_entropy_with_logits(
                poses.seen[at].float(), labelled.float(), reduction="none"
            ).mean(1),
        }
        weights = positives.weights * labelled.any(1)  # many objects are given only a box
        return {name: _WEIGHTS[name] * (each * weights).sum() for name, each in losses.items()}


def _placed(offsets: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
    start, end = boxes.unsqueeze(-2).split(2, -1)
    return (start + end + offsets * (end - start)) * 0.5


def _sharpen(
    heat: torch.Tensor, guesses: torch.Tensor, size: torch.Tensor, truth: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """As the runner does: the centre of the heat near each guess. Also how cold the truth is."""
    spread = (SPREAD * size).clamp(min=FINE_STRIDE)[None]
    y, x = ((torch.arange(side, device=heat.device) + 0.5) * FINE_STRIDE for side in heat.shape[1:])
    near_x, near_y = (  # (k, objects, cells)
        (-0.5 * ((cells - guesses[..., axis].T[..., None]) / spread).square()).softmax(-1)
        for axis, cells in enumerate((x, y))
    )
    across, down = (near_y @ heat) * near_x, (near_x @ heat.mT) * near_y
    total = across.sum(-1)
    places = torch.stack([across @ x, down @ y], -1) / total[..., None]
    extent = torch.tensor(heat.shape[:0:-1], device=heat.device) * FINE_STRIDE
    grid = (2 * truth / extent - 1).transpose(0, 1)[:, None]
    at_truth = functional.grid_sample(
        heat[:, None].log(), grid, padding_mode="border", align_corners=False
    )
    # Counted with the rest, the truth's own heat cannot lower this below 0.
    return places.transpose(0, 1), functional.softplus(
        total.log() - at_truth[:, 0, 0] + _CELLS_NEAR
    ).T

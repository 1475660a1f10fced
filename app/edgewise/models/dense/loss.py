"""Quality-aware class loss, GIoU, and distribution focal loss (Li et al., GFL, 2020)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss

from edgewise.models.dense.assignment import assign
from edgewise.models.dense.grid import DISTANCE_BINS, Grid
from edgewise.structures import Targets

_WEIGHTS = {"class": 1.0, "box": 2.5, "edges": 0.5}


class Positives(NamedTuple):
    """The anchors of a batch that learn an object."""

    images: torch.Tensor
    anchors: torch.Tensor
    objects: torch.Tensor  # counted through the whole batch
    weights: torch.Tensor  # they add up to 1, once the model finds anything
    predicted: torch.Tensor  # (positives, 4), with no gradient
    boxes: torch.Tensor  # (positives, 4)


def dense_loss(
    logits: torch.Tensor,
    distances: torch.Tensor,
    grid: Grid,
    targets: Sequence[Targets],
) -> tuple[dict[str, torch.Tensor], Positives]:
    """Takes (n, anchors, ...) class logits and distance logits, in float32."""
    predicted, centres = grid.corners(distances), grid.centres[:, :2]
    wanted_scores = torch.zeros_like(logits)
    wanted_boxes = torch.zeros_like(predicted)
    owners, first = torch.zeros(logits.shape[:2], dtype=torch.int64, device=logits.device), 0
    for image, target in enumerate(targets):
        if len(target.labels):
            boxes = torch.from_numpy(target.boxes).to(logits.device)
            labels = torch.from_numpy(target.labels).to(logits.device)
            found = assign(logits[image], predicted[image], centres, boxes, labels)
            wanted_scores[image, found.anchors, labels[found.objects]] = found.quality
            wanted_boxes[image, found.anchors] = boxes[found.objects]
            owners[image, found.anchors] = first + found.objects
            first += len(labels)

    quality = wanted_scores.sum(-1)
    positive = quality.nonzero(as_tuple=True)
    weight, boxes = quality[positive], wanted_boxes[positive]
    sides = (boxes - grid.centres[positive[1]]) / grid.steps[positive[1]]
    losses = {
        "class": functional.binary_cross_entropy_with_logits(
            logits, wanted_scores, reduction="sum"
        ),
        "box": (generalized_box_iou_loss(predicted[positive], boxes) * weight).sum(),
        "edges": (_distribution_loss(distances[positive], sides, grid.bins) * weight).sum(),
    }
    total = weight.sum().clamp(min=1)
    positives = Positives(
        positive[0],
        positive[1],
        owners[positive],
        weight / total,
        predicted[positive].detach(),
        boxes,
    )
    return {name: _WEIGHTS[name] * value / total for name, value in losses.items()}, positives


def _distribution_loss(
    logits: torch.Tensor, sides: torch.Tensor, bins: torch.Tensor
) -> torch.Tensor:
    """Cross-entropy with the two bins around each true distance."""
    wanted = (1 - (sides.clamp(DISTANCE_BINS[0], DISTANCE_BINS[-1])[..., None] - bins).abs()).relu()
    return -(logits.view(-1, 4, len(bins)).log_softmax(-1) * wanted).sum(-1).mean(-1)

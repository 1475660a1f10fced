"""Task-aligned assignment (Feng et al., TOOD, 2021): anchors that already do well learn more."""

from typing import NamedTuple

import torch
from torchvision.ops import box_iou

_ANCHORS_AN_OBJECT = 10
_SCORE_POWER, _IOU_POWER = 0.5, 6.0
_MIN_REACH = 6.0  # pixels from an object's centre, so that the tiniest still holds an anchor


class Assignment(NamedTuple):
    anchors: torch.Tensor  # (positives,)
    objects: torch.Tensor  # (positives,): the object of each
    quality: torch.Tensor  # (positives,): the score to learn, from 0 to 1


@torch.no_grad()
def assign(
    logits: torch.Tensor,
    predicted: torch.Tensor,
    centres: torch.Tensor,
    boxes: torch.Tensor,
    labels: torch.Tensor,
) -> Assignment:
    """For one image with at least one object. Boxes are corners; `logits` is (anchors, classes)."""
    middle, reach = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
    inside = ((centres - middle[:, None]).abs() < reach.clamp(min=_MIN_REACH)[:, None]).all(-1)
    iou = box_iou(boxes, predicted).nan_to_num(0).clamp(1e-3, 1)
    scores = logits[:, labels].T.sigmoid().clamp(min=1e-6)
    alignment = scores**_SCORE_POWER * iou**_IOU_POWER * inside

    best = alignment.topk(min(_ANCHORS_AN_OBJECT, len(centres)), dim=1).indices
    chosen = torch.zeros_like(inside).scatter_(1, best, True) & inside
    anchors = chosen.any(0).nonzero()[:, 0]
    chosen, iou, alignment = chosen[:, anchors], iou[:, anchors], alignment[:, anchors]
    objects = (iou * chosen).argmax(0)  # a contested anchor goes to the object it fits best
    owned = torch.arange(len(boxes), device=boxes.device)[:, None] == objects
    if not len(anchors):
        return Assignment(anchors, objects, iou.new_zeros(0))
    # Scaled so that an object's best anchor learns the best IoU that any of its anchors has.
    scale = (iou * owned).amax(1) / (alignment * owned).amax(1).clamp(min=1e-30)
    return Assignment(anchors, objects, (alignment * owned).amax(0) * scale[objects])

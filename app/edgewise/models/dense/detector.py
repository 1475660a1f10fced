"""The dense detector as a Model."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from edgewise.data.records import Records
from edgewise.models.backbone import STRIDES, Backbone
from edgewise.models.base import Model
from edgewise.models.dense.grid import Grid, make_grid
from edgewise.models.dense.loss import dense_loss
from edgewise.models.dense.network import Head, Pyramid
from edgewise.models.suiting import require_labels
from edgewise.structures import DEFAULT_IMAGE_SIZE, Category, Letterbox, Targets


class DenseDetector(Model):
    family = "dense"
    # Apart, because one int8 scale cannot serve both 0 to 1 and 0 to 640.
    output_names = ("scores", "boxes")
    size_divisor = STRIDES[-1]

    def __init__(
        self,
        categories: Sequence[Category],
        policy: Letterbox,
        backbone: str = "resnet18.a1_in1k",
        width: int = 64,
        nms_iou: float = 0.6,
        *,
        weights: str = "none",
    ) -> None:
        super().__init__(categories, policy)
        self._architecture = {"backbone": backbone, "width": width, "nms_iou": nms_iou}
        self.backbone = Backbone(backbone, weights, policy.size)
        self.pyramid = Pyramid(self.backbone.channels, width)
        self.heads = nn.ModuleList(Head(width, len(categories)) for _ in STRIDES)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Scores (n, anchors, classes), and boxes (n, anchors, 4) as corners on the canvas."""
        logits, distances, grid = self._predict(images)
        return logits.sigmoid(), grid.corners(distances)

    def loss(self, images: torch.Tensor, targets: Sequence[Targets]) -> dict[str, torch.Tensor]:
        logits, distances, grid = self._predict(images)
        with torch.autocast(images.device.type, enabled=False):
            return dense_loss(logits.float(), distances.float(), grid, targets)

    def _predict(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, Grid]:
        grid = make_grid(int(images.shape[2]), int(images.shape[3]), images.device)
        levels = self.pyramid(self.backbone(images), grid.sizes)
        outputs = [head(level) for head, level in zip(self.heads, levels, strict=True)]
        logits, distances = (torch.cat(parts, 1) for parts in zip(*outputs, strict=True))
        return logits, distances, grid

    def decoding(self) -> dict[str, Any]:
        nms_iou = self._architecture["nms_iou"]
        return {"decoder": "dense", "min_score": 0.001, "nms_iou": nms_iou, "max_detections": 100}

    def architecture(self) -> dict[str, Any]:
        return dict(self._architecture)

    @classmethod
    def rebuild(
        cls, categories: Sequence[Category], policy: Letterbox, architecture: dict[str, Any]
    ) -> Self:
        return cls(categories, policy, **architecture, weights="none")

    def pretrained_parameters(self) -> list[nn.Parameter]:
        return list(self.backbone.parameters()) if self.backbone.pretrained else []


def build_dense(
    records: Records,
    image_size: int | None = None,
    device: torch.device | str = "cpu",
    weights: str = "pretrained",
    frozen_stages: int | None = None,
    fit_aspect: bool = True,
    **architecture: Any,
) -> DenseDetector:
    """A detector for these training records, ready to train on `device`."""
    require_labels(records, ("bbox",))
    side = image_size or DEFAULT_IMAGE_SIZE
    policy = fit_canvas(records.images.sizes, side) if fit_aspect else Letterbox(side, side)
    model = DenseDetector(records.categories, policy, weights=weights, **architecture)
    if frozen_stages is None:
        frozen_stages = int(model.backbone.pretrained and torch.device(device).type == "cpu")
    model.backbone.freeze(frozen_stages)
    return model.to(device)


def fit_canvas(sizes: np.ndarray, side: int) -> Letterbox:
    """The smallest canvas that holds 95% of the images with their longer side at `side`."""
    needed = np.quantile(sizes / sizes.max(1, keepdims=True), 0.95, axis=0, method="higher")
    step = STRIDES[-1]
    # Batch normalisation needs more than one cell at the coarsest level.
    width, height = np.maximum(np.ceil((needed * side).round() / step), 2).astype(int) * step
    return Letterbox(int(width), int(height))

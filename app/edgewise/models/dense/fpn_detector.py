"""The dense detector on an ImageNet backbone, with an FPN and box heads that start untrained."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from edgewise.models.backbones import Backbone, TimmBackbone, create_timm
from edgewise.models.backbones.slim import SlimResNet, SlimShape, fit_slim, sample_images
from edgewise.models.base import BatchSource
from edgewise.models.dense.detector import DenseDetector
from edgewise.models.dense.network import (
    FINE_STRIDE,
    FPN,
    STRIDES,
    BoxHead,
    BoxHeads,
    Distributions,
)
from edgewise.structures import Category, ResizePolicy

log = logging.getLogger(__name__)

_SLIM_EPOCHS_FACTOR = 3  # a pruned model then trains for about as long as base does


class FpnDetector(DenseDetector):
    """The sizes `tiny`, `small` and `base`. `DenseModel` in the schema describes the options.

    A pruned backbone also has `slim`, the fields of its `SlimShape`, and `size`, the name of that
    shape. `initialise` does the pruning.
    """

    family = "dense"

    def __init__(
        self,
        categories: Sequence[Category],
        policy: ResizePolicy,
        backbone: str,
        width: int,
        nms_iou: float,
        masks: bool,
        keypoints: bool,
        weights: str,
        size: str | None = None,
        slim: Mapping[str, Any] | None = None,
    ) -> None:
        architecture: dict[str, Any] = {
            "backbone": backbone,
            "width": width,
            "nms_iou": nms_iou,
            "masks": masks,
            "keypoints": keypoints,
        }
        if slim:
            architecture |= {"size": size, "slim": dict(slim)}
            body: Backbone = SlimResNet(SlimShape(**slim))
            body.pretrained = weights != "none"
        else:
            body = TimmBackbone(backbone, weights, policy.size, (FINE_STRIDE, *STRIDES))
        pyramid = FPN(body.channels[1:], width)
        heads = BoxHeads((BoxHead(width, len(categories)) for _ in STRIDES), Distributions)
        super().__init__(categories, policy, body, pyramid, heads, architecture)
        self._weights_to_prune = weights if slim else "none"
        self.default_epochs_factor = _SLIM_EPOCHS_FACTOR if slim else 1
        self.prefers_muon = bool(slim)
        self.overfits_early = body.pretrained and not slim

    def pretrained_parameters(self) -> list[nn.Parameter]:
        return list(self.backbone.parameters()) if self.backbone.pretrained else []

    def initialise(self, images: BatchSource) -> bool:
        """Give a slim backbone its weights, by pruning the pretrained full-width network."""
        if isinstance(self.backbone, SlimResNet) and self._weights_to_prune != "none":
            name = self._architecture["backbone"]
            wide = create_timm(name, self._weights_to_prune, self.policy.size).to(self.device)
            explained = fit_slim(self.backbone, wide, sample_images(images))
            log.info("Pruned %s, keeping %.0f%% of its features' variance.", name, 100 * explained)
            self._weights_to_prune = "none"
        return False

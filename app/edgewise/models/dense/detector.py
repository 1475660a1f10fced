"""What every dense detector shares: its forward pass, its losses and its optional heads."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from edgewise.models.backbones import Backbone
from edgewise.models.base import Model
from edgewise.models.dense.keypoints import SPREAD, KeypointHead
from edgewise.models.dense.loss import dense_loss
from edgewise.models.dense.masks import MaskHead, mask_loss
from edgewise.models.dense.network import FINE_STRIDE, STRIDES, Features, make_grid
from edgewise.models.from_data import detector_kinds
from edgewise.structures import Category, ResizePolicy, Targets


class DenseDetector(Model):
    """A backbone, a feature pyramid and box heads, with optional mask and keypoint heads.

    A subclass builds the first three. `heads` takes `Features`, and returns `BoxPredictions`.

    Args:
        architecture: The subclass's own arguments, as a checkpoint stores them. They include
            `width`, the pyramid's channels, and the config keys `nms_iou`, `masks` and `keypoints`.
    """

    size_divisor = STRIDES[-1]
    ramps_up_augmentation = True

    def __init__(
        self,
        categories: Sequence[Category],
        policy: ResizePolicy,
        backbone: Backbone,
        pyramid: nn.Module,
        heads: nn.Module,
        architecture: dict[str, Any],
    ) -> None:
        super().__init__(categories, policy)
        self._architecture = architecture
        self.kinds = detector_kinds(architecture["masks"], architecture["keypoints"])
        self.suits_crops = not backbone.fixed_input_size
        self.backbone = backbone
        self.pyramid = pyramid
        self.heads = heads
        # These are two outputs because one int8 scale cannot serve both 0 to 1 and 0 to 640.
        self.output_names = ("scores", "boxes")

        fine_channels, width = backbone.channels[0], architecture["width"]
        self.mask_head: MaskHead | None = None
        self.keypoint_head: KeypointHead | None = None
        if architecture["masks"]:
            self.mask_head = MaskHead(fine_channels, width)
            self.mask_stride = 1
            self.output_names += ("coefficients", "prototypes")
        if architecture["keypoints"]:
            self.keypoint_head = KeypointHead(fine_channels, width, categories, self.keypoint_count)
            self.output_names += ("keypoints", "visibility", "heatmaps")

    @property
    def option(self) -> str:
        return "dense"

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Predict at every anchor. The runner's `dense` decoder then applies NMS.

        Returns:
            `scores` (n, anchors, classes) from 0 to 1, and `boxes` (n, anchors, 4). The outputs
            of `MaskHead` and of `Poses.decode` follow, if the model has those heads.
        """
        features = self.features(images)
        outputs = self.heads(features)
        masks = self.mask_head(features) if self.mask_head else ()
        poses = self.keypoint_head(features) if self.keypoint_head else None
        boxes = outputs.boxes()
        keypoints = poses.decode(boxes) if poses else ()
        return outputs.scores(), boxes, *masks, *keypoints

    def features(self, images: torch.Tensor) -> Features:
        """Run the backbone and the pyramid on RGB (n, 3, height, width), from 0 to 255."""
        # The sides are converted to int so that an exported graph holds them as constants.
        grid = make_grid(int(images.shape[2]), int(images.shape[3]), images.device)
        fine, *maps = self.backbone(images)
        return Features(grid, fine, maps, self.pyramid(maps, grid.sizes))

    def loss(self, images: torch.Tensor, targets: Sequence[Targets]) -> dict[str, torch.Tensor]:
        return self.loss_from(self.features(images), targets)

    def loss_from(self, features: Features, targets: Sequence[Targets]) -> dict[str, torch.Tensor]:
        """Return the same losses as `loss`, from features that are already computed."""
        outputs = self.heads(features)
        masks = self.mask_head(features) if self.mask_head else None
        poses = self.keypoint_head(features) if self.keypoint_head else None
        with torch.autocast(features.fine.device.type, enabled=False):
            grid, *tensors = outputs
            in_float32 = type(outputs)(grid, *(each.float() for each in tensors))
            losses, positives = dense_loss(in_float32, targets)
            if masks:
                losses["mask"] = mask_loss(masks, positives, targets)
            if self.keypoint_head and poses:
                losses |= self.keypoint_head.loss(poses, positives, targets)
        return losses

    def decoding(self) -> dict[str, Any]:
        return {
            "decoder": "dense",
            "nms_iou": self._architecture["nms_iou"],
            "fine_stride": FINE_STRIDE,
            "keypoint_spread": SPREAD,
        }

    def architecture(self) -> dict[str, Any]:
        return dict(self._architecture)

    def start_fine_tuning(
        self, new_names: set[str], settings: Mapping[str, Any], device: torch.device
    ) -> None:
        super().start_fine_tuning(new_names, settings, device)
        self.backbone.pretrained = True
        self.overfits_early = True
        self.freeze(settings["frozen_stages"], device)

    def freeze(self, stages: int | None, device: torch.device | str) -> None:
        """Freeze the first `stages` stages. None means 1 if pretrained and on a CPU, else 0."""
        if stages is None:  # a CPU trains faster with the first stage frozen
            stages = 1 if self.backbone.pretrained and torch.device(device).type == "cpu" else 0
        self.backbone.freeze(stages)

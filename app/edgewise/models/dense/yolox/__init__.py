"""The dense detector as a YOLOX network, which starts from a whole detector trained on COCO."""

import logging
from collections.abc import Sequence

import torch

from edgewise.errors import some
from edgewise.models.backbones.slim import sample_images
from edgewise.models.base import BatchSource
from edgewise.models.coco_classes import coco_labels
from edgewise.models.dense.detector import DenseDetector
from edgewise.models.dense.network import STRIDES, BoxHeads, Features
from edgewise.models.dense.yolox.network import (
    SHAPES,
    CspDarknet,
    PathAggregation,
    YoloxHead,
    YoloxOutputs,
)
from edgewise.models.dense.yolox.weights import load_weights, restore_batch_norm
from edgewise.models.zoo import find_weights
from edgewise.structures import BBOX, Category, ResizePolicy, Targets

log = logging.getLogger(__name__)

_CALIBRATION_IMAGES = 64


class YoloxDetector(DenseDetector):
    """The sizes `yolox_nano`, `yolox_tiny` and `yolox_s`. `DenseModel` describes the options.

    The `weights` are only read by `initialise`, so a resumed run does not need their file.
    """

    family = "yolox"
    prefers_muon = True
    smallest_batch = 8  # with fewer images, the noise in its many BatchNorm layers slows learning

    def __init__(
        self,
        categories: Sequence[Category],
        policy: ResizePolicy,
        size: str,
        nms_iou: float,
        masks: bool,
        keypoints: bool,
        weights: str,
        width: int | None = None,
    ) -> None:
        shape = SHAPES[size]
        architecture = {
            "size": size,
            "width": width or shape.width,
            "nms_iou": nms_iou,
            "masks": masks,
            "keypoints": keypoints,
        }
        backbone = CspDarknet(shape)
        backbone.pretrained = weights != "none"
        neck = PathAggregation(backbone.channels[1:], shape)
        heads = BoxHeads((YoloxHead(shape, len(categories)) for _ in STRIDES), YoloxOutputs)
        super().__init__(categories, policy, backbone, neck, heads, architecture)
        self._weights_to_load = weights
        if backbone.pretrained:
            self.forgets_easily = True
            added = ("mask_head", "keypoint_head")
            self.pretrained_names = {
                name
                for name in self.state_dict()
                if not name.startswith(added) and ".classes." not in name
            }

    def loss_from(self, features: Features, targets: Sequence[Targets]) -> dict[str, torch.Tensor]:
        losses = super().loss_from(features, targets)
        return {"l1" if name == "edges" else name: value for name, value in losses.items()}

    def load_coco_weights(self, weights: str) -> list[str]:
        """Load `model.weights`, and return the names of the classes that COCO's weights know."""
        size = self._architecture["size"]
        labels = coco_labels(self.categories)
        load_weights(find_weights(size, weights), size, self, labels)
        pairs = zip(self.categories, labels, strict=True)
        return [category.name for category, label in pairs if label is not None]

    def initialise(self, images: BatchSource) -> bool:
        """Load any COCO weights, and fit BatchNorm's statistics to the training images.

        Returns:
            Whether COCO knows every class, so that training has a working detector to beat.
        """
        known = []
        if self._weights_to_load != "none":
            if known := self.load_coco_weights(self._weights_to_load):
                log.info("These classes start from COCO's classes of that name: %s.", some(known))
            self._weights_to_load = "none"
        if self.backbone.pretrained:
            restore_batch_norm(self, sample_images(images, _CALIBRATION_IMAGES))
        return len(known) == len(self.categories) and self.kinds == (BBOX,)

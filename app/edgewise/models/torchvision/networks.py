"""torchvision's networks, with heads of the user's size, on its ResNet-50 or any timm backbone."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torchvision import ops
from torchvision.models import detection, resnet50
from torchvision.models.detection import keypoint_rcnn, mask_rcnn
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool, LastLevelP6P7

from edgewise.models.backbone import Backbone

_STRIDES = (4, 8, 16, 32)


@dataclass(frozen=True)
class Design:
    stages: int = 2  # 1 for RetinaNet
    masks: bool = False
    keypoints: bool = False
    backbone: str | None = None  # of timm's
    width: int = 256
    proposals: int = 1000
    frozen_norm: bool = False  # as torchvision's trained ResNet-50 has


class _TimmPyramid(nn.Module):
    def __init__(self, body: Backbone, width: int, extra: Any) -> None:
        super().__init__()
        self.body, self.out_channels = body, width
        self.fpn = ops.FeaturePyramidNetwork(body.channels, width, extra)

    def forward(self, images: torch.Tensor) -> Any:
        return self.fpn(OrderedDict((str(at), each) for at, each in enumerate(self.body(images))))


def _pyramid(design: Design, weights: str, size: tuple[int, int]) -> nn.Module:
    first, width = 2 - design.stages, design.width
    extra = LastLevelP6P7(width, width) if design.stages == 1 else LastLevelMaxPool()
    if design.backbone:
        body = Backbone(design.backbone, weights, size, _STRIDES[first:])
        body.freeze(int(body.pretrained))
        return _TimmPyramid(body, width, extra)
    resnet = resnet50(norm_layer=ops.FrozenBatchNorm2d if design.frozen_norm else None)
    for early in (resnet.conv1, resnet.layer1):
        early.requires_grad_(not design.frozen_norm)
    layers = {f"layer{at + 1}": str(at - first) for at in range(first, 4)}
    return BackboneWithFPN(resnet, layers, [256 << at for at in range(first, 4)], width, extra)


def _contiguous(module: nn.Module, inputs: Any, output: torch.Tensor) -> torch.Tensor:
    """torchvision's keypoint loss fails on channels-last memory."""
    return output.contiguous()


def build_network(
    design: Design, classes: int, keypoints: int, weights: str, size: tuple[int, int]
) -> Any:
    """`weights` are a timm backbone's. The parts have torchvision's names, so its files load."""
    pyramid, width = _pyramid(design, weights, size), design.width
    if design.stages == 1:
        return detection.RetinaNet(pyramid, classes)
    network = detection.FasterRCNN(
        pyramid,
        classes + 1,
        rpn_post_nms_top_n_train=2 * design.proposals,
        rpn_post_nms_top_n_test=design.proposals,
        box_batch_size_per_image=min(512, design.proposals),
        box_score_thresh=0.01,
        box_detections_per_img=min(100, design.proposals),
    )
    heads, levels = network.roi_heads, [str(at) for at in range(4)]
    if design.masks:
        heads.mask_roi_pool = ops.MultiScaleRoIAlign(levels, 14, 2)
        heads.mask_head = mask_rcnn.MaskRCNNHeads(width, (width,) * 4, 1)
        heads.mask_predictor = mask_rcnn.MaskRCNNPredictor(width, width, classes + 1)
    if design.keypoints:
        heads.keypoint_roi_pool = ops.MultiScaleRoIAlign(levels, 14, 2)
        heads.keypoint_head = keypoint_rcnn.KeypointRCNNHeads(width, (2 * width,) * 8)
        heads.keypoint_predictor = keypoint_rcnn.KeypointRCNNPredictor(2 * width, keypoints)
        heads.keypoint_predictor.register_forward_hook(_contiguous)
    return network

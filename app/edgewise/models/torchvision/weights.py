"""torchvision's COCO weights, or a file of the same layers, under new heads."""

import logging
import pickle
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torchvision.models import detection

from edgewise.errors import InputError, first_line, some
from edgewise.models.torchvision.networks import Design

log = logging.getLogger(__name__)

_HEADS = ("box_predictor", "mask_fcn_logits", "kps_score_lowres", "classification_head.cls_logits")


def load_weights(network: Any, design: Design, weights: str) -> set[str]:
    """Gives the names of the parameters that start anew, because the classes differ."""
    stored = _download(design) if weights == "pretrained" else _read(weights)
    own = network.state_dict()
    resized = {
        name
        for name, value in own.items()
        if any(head in name for head in _HEADS)
        and getattr(stored.get(name), "shape", None) != value.shape
    }
    try:
        outcome = network.load_state_dict(
            {k: v for k, v in stored.items() if k not in resized}, strict=False
        )
        if missing := sorted(set(outcome.missing_keys) - resized):
            raise RuntimeError(f"it lacks {some(missing, 2)}")
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:160]
        raise InputError(
            f"model.weights={weights} does not fit this model ({cause}). "
            "Check model and model.width, or name the file's model.backbone."
        ) from None
    return resized


def _download(design: Design) -> Any:
    if design.stages == 1:
        published = detection.RetinaNet_ResNet50_FPN_Weights.COCO_V1
    elif design.keypoints:
        published = detection.KeypointRCNN_ResNet50_FPN_Weights.COCO_V1
    elif design.masks:
        published = detection.MaskRCNN_ResNet50_FPN_Weights.COCO_V1
    else:
        published = detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1
    log.info("Loading torchvision's COCO weights, which are downloaded once.")
    try:
        return published.get_state_dict(progress=False, check_hash=True, weights_only=True)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Cannot download {published.url} ({first_line(error)[:80]}). Use model.weights=FILE "
            "for a local copy, model.backbone=resnet50.a1_in1k, or model.weights=none."
        ) from None


def _read(weights: str) -> Any:
    path = Path(weights).expanduser()
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        stored = torch.load(path, "cpu", weights_only=True)  # tensors alone: no objects are made
        return dict(stored.get("model", stored))
    except (
        OSError,
        RuntimeError,
        EOFError,
        AttributeError,
        pickle.UnpicklingError,
        safetensors.SafetensorError,
    ) as error:
        raise InputError(
            f"Cannot read model.weights={weights}: {first_line(error)[:60]}. "
            "Give pretrained, none, or a .pth or .safetensors file of tensors alone."
        ) from None

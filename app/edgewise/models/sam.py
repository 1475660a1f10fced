"""Segment Anything (SAM), which predicts the mask of the object inside a box."""

from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from edgewise.distributed.devices import choose_device
from edgewise.errors import InputError
from edgewise.models.downloads import quiet_transformers
from edgewise.runner.imaging import fit_inside, resize
from edgewise.runner.postprocess.masks import Rle, paste_mask
from edgewise.structures import LoadedImage
from edgewise.structures.images import decode_image

_MEAN = (123.675, 116.28, 103.53)
_DEVIATION = (58.395, 57.12, 57.375)
_BOXES_AT_ONCE = 16


class Sam:
    """Segment Anything, loaded from a transformers `folder` onto `device` (auto, cpu or cuda)."""

    def __init__(self, folder: Path, device: str) -> None:
        with quiet_transformers("task=masks") as transformers:
            settings, _ = transformers.SamConfig.get_config_dict(folder)
            if settings.get("model_type") != "sam":
                raise InputError(
                    f"{folder} is not a SAM model. Try task.sam=facebook/sam-vit-base."
                )
            model = transformers.SamModel.from_pretrained(folder, use_safetensors=True)
        self._model = model.to(choose_device(device)).eval()
        self._side: int = model.config.vision_config.image_size

    @torch.no_grad()
    def masks(self, image: LoadedImage, boxes: np.ndarray) -> list[Rle]:
        """Return a mask within each of `boxes`, which are (n, 4), xyxy in the image's pixels."""
        original = image.size()
        size = fit_inside(original, (self._side, self._side))
        embeddings = self._embed(resize(decode_image(image, size), size))
        scale = np.divide(size, original)
        boxes = boxes.clip(0, np.tile(original, 2))
        prompts = torch.from_numpy(boxes * np.tile(scale, 2)).to(embeddings)
        masks = []
        for start in range(0, len(boxes), _BOXES_AT_ONCE):
            rows = slice(start, start + _BOXES_AT_ONCE)
            outputs = self._model(
                image_embeddings=embeddings, input_boxes=prompts[None, rows], multimask_output=False
            )
            all_logits = outputs.pred_masks[0, :, 0].cpu().numpy()
            cell = self._side / all_logits.shape[-1] / scale
            for logits, box in zip(all_logits, boxes[rows], strict=True):
                masks.append(paste_mask(logits, (0, 0), cell, box, original))
        return masks

    def _embed(self, rgb: np.ndarray) -> torch.Tensor:
        normalised = torch.from_numpy((rgb - np.array(_MEAN)) / _DEVIATION).float()
        height, width, _ = rgb.shape
        padding = (0, self._side - width, 0, self._side - height)
        padded = functional.pad(normalised.permute(2, 0, 1), padding)
        return self._model.get_image_embeddings(padded[None].to(self._model.device))

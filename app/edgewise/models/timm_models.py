"""Creating timm's models by name, with weights from the hub, from a file, or none."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from torch import nn

from edgewise.errors import InputError, first_line, nearest

log = logging.getLogger(__name__)

NO_DOWNLOAD = (
    "Use model.weights=FILE.safetensors for a local copy, "
    "or model.weights=none to start from scratch."
)


class Normaliser(nn.Module):
    """From RGB of 0 to 255 to what a network expects. `mean` and `std` are on a scale of 0 to 1."""

    mean: torch.Tensor
    inverse_std: torch.Tensor

    def __init__(self, mean: Any, std: Any) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1) * 255.0)
        self.register_buffer("inverse_std", 1 / (torch.tensor(std).view(1, -1, 1, 1) * 255.0))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (images.float() - self.mean) * self.inverse_std


def create_timm(name: str, weights: str, size: tuple[int, int], **options: Any) -> Any:
    """`weights` is `pretrained`, `none` or a safetensors file; `size` is width and height."""
    check_name(name)
    settings = timm.get_pretrained_cfg(name)
    if settings and settings.fixed_input_size:
        options["img_size"] = size[::-1]
    create = partial(timm.create_model, name, **options)
    try:
        with torch.random.fork_rng(devices=[], enabled=weights != "none"):
            untrained = create()
    except (RuntimeError, TypeError, AssertionError) as error:
        raise InputError(
            f"model.backbone={name} cannot be built for this: {first_line(error)}. "
            "Choose one such as resnet18.a1_in1k."
        ) from None
    if weights == "none":
        return untrained
    if weights == "pretrained":
        log.info("Loading the pretrained weights of %s, which are downloaded once.", name)
        try:
            return create(pretrained=True)
        except Exception as error:  # the hub's client raises many unrelated types
            cause = first_line(error)[:100]
            raise InputError(f"Cannot download {name}'s weights ({cause}). {NO_DOWNLOAD}") from None
    overlay = {"file": str(_weights_file(weights)), "custom_load": False}
    try:
        body: Any = create(pretrained=True, pretrained_cfg_overlay=overlay)
        # timm skips the layers that a file lacks. They still hold the same random draw.
        for (layer, loaded), drawn in zip(
            body.named_parameters(), untrained.parameters(), strict=True
        ):
            new = "num_classes" in options and loaded is body.get_classifier().weight
            if loaded.ndim > 1 and loaded.std() > 0 and loaded.equal(drawn) and not new:
                raise KeyError(f"it lacks {layer}")
    except (RuntimeError, KeyError, SafetensorError) as error:
        raise InputError(
            f"{weights} does not hold weights for {name} ({first_line(error)[:100]}). "
            "Check model.weights and model.backbone."
        ) from None
    return body


def check_name(name: str) -> None:
    """Only timm's own names: its `hf-hub:` and `local-dir:` forms would let a file choose code."""
    architecture, _, tag = name.partition(".")
    if timm.is_model(architecture) and (
        not tag or name in timm.list_pretrained(f"{architecture}.*")
    ):
        return
    match = nearest(name, timm.list_pretrained() if tag else timm.list_models())
    hint = f"Did you mean {match}?" if match else "timm.list_models() lists them."
    raise InputError(f"model.backbone={name} is not a timm model. {hint}")


def _weights_file(weights: str) -> Path:
    path = Path(weights).expanduser()
    if path.suffix != ".safetensors" or not path.is_file():
        raise InputError(
            f"model.weights={weights} must be pretrained, none, or an existing .safetensors file. "
            "Pickled weights are never opened: convert them first."
        )
    return path

"""Any timm model as a source of feature maps."""

import logging
from functools import partial
from pathlib import Path
from typing import Any, Self

import timm
import torch
from safetensors import SafetensorError
from torch import nn

from edgewise.errors import InputError, first_line, nearest

STRIDES = (8, 16, 32)
_NO_DOWNLOAD = (
    "Use model.weights=FILE.safetensors for a local copy, "
    "or model.weights=none to start from scratch."
)

log = logging.getLogger(__name__)


class Backbone(nn.Module):
    """RGB from 0 to 255 in, a map for each of STRIDES out."""

    mean: torch.Tensor
    inverse_std: torch.Tensor

    def __init__(self, name: str, weights: str, size: tuple[int, int]) -> None:
        """`weights` is `pretrained`, `none` or a safetensors file; `size` is width and height."""
        super().__init__()
        self.pretrained = weights != "none"
        self.body: Any = _create(name, weights, size)
        self._levels, self.channels = _pyramid_levels(self.body)
        self._channels_last = str(getattr(self.body, "output_fmt", "")).endswith("NHWC")
        settings = self.body.pretrained_cfg
        mean, std = (torch.tensor(settings[key]).view(1, 3, 1, 1) * 255 for key in ("mean", "std"))
        self.register_buffer("mean", mean)
        self.register_buffer("inverse_std", 1 / std)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        maps = self.body((images.float() - self.mean) * self.inverse_std)
        maps = [maps[level] for level in self._levels]
        return [each.permute(0, 3, 1, 2) for each in maps] if self._channels_last else maps

    def freeze(self, stages: int) -> None:
        """Fix the stem and the first `stages` stages, so that no gradient flows through them."""
        ends = [
            info for info in self.body.feature_info.info if info["reduction"] <= 2 ** (stages + 1)
        ]
        if not stages or not ends:
            return
        last = ends[-1]["module"]
        named = list(self.body.named_modules())
        # timm flattens "stages.0" to "stages_0" in most feature extractors.
        inside = [
            position
            for position, (name, _) in enumerate(named)
            if f"{name}.".startswith((f"{last}.", f"{last.replace('.', '_')}."))
        ]
        if not inside:
            log.warning("This backbone's stages cannot be told apart, so none is frozen.")
            return
        for _, module in named[1 : inside[-1] + 1]:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.body.modules():
            if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad:
                module.eval()
        return self


def _create(name: str, weights: str, size: tuple[int, int]) -> Any:
    _check_name(name)
    settings = timm.get_pretrained_cfg(name)
    options: dict[str, Any] = {}
    if settings and settings.fixed_input_size:
        options["img_size"] = size[::-1]
    create = partial(timm.create_model, name, features_only=True, **options)
    try:
        with torch.random.fork_rng(devices=[], enabled=weights != "none"):
            untrained = create()
    except (RuntimeError, TypeError, AssertionError) as error:
        raise InputError(
            f"model.backbone={name} cannot give feature maps: {first_line(error)}. "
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
            raise InputError(
                f"Cannot download {name}'s weights ({cause}). {_NO_DOWNLOAD}"
            ) from None
    overlay = {"file": str(_weights_file(weights)), "custom_load": False}
    try:
        body = create(pretrained=True, pretrained_cfg_overlay=overlay)
        # timm skips the layers that a file lacks. They still hold the same random draw.
        for (layer, loaded), drawn in zip(
            body.named_parameters(), untrained.parameters(), strict=True
        ):
            if loaded.ndim > 1 and loaded.std() > 0 and loaded.equal(drawn):
                raise KeyError(f"it lacks {layer}")
    except (RuntimeError, KeyError, SafetensorError) as error:
        raise InputError(
            f"{weights} does not hold weights for {name} ({first_line(error)[:100]}). "
            "Check model.weights and model.backbone."
        ) from None
    return body


def _check_name(name: str) -> None:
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


def _pyramid_levels(body: Any) -> tuple[list[int], list[int]]:
    """Which of the body's maps to use for each stride, and their channels."""
    reductions = body.feature_info.reduction()
    levels = []
    for stride in STRIDES:
        # The deepest of the closest. A plain transformer has one stride; the pyramid resamples it.
        gaps = [max(found / stride, stride / found) for found in reductions]
        levels.append(max(level for level, gap in enumerate(gaps) if gap == min(gaps)))
    return levels, [body.feature_info.channels()[level] for level in levels]

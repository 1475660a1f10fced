"""Backbones, which turn an image into feature maps. Any timm model can serve as one."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import timm
import torch
from safetensors import SafetensorError
from torch import nn

from edgewise.errors import InputError, first_line, nearest
from edgewise.storage.mirroring import local_file

log = logging.getLogger(__name__)

TimmModel = Any  # an nn.Module, with attributes that timm adds at run time


class Normaliser(nn.Module):
    """Normalises RGB (n, 3, height, width) from 0 to 255. `mean` and `std` are from 0 to 1."""

    mean: torch.Tensor
    inverse_std: torch.Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1) * 255.0)
        self.register_buffer("inverse_std", 1 / (torch.tensor(std).view(1, -1, 1, 1) * 255.0))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (images.float() - self.mean) * self.inverse_std


class Backbone(nn.Module):
    """Turns RGB (n, 3, height, width), from 0 to 255, into feature maps from fine to coarse."""

    channels: list[int]  # of each feature map
    stem: nn.Module  # a backbone that lacks `stem` and `stages` overrides `freeze`
    stages: nn.ModuleList
    pretrained = False
    fixed_input_size = False  # whether it accepts only the size that it was built for

    def freeze(self, stages: int) -> None:
        """Freeze the stem and the first `stages` stages. With 0, nothing is frozen."""
        if stages:
            self.stem.requires_grad_(False)
            self.stages[:stages].requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """Set train or eval mode, but keep frozen BatchNorm layers' running statistics fixed."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad:
                module.eval()
        return self


class TimmBackbone(Backbone):
    """A timm model that returns a feature map per stride. See `create_timm` for the arguments."""

    def __init__(
        self, name: str, weights: str, size: tuple[int, int], strides: Sequence[int]
    ) -> None:
        super().__init__()
        self.pretrained = weights != "none"
        self.body = create_timm(name, weights, size, features_only=True)
        self._levels = [_nearest_level(self.body, stride) for stride in strides]
        self.channels = [self.body.feature_info.channels()[level] for level in self._levels]
        self._channels_last = str(getattr(self.body, "output_fmt", "")).endswith("NHWC")
        preprocessing = self.body.pretrained_cfg
        self.fixed_input_size = bool(preprocessing.get("fixed_input_size"))
        self.normalise = Normaliser(preprocessing["mean"], preprocessing["std"])

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        """Return a feature map (n, channels, rows, columns) for each stride."""
        all_maps = self.body(self.normalise(images))
        maps = [all_maps[level] for level in self._levels]
        return [each.permute(0, 3, 1, 2) for each in maps] if self._channels_last else maps

    def freeze(self, stages: int) -> None:
        max_stride = 2 ** (stages + 1)  # the first stage has stride 4, and each stage doubles it
        frozen = [info for info in self.body.feature_info.info if info["reduction"] <= max_stride]
        if not stages or not frozen:
            return
        last_stage = frozen[-1]["module"]
        # timm flattens "stages.0" to "stages_0" in most feature extractors.
        prefixes = (f"{last_stage}.", f"{last_stage.replace('.', '_')}.")
        modules = list(self.body.named_modules())[1:]  # the first is the whole body
        inside = [at for at, (name, _) in enumerate(modules) if f"{name}.".startswith(prefixes)]
        if not inside:
            log.warning("Cannot identify this backbone's stages, so none of its layers is frozen.")
            return
        for _, module in modules[: inside[-1] + 1]:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)


def _nearest_level(body: TimmModel, stride: int) -> int:
    """Return the index of the deepest of the feature maps whose stride is nearest to `stride`.

    A plain transformer has the same stride throughout, and the FPN resamples its maps.
    """
    ratios = [max(actual / stride, stride / actual) for actual in body.feature_info.reduction()]
    return max(level for level, ratio in enumerate(ratios) if ratio == min(ratios))


def create_timm(name: str, weights: str, size: tuple[int, int], **options: Any) -> TimmModel:
    """Build a timm model, passing `options` to `timm.create_model`.

    Args:
        name: A name such as `resnet18`, or with a tag for its weights, `resnet18.a1_in1k`.
        weights: `pretrained`, `none` or a safetensors file.
        size: The input's width and height in pixels, for a model that is built for one size.
    """
    check_name(name)
    pretrained_cfg = timm.get_pretrained_cfg(name)
    if pretrained_cfg and pretrained_cfg.fixed_input_size:
        width, height = size
        options["img_size"] = (height, width)
    create = partial(timm.create_model, name, **options)
    # Building without weights first tells an unsuitable model from a failed download. The random
    # state is restored before a second build, so that both builds start from the same values.
    try:
        with torch.random.fork_rng(devices=[], enabled=weights != "none"):
            untrained = create()
    except (RuntimeError, TypeError, AssertionError) as error:
        raise InputError(
            f"model.backbone={name} does not work in this model: {first_line(error)}. "
            "Choose another backbone, such as resnet18.a1_in1k."
        ) from None
    if weights == "none":
        return untrained

    if weights == "pretrained":
        log.info("Loading the pretrained weights of %s, which are downloaded once.", name)
        try:
            return create(pretrained=True)
        except Exception as error:  # the hub's client raises many unrelated types
            raise InputError(
                f"Cannot download {name}'s weights ({first_line(error)[:100]}). Use model.weights="
                "FILE.safetensors for a local copy, or model.weights=none to start from scratch."
            ) from None

    path = local_file(weights)
    if path.suffix != ".safetensors" or not path.is_file():
        raise InputError(
            f"model.weights={weights} must be pretrained, none, or an existing .safetensors file. "
            "Pickled weights are never opened: convert them with safetensors.torch.save_file."
        )
    try:
        overlay = {"file": str(path), "custom_load": False}
        model = create(pretrained=True, pretrained_cfg_overlay=overlay)
        _check_every_layer_loaded(model, untrained, new_head="num_classes" in options)
    except (RuntimeError, KeyError, SafetensorError) as error:
        raise InputError(
            f"{weights} does not hold weights for {name} ({first_line(error)[:100]}). "
            "Check model.weights and model.backbone."
        ) from None
    return model


def _check_every_layer_loaded(model: TimmModel, untrained: TimmModel, new_head: bool) -> None:
    """Raise KeyError if a layer kept its random values, as timm skips missing layers silently."""
    pairs = zip(model.named_parameters(), untrained.parameters(), strict=True)
    for (name, loaded), initial in pairs:
        if new_head and loaded is model.get_classifier().weight:
            continue
        # Biases and norms start at constants, which trained weights may equal too.
        if loaded.ndim > 1 and loaded.std() > 0 and loaded.equal(initial):
            raise KeyError(f"it lacks {name}")


def check_name(name: str) -> None:
    """Raise InputError for a name outside timm: `hf-hub:` or `local-dir:` could choose code."""
    architecture, _, tag = name.partition(".")
    known = timm.is_model(architecture)
    if known and (not tag or name in timm.list_pretrained(f"{architecture}.*")):
        return
    match = nearest(name, timm.list_pretrained() if tag else timm.list_models())
    hint = f"Did you mean {match}?" if match else "timm.list_models() lists the valid names."
    raise InputError(f"model.backbone={name} is not a timm model. {hint}")

"""Knowledge distillation, in which a dense detector also imitates a teacher's feature maps.

The loss is PKD's (Cao et al., 2022): one minus the Pearson correlation of each channel, so the two
networks' scales need not match. A 1 x 1 convolution adapts the student's channels to the teacher's.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn
from torch.nn import functional

from edgewise.config.schema.components import DEFAULT_BACKBONE
from edgewise.errors import InputError, first_line
from edgewise.inference.opening import locate_model
from edgewise.models.backbones import Normaliser, TimmBackbone
from edgewise.models.base import Model
from edgewise.models.checkpoint import load_checkpoint
from edgewise.models.dense import DenseDetector
from edgewise.models.dense.network import STRIDES, Features
from edgewise.models.downloads import quiet_transformers
from edgewise.structures import Targets

_DINOV2 = "facebook/dinov2-small"
_LOSS_WEIGHT = 2.0


class _Teacher(NamedTuple):
    network: nn.Module
    features: Callable[[torch.Tensor], list[torch.Tensor]]  # from images to the maps to imitate
    channels: list[int]  # of each of those maps
    student_features: Callable[[Features], list[torch.Tensor]]  # picks the maps that imitate them


class Distiller(nn.Module):
    """Adds a distillation loss, given the config's `train.teacher` and `model.weights`.

    Its only parameters are 1 x 1 convolutions from the student's channels to the teacher's.
    Building it leaves the student in evaluation mode.
    """

    def __init__(self, student: Model, teacher: str, weights: str) -> None:
        super().__init__()
        if not isinstance(student, DenseDetector):
            raise InputError("train.teacher is only for the dense detectors. Leave it out.")
        opened = _open_teacher(teacher, student, weights)
        network = opened.network.eval().requires_grad_(False)
        network.to(student.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._networks = (student, opened)  # a tuple keeps them from becoming submodules
        with torch.no_grad():  # a black image shows how many channels the student's maps have
            blank = torch.zeros(1, 3, *student.policy.size[::-1], device=student.device)
            student_features = opened.student_features(student.eval().features(blank))
        self.adapters = nn.ModuleList(
            nn.Conv2d(features.shape[1], channels, 1, bias=False)
            for features, channels in zip(student_features, opened.channels, strict=True)
        ).to(student.device)

    def forward(self, images: torch.Tensor, targets: Sequence[Targets]) -> dict[str, torch.Tensor]:
        """Return the student's losses, as `Model.loss` does, and the `distillation` loss."""
        student, teacher = self._networks
        with torch.no_grad():
            teacher_features = teacher.features(images)
        features = student.features(images)
        losses = student.loss_from(features, targets)
        student_features = teacher.student_features(features)
        levels = zip(self.adapters, student_features, teacher_features, strict=True)
        distances = [_correlation_loss(adapter(own), target) for adapter, own, target in levels]
        return losses | {"distillation": _LOSS_WEIGHT * torch.stack(distances).mean()}


class _Dinov2(nn.Module):
    """A DINOv2 teacher, which returns its final patch tokens as a feature map at stride 16."""

    def __init__(self) -> None:
        super().__init__()
        try:
            with quiet_transformers("train.teacher=dinov2") as transformers:
                self.body = transformers.Dinov2Model.from_pretrained(_DINOV2, use_safetensors=True)
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(
                f"Cannot load {_DINOV2}: {first_line(error)}. Try train.teacher=backbone."
            ) from None
        self.normalise = Normaliser(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        rows, columns = (side // STRIDES[1] for side in images.shape[2:])
        size = (rows * self.body.config.patch_size, columns * self.body.config.patch_size)
        pixels = functional.interpolate(self.normalise(images), size, mode="bilinear")
        tokens = self.body(pixel_values=pixels).last_hidden_state[:, 1:]  # without [CLS]
        return [tokens.unflatten(1, (rows, columns)).permute(0, 3, 1, 2)]


def _open_teacher(name: str, student: DenseDetector, weights: str) -> _Teacher:
    """Load the teacher: `backbone` (the student's, unpruned), `dinov2`, or a dense checkpoint."""
    if name == "backbone":
        timm_name = student.architecture().get("backbone")
        if weights == "none" or not timm_name:  # YOLOX's backbone has no wider form
            weights = "pretrained"
        timm_name = timm_name or DEFAULT_BACKBONE
        wide = TimmBackbone(timm_name, weights, student.policy.size, STRIDES[1:])
        return _Teacher(wide, wide, wide.channels, lambda own: own.backbone[1:])
    if name == "dinov2":
        dino = _Dinov2()
        return _Teacher(dino, dino, [dino.body.config.hidden_size], lambda own: own.backbone[1:2])
    try:
        # The adapters' initial weights follow from the seed and from the teacher's random draws.
        model = load_checkpoint(locate_model(name, for_compile=True), restore_rng=False).model
    except InputError as error:
        raise InputError(f"train.teacher takes backbone, dinov2 or a checkpoint. {error}") from None
    if not isinstance(model, DenseDetector):
        raise InputError(f"train.teacher={name} is not a dense detector. Give a model=dense run.")
    channels = [model.architecture()["width"]] * len(STRIDES)
    pyramid = attrgetter("pyramid")
    return _Teacher(model, lambda images: pyramid(model.features(images)), channels, pyramid)


def _correlation_loss(student: torch.Tensor, teacher: torch.Tensor) -> torch.Tensor:
    if student.shape[2:] != teacher.shape[2:]:  # a plain transformer has only one stride
        teacher = functional.interpolate(teacher, student.shape[2:], mode="bilinear")
    standardise = partial(functional.batch_norm, running_mean=None, running_var=None, training=True)
    return functional.mse_loss(standardise(student.float()), standardise(teacher.float())) / 2

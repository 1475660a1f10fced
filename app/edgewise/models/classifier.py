"""An image classifier made from any timm model, and the linear probe that initialises its head."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, Self

import numpy as np
import timm
import torch
from torch import nn
from torch.nn import functional

from edgewise.data.records import Records
from edgewise.distributed.devices import to_device
from edgewise.models.backbones import Normaliser, check_name, create_timm
from edgewise.models.base import BatchSource, Model
from edgewise.models.from_data import require_labels, round_up_side
from edgewise.structures import Category, ResizePolicy, Targets

log = logging.getLogger(__name__)

_PROBE_IMAGES = 2000
_PROBE_IMAGES_PER_CLASS = 20
_PROBE_PENALTY = 10.0  # L2, relative to the summed loss on standardised features
_TOP_K = 5  # classes in a prediction
_IMAGENET_SIDE = 224  # for a backbone that declares no input size
_MIN_SIDE = 96


class Classifier(Model):
    """Predicts one class per image. `ClassifierModel` in the schema describes the options."""

    family = "classifier"
    output_names = ("probabilities",)
    kinds = ("class",)

    def __init__(
        self,
        categories: Sequence[Category],
        policy: ResizePolicy,
        backbone: str,
        label_smoothing: float,
        weights: str,
        linear_probe: bool = False,  # False when a checkpoint is rebuilt
    ) -> None:
        super().__init__(categories, policy)
        self._backbone_name = backbone
        self._label_smoothing = label_smoothing
        self._pretrained = weights != "none"
        self._needs_probe = linear_probe and self._pretrained
        self._frozen_statistics = self._needs_probe
        self.body = create_timm(backbone, weights, policy.size, num_classes=len(categories))
        preprocessing = self.body.pretrained_cfg
        self.normalise = Normaliser(preprocessing["mean"], preprocessing["std"])

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return the `probabilities` (n, classes)."""
        return (self.body(self.normalise(images)).softmax(1),)

    def loss(self, images: torch.Tensor, targets: Sequence[Targets]) -> dict[str, torch.Tensor]:
        labels = to_device(np.concatenate([target.labels for target in targets]), images.device)
        if len(images) == 1:  # a BatchNorm layer after pooling needs at least two images
            images = torch.cat([images, images])
            labels = labels.repeat(2)
        logits = self.body(self.normalise(images)).float()
        loss = functional.cross_entropy(logits, labels, label_smoothing=self._label_smoothing)
        return {"class": loss}

    def decoding(self) -> dict[str, Any]:
        return {"decoder": "classes", "min_score": 0, "max_detections": _TOP_K}

    def architecture(self) -> dict[str, Any]:
        return {"backbone": self._backbone_name, "label_smoothing": self._label_smoothing}

    def pretrained_parameters(self) -> list[nn.Parameter]:
        if not self._pretrained:
            return []
        head = self.body.get_classifier()
        new = set(head.parameters()) if isinstance(head, nn.Module) else set()
        return [parameter for parameter in self.parameters() if parameter not in new]

    def initialise(self, images: BatchSource) -> bool:
        """Fit the head as a linear probe, if enabled, and return whether it was fitted."""
        head = self.body.get_classifier()  # if left random, its gradients would spoil the features
        if not self._needs_probe or not isinstance(head, nn.Linear) or head.bias is None:
            return False
        features, labels = self._pooled_features(images)
        weight, bias = _fit_linear_probe(features, labels, len(self.categories))
        with torch.no_grad():
            head.weight.copy_(weight)
            head.bias.copy_(bias)
        log.info("Starting from a linear probe, fitted on %d images.", len(labels))
        return True

    @torch.no_grad()
    def _pooled_features(self, images: BatchSource) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the head's inputs (n, width) and the labels (n,) of a sample of the images."""
        enough = max(_PROBE_IMAGES, _PROBE_IMAGES_PER_CLASS * len(self.categories))
        self.eval()
        features = []
        labels: list[int] = []
        with closing(images(augmented=False)) as batches:
            for pixels, targets in batches:
                maps = self.body.forward_features(self.normalise(pixels))
                features.append(self.body.forward_head(maps, pre_logits=True))
                labels.extend(int(target.labels[0]) for target in targets)
                if len(labels) >= enough:
                    break
        return torch.cat(features), torch.tensor(labels, device=self.device)

    def train(self, mode: bool = True) -> Self:
        """Set train or eval mode, but keep BatchNorm statistics fixed if a linear probe is used."""
        super().train(mode)
        if self._frozen_statistics:
            for module in self.body.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()
        return self

    def start_fine_tuning(
        self, new_names: set[str], settings: Mapping[str, Any], device: torch.device
    ) -> None:
        self._pretrained = True
        self._frozen_statistics = settings.get("linear_probe", False)


def build_classifier(
    records: Records, image_size: int | None, device: torch.device | str, **options: Any
) -> Classifier:
    """Build a classifier for the training records. `options` are passed to `Classifier`.

    Images are stretched to a square of `image_size` pixels. None means the backbone's own size,
    or a smaller one if most of the images are smaller.
    """
    require_labels(records, Classifier.kinds)
    check_name(options["backbone"])
    side = image_size or _default_side(options["backbone"], records.images.sizes)
    model = Classifier(records.categories, ResizePolicy(side, side, "stretch"), **options)
    return model.to(device)


def _default_side(backbone: str, image_sizes: np.ndarray) -> int:
    pretrained_cfg = timm.get_pretrained_cfg(backbone)
    native_side = pretrained_cfg.input_size[-1] if pretrained_cfg else _IMAGENET_SIDE
    if pretrained_cfg and pretrained_cfg.fixed_input_size:
        return native_side
    upper_quartile = int(np.quantile(image_sizes.max(axis=1), 0.75))  # of the longer sides
    return min(native_side, max(_MIN_SIDE, round_up_side(upper_quartile)))


def _fit_linear_probe(
    features: torch.Tensor, labels: torch.Tensor, classes: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Fit a logistic regression to features (n, width). Return its weight and its bias."""
    mean = features.mean(0)
    # All features share one scale, so that a nearly constant feature is not magnified.
    spread = (features - mean).square().mean().sqrt().clamp(min=1e-6)
    standardised = (features - mean) / spread
    weight = features.new_zeros(classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [weight, bias], max_iter=200, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss_with_gradient() -> torch.Tensor:
        optimiser.zero_grad()
        loss = functional.cross_entropy(functional.linear(standardised, weight, bias), labels)
        loss = loss + _PROBE_PENALTY * weight.square().sum() / (2 * len(labels))
        loss.backward()
        return loss

    optimiser.step(loss_with_gradient)
    raw_weight = weight.detach() / spread
    return raw_weight, bias.detach() - raw_weight @ mean

"""A ResNet-18 with fewer channels, for `model.size=tiny` and `small`, and how it is pruned.

Pruning needs no gradient descent. Each layer keeps the channels that best explain the inputs of
the next layers. Each convolution is then refitted by ridge regression, from the slim network's own
input to the wide network's output, so it also makes up for what earlier layers lost. He et al.
(2017) prune channels in the same way. Activations are (images, channels, rows, columns) throughout.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn
from torch.nn import functional
from torchvision.transforms.v2.functional import center_crop

from edgewise.models.backbones import Backbone, Normaliser, TimmModel
from edgewise.models.base import BatchSource

_MAX_CHANNELS = (64, 128, 256, 512)  # ResNet-18's own
_MAX_STEM_KERNEL = 7
_IMAGES = 160  # how many images the pruning uses
_MAX_SIDE = 224  # pixels
_MAX_POSITIONS = 16_000  # samples in one regression
_RIDGE = 0.02  # the penalty, as a share of the inputs' mean variance
_CHUNK = 16  # images at a time, to bound memory
_EPSILON = 1e-6


@dataclass(frozen=True)
class SlimShape:
    """The channel counts of a slim ResNet. Multiples of 16 suit CPU kernels and TensorRT."""

    stem_kernel: int
    channels: Sequence[int]  # each stage's output channels; the stem has as many as the first
    hidden_channels: Sequence[int]  # between the two convolutions of each stage's blocks

    def __post_init__(self) -> None:
        for counts in (self.channels, self.hidden_channels):
            pairs = zip(counts, _MAX_CHANNELS, strict=True)
            if not all(0 < count <= most for count, most in pairs):
                raise ValueError(f"a slim ResNet cannot have {counts} channels")
        if not 0 < self.stem_kernel <= _MAX_STEM_KERNEL:
            raise ValueError(f"a slim ResNet cannot have a stem kernel of {self.stem_kernel}")


class ConvNorm(nn.Sequential):
    """A padded convolution and its BatchNorm."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)


class Block(nn.Module):
    """ResNet's basic block."""

    def __init__(self, inputs: int, hidden: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = ConvNorm(inputs, hidden, 3, stride)
        self.second = ConvNorm(hidden, outputs, 3)
        self.shortcut = ConvNorm(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        residual = self.second(self.first(features).relu_())
        return (residual + self.shortcut(features)).relu_()


class SlimResNet(Backbone):
    """A narrow ResNet-18. Its weights are random until `fit_slim` sets them."""

    stem: ConvNorm

    def __init__(self, shape: SlimShape) -> None:
        super().__init__()
        self.channels = list(shape.channels)
        self.normalise = Normaliser(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        inputs = self.channels[0]
        self.stem = ConvNorm(3, inputs, shape.stem_kernel, stride=2)
        self.pool = nn.MaxPool2d(3, stride=2, padding=1)
        stages: list[nn.Sequential] = []
        for outputs, hidden in zip(shape.channels, shape.hidden_channels, strict=True):
            first = Block(inputs, hidden, outputs, stride=2 if stages else 1)
            stages.append(nn.Sequential(first, Block(outputs, hidden, outputs, stride=1)))
            inputs = outputs
        self.stages = nn.ModuleList(stages)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        """Return the feature maps at strides 4, 8, 16 and 32."""
        features = self.pool(self.stem(self.normalise(images)).relu_())
        maps = []
        for stage in self.stages:
            features = stage(features)
            maps.append(features)
        return maps


def sample_images(images: BatchSource, count: int = _IMAGES) -> torch.Tensor:
    """Return `count` augmented training images, each cropped to its centre."""
    taken: list[torch.Tensor] = []
    with closing(images(augmented=True)) as batches:
        while len(taken) < count:
            pixels, _ = next(batches)
            size = [min(side, _MAX_SIDE) for side in pixels.shape[2:]]
            taken.extend(center_crop(pixels, size).clone())
    return torch.stack(taken[:count])


@torch.no_grad()
def fit_slim(slim: SlimResNet, wide: TimmModel, images: torch.Tensor) -> float:
    """Set every weight of `slim` by pruning `wide`, a timm ResNet-18 on the same device.

    `images` are uint8 RGB (n, 3, height, width), and should resemble the training images.
    Both networks are left in evaluation mode.

    Returns:
        The share of the variance in `wide`'s last feature map that `slim`'s last map explains.
    """
    slim.eval()
    wide.eval()
    wide_stages = [wide.layer1, wide.layer2, wide.layer3, wide.layer4]
    inputs = slim.normalise(images).contiguous(memory_format=torch.channels_last)
    wide_stem = nn.Sequential(wide.conv1, wide.bn1)
    wide_features = _run(nn.Sequential(wide_stem, nn.ReLU(), wide.maxpool), inputs)
    features = inputs
    for index, stage in enumerate(slim.stages):
        wide_blocks = list(wide_stages[index])
        stream = [wide_features]  # the input of each block, and then the stage's output
        for wide_block in wide_blocks:
            stream.append(_run(wide_block, stream[-1]))
        # A shortcut adds channel to channel, so a whole stage must keep the same channels.
        following = list(wide_stages[index + 1])[:1] if index + 1 < len(wide_stages) else []
        readers = [*wide_blocks, *following]
        kept = _choose_for_stage(stream, readers, slim.channels[index], with_input=index == 0)
        if index == 0:
            few = inputs[:_CHUNK]  # the stem has few weights, and many positions in an image
            _refit(slim.stem, few, wide_stem(few)[:, kept], wide.conv1)
            features = _run(nn.Sequential(slim.stem, nn.ReLU(), slim.pool), inputs)
        blocks = [block for block in stage.children() if isinstance(block, Block)]
        for block, wide_block, wide_input in zip(blocks, wide_blocks, stream, strict=False):
            _fit_block(block, wide_block, features, wide_input, kept)
            features = _run(block, features)
        wide_features = stream[-1]
    return _explained_variance(features, wide_features)


def _run(module: nn.Module, features: torch.Tensor) -> torch.Tensor:
    return torch.cat([module(chunk) for chunk in features.split(_CHUNK)])


def _fit_block(
    block: Block,
    wide: TimmModel,
    features: torch.Tensor,
    wide_features: torch.Tensor,
    kept: torch.Tensor,
) -> None:
    """Fit `block` on `features` to match the `kept` channels of `wide` on `wide_features`."""
    wide_hidden = _run(nn.Sequential(wide.conv1, wide.bn1), wide_features)
    wide_active = wide_hidden.relu()
    hidden_count = block.first.conv.out_channels
    importance = _importance(wide.conv2, wide.bn2, kept)
    kept_hidden = _choose_channels([(_covariance(wide_active), importance)], hidden_count)
    _refit(block.first, features, wide_hidden[:, kept_hidden], wide.conv1)

    wide_shortcut = wide_features
    if isinstance(block.shortcut, ConvNorm):
        wide_shortcut = _run(wide.downsample, wide_features)
        _refit(block.shortcut, features, wide_shortcut[:, kept], wide.downsample[0])
    wide_sum = _run(nn.Sequential(wide.conv2, wide.bn2), wide_active) + wide_shortcut
    missing = wide_sum[:, kept] - _run(block.shortcut, features)
    _refit(block.second, _run(block.first, features).relu_(), missing, wide.conv2)


def _choose_for_stage(
    stream: Sequence[torch.Tensor], readers: Sequence[TimmModel], count: int, with_input: bool
) -> torch.Tensor:
    """Return the `count` channels that a stage keeps. Block `readers[i]` takes `stream[i]`."""
    terms = []
    for position in range(0 if with_input else 1, len(stream)):
        covariance = _covariance(stream[position])
        if position < len(readers):
            terms.append((covariance, _importance(readers[position].conv1, readers[position].bn1)))
        else:  # only the FPN reads the last stage, and it needs all channels equally
            terms.append((covariance, torch.eye(len(covariance), device=covariance.device)))
    return _choose_channels(terms, count)


def _importance(
    conv: nn.Conv2d, norm: TimmModel, outputs: torch.Tensor | slice = slice(None)
) -> torch.Tensor:
    """Return a (channels, channels) matrix of how errors in `conv`'s input affect `outputs`."""
    gains = norm.weight / (norm.running_var + norm.eps).sqrt()
    weights = (conv.weight * gains[:, None, None, None])[outputs]
    by_channel = weights.transpose(0, 1).flatten(1)
    return by_channel @ by_channel.T


def _choose_channels(
    terms: Sequence[tuple[torch.Tensor, torch.Tensor]], count: int
) -> torch.Tensor:
    """Greedily choose the `count` channels that best predict the other channels.

    Each term pairs the channels' covariance with their `_importance`. All terms count equally.
    """
    unexplained = torch.stack([covariance for covariance, _ in terms]).double()
    importance = torch.stack([matrix for _, matrix in terms]).double()
    totals = (unexplained * importance).sum((1, 2), keepdim=True).clamp(min=_EPSILON)
    weighted = importance / totals @ unexplained
    chosen: list[int] = []
    for _ in range(count):
        variances = unexplained.diagonal(dim1=1, dim2=2).clamp(min=0) + _EPSILON
        gains = ((unexplained * weighted).sum(1) / variances).sum(0)
        gains[chosen] = -torch.inf
        best = int(gains.argmax())
        chosen.append(best)
        # Subtract from every channel the part that the chosen channel predicts.
        slopes = (unexplained[:, best] / variances[:, best, None])[:, None]
        weighted = weighted - weighted[:, :, best, None] * slopes
        unexplained = unexplained - unexplained[:, :, best, None] * slopes
    return torch.tensor(sorted(chosen), device=unexplained.device)


def _covariance(features: torch.Tensor) -> torch.Tensor:
    rows = _as_rows(features)
    rows = rows[_sample_indices(len(rows), rows.device)]
    centred = rows - rows.mean(0)
    return centred.T @ centred / len(rows)


def _refit(layer: ConvNorm, inputs: torch.Tensor, desired: torch.Tensor, wide: nn.Conv2d) -> None:
    """Fit a convolution and its BatchNorm so that they map `inputs` to about `desired`."""
    conv = layer.conv
    images, _, rows, columns = desired.shape
    positions = _sample_indices(images * rows * columns, desired.device)
    patches = _patches(conv, inputs, positions, (rows, columns))
    targets = _as_rows(desired)[positions]
    patches = patches - patches.mean(0)
    weights = _ridge(patches, targets - targets.mean(0)).T

    # BatchNorm makes a filter's norm arbitrary, yet Adam's steps have a fixed size. Each filter is
    # therefore scaled to the wide network's magnitude, for which the learning rate was chosen.
    typical = wide.weight.square().mean().sqrt()
    gains = weights.square().mean(1).sqrt().clamp(min=_EPSILON) / typical
    height, width = conv.kernel_size
    filters = (weights / gains[:, None]).reshape(-1, height, width, conv.in_channels)
    conv.weight.copy_(filters.permute(0, 3, 1, 2))
    variance, mean = torch.var_mean(_as_rows(_run(conv, inputs))[positions], 0, correction=0)
    norm: TimmModel = layer.norm
    norm.running_mean.copy_(mean)
    norm.running_var.copy_(variance)
    norm.weight.copy_(gains * (variance + norm.eps).sqrt())
    norm.bias.copy_(targets.mean(0))


def _patches(
    conv: nn.Conv2d, inputs: torch.Tensor, positions: torch.Tensor, size: tuple[int, int]
) -> torch.Tensor:
    """Return the patch that `conv` reads at each position: (positions, kernel**2 * channels)."""
    kernel, stride = conv.kernel_size[0], conv.stride[0]
    padded = functional.pad(inputs, [kernel // 2] * 4).permute(0, 2, 3, 1)
    windows = padded.unfold(1, kernel, stride).unfold(2, kernel, stride).permute(0, 1, 2, 4, 5, 3)
    return windows[torch.unravel_index(positions, (len(inputs), *size))].flatten(1)


def _ridge(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return the ridge regression's weights (inputs, targets), for data with a mean of zero."""
    gram = (inputs.T @ inputs).double()
    gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + _EPSILON)
    products = (inputs.T @ targets).double()
    return torch.cholesky_solve(products, torch.linalg.cholesky(gram)).float()


def _explained_variance(features: torch.Tensor, wide_features: torch.Tensor) -> float:
    inputs, targets = _as_rows(features), _as_rows(wide_features)
    inputs = inputs - inputs.mean(0)
    targets = targets - targets.mean(0)
    errors = inputs @ _ridge(inputs, targets) - targets
    return 1 - float(errors.square().sum() / targets.square().sum().clamp(min=_EPSILON))


def _as_rows(features: torch.Tensor) -> torch.Tensor:
    """Reshape activations to (positions, channels)."""
    return features.permute(0, 2, 3, 1).flatten(0, 2)


def _sample_indices(count: int, device: torch.device) -> torch.Tensor:
    """Return at most _MAX_POSITIONS indices below `count`, which are the same in every run."""
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    return order[:_MAX_POSITIONS].to(device)

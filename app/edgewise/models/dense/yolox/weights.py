"""Loading YOLOX's COCO weights from its makers' ONNX files.

Tensor names differ from one export to another, so convolutions are matched by their order and
shapes. The files have BatchNorm folded into the convolutions, and `restore_batch_norm` undoes that.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from torch import nn
from torch.nn import functional

from edgewise.errors import InputError, first_line
from edgewise.models.coco_classes import COCO_CLASSES
from edgewise.models.dense.detector import DenseDetector
from edgewise.models.dense.yolox.network import SHAPES, ConvBlock

_CALIBRATION_BATCH = 16
_TEST_SIDE = 128  # pixels, for a file that takes any size
# The makers' stem stacks the pixels at these rows and columns of each 2 x 2 square as channels.
_STEM_PIXELS = ((0, 0), (1, 0), (0, 1), (1, 1))
_REMEDY = "Give one of the files yolox_nano.onnx, yolox_tiny.onnx or yolox_s.onnx from its makers."


class Convolution(NamedTuple):
    """The parameters of one convolution in an ONNX file."""

    weight: torch.Tensor
    bias: torch.Tensor


def read_convolutions(path: Path) -> list[Convolution]:
    """Return the convolutions of an ONNX file, in the order in which its graph lists them."""
    try:
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
        tensors = {each.name: each for each in graph.initializer}

        def read(name: str) -> torch.Tensor:
            return torch.from_numpy(onnx.numpy_helper.to_array(tensors[name]).astype(np.float32))

        nodes = [node for node in graph.node if node.op_type == "Conv"]
        return [Convolution(*map(read, node.input[1:])) for node in nodes]
    except Exception as error:  # protobuf's errors share no base class with ONNX's
        cause = first_line(error)[:100]
        raise InputError(f"Cannot read {path} as a YOLOX model ({cause}). {_REMEDY}") from None


def size_in(path: Path) -> str:
    """Return the `model.size` whose first layer has the shape of the first one in an ONNX file."""
    shapes = [tuple(each.weight.shape) for each in read_convolutions(path)[:1]]
    for size, shape in SHAPES.items():
        if shapes == [(shape.stem, 12, 3, 3)]:
            return size
    raise InputError(f"{path} is not a YOLOX model of a size that Edgewise has. {_REMEDY}")


@torch.no_grad()
def load_weights(path: Path, size: str, model: DenseDetector, labels: Sequence[int | None]) -> None:
    """Copy the weights in a makers' ONNX file into a YOLOX detector of that `size`.

    The model is left in evaluation mode.

    Args:
        labels: For each of the model's classes, the COCO class whose weights it starts from. A
            class with None keeps its initial weights.
    """
    if (found := size_in(path)) != size:
        raise InputError(f"{path} holds {found}, and not {size}. Set model.size={found}.")
    stem, *others = read_convolutions(path)
    stored = [stem._replace(weight=_stem_filters(stem.weight)), *others]
    layers = layers_in_makers_order(model)
    if len(stored) != len(layers):
        counts = f"has {len(stored)} convolutions, and {size} has {len(layers)}"
        raise InputError(f"{path} {counts}. {_REMEDY}")
    class_layers = {head.classes for head in model.heads.children()}
    for number, (layer, (weight, bias)) in enumerate(zip(layers, stored, strict=True), 1):
        convolution = layer.convolution if isinstance(layer, ConvBlock) else layer
        outputs = len(COCO_CLASSES) if layer in class_layers else convolution.out_channels
        if weight.shape != (outputs, *convolution.weight.shape[1:]):
            shape = tuple(weight.shape)
            raise InputError(
                f"{path} is not COCO's {size}: its convolution {number} has the shape {shape}. "
                f"{_REMEDY}"
            )
        if isinstance(layer, ConvBlock):
            _set_folded(layer, weight, bias)
            continue
        rows = labels if layer in class_layers else range(outputs)
        for row, source in enumerate(rows):
            if source is not None:
                layer.weight[row] = weight[source]
                layer.bias[row] = bias[source]
    _check_same_function(path, model)


def _check_same_function(path: Path, model: DenseDetector) -> None:
    """Raise InputError unless the model's objectness equals the file's own on a test picture.

    Convolutions of one shape could be listed in another order, which the shapes would not reveal.
    """
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (port,) = session.get_inputs()
    height, width = (side if isinstance(side, int) else _TEST_SIDE for side in port.shape[2:])
    blobs = torch.rand(1, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    bgr = 255 * functional.interpolate(blobs, (height, width), mode="bilinear")
    expected = session.run(None, {port.name: bgr.numpy()})[0]
    outputs = model.heads(model.eval().features(bgr.flip(1).to(model.device)))
    found = outputs.objectness.sigmoid().cpu().numpy()
    is_comparable = expected.shape[:2] == found.shape[:2] and expected.ndim == 3
    if not is_comparable or not np.allclose(found, expected[..., 4:5], rtol=0.02, atol=1e-6):
        raise InputError(f"{path} has YOLOX's layers, but computes something else. {_REMEDY}")


def layers_in_makers_order(model: DenseDetector) -> list[Any]:
    """Return a YOLOX detector's `ConvBlock`s and output convolutions, as its makers run them."""
    *neck, projections = model.pyramid.children()
    parts = [model.backbone, *neck]
    for projection, head in zip(projections.children(), model.heads.children(), strict=True):
        parts += [projection, head]
    return [
        module
        for part in parts
        for module in part.modules()
        if isinstance(module, ConvBlock)
        or (isinstance(module, nn.Conv2d) and module.bias is not None)
    ]


def _stem_filters(weight: torch.Tensor) -> torch.Tensor:
    """Convert the makers' (outputs, 12, 3, 3) filters for stacked BGR to (outputs, 3, 6, 6) RGB."""
    whole = torch.empty(len(weight), 3, 6, 6)
    for part, (row, column) in zip(weight.split(3, dim=1), _STEM_PIXELS, strict=True):
        whole[:, :, row::2, column::2] = part
    return whole.flip(1)


def _set_folded(block: ConvBlock, weight: torch.Tensor, bias: torch.Tensor) -> None:
    """Make a block compute a convolution with this weight and bias, with a neutral BatchNorm."""
    convolution, norm = block.convolution, block.norm
    convolution.weight.copy_(weight)
    norm.reset_parameters()
    norm.running_var.fill_(1 - norm.eps)
    norm.bias.copy_(bias)


@torch.no_grad()
def restore_batch_norm(network: nn.Module, images: torch.Tensor) -> None:
    """Give each BatchNorm the statistics of `images`, without changing the network's function.

    The network is left in evaluation mode, and computes about the same function in training mode.
    Each filter is also scaled to unit norm, so that one learning rate suits every layer.
    """
    blocks = [each for each in network.modules() if isinstance(each, ConvBlock)]
    moments: dict[nn.Module, list[torch.Tensor]] = {block.convolution: [] for block in blocks}

    def measure(convolution: nn.Module, _: object, output: torch.Tensor) -> None:
        moments[convolution].append(torch.stack(torch.var_mean(output, dim=(0, 2, 3))))

    hooks = [block.convolution.register_forward_hook(measure) for block in blocks]
    for batch in images.split(_CALIBRATION_BATCH):
        network.eval()(batch)
    for hook in hooks:
        hook.remove()

    for block in blocks:
        convolution, norm = block.convolution, block.norm
        variances, means = torch.stack(moments[convolution]).unbind(1)
        mean = means.mean(0)
        variance = (variances + (means - mean) ** 2).mean(0)
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        norm.bias.add_(gain * (mean - norm.running_mean))
        length = convolution.weight.flatten(1).norm(dim=1).clamp(min=1e-12)
        convolution.weight.div_(length.view(-1, 1, 1, 1))
        norm.running_mean.copy_(mean / length)
        norm.running_var.copy_(variance / length**2)
        norm.weight.copy_(gain * length * (norm.running_var + norm.eps).sqrt())

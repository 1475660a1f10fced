"""A float32 graph in float16 or int8, in the form that a target's runtime takes."""

import logging
import tempfile
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization

from edgewise.compilation.export import INPUT_NAME, serialise
from edgewise.compilation.target import Target
from edgewise.runner.sessions import open_session

Inputs = Callable[[], Iterator[np.ndarray]]  # prepared images, made as they are needed

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_BETWEEN = ("Add", "Relu", "Clip", "MaxPool", "Resize")  # cheaper to keep in int8 than to leave
_BLOCKS = 8


def _trunk(graph: onnx.GraphProto) -> tuple[list[onnx.NodeProto], list[onnx.NodeProto]]:
    """The nodes between the first and last layers with weights, and those last layers.

    What comes before is normalisation and what comes after is decoding. Both are cheap, and hold
    pixel coordinates or other wide ranges, so both stay in float32.
    """
    after_first: set[str] = set()
    for node in graph.node:
        if node.op_type in _WEIGHTED or after_first.intersection(node.input):
            after_first.update(node.output)
    before_last: set[str] = set()
    inner, last = [], []
    for node in reversed(graph.node):
        if before_last.intersection(node.output):
            inner += [node] * bool(after_first.intersection(node.output))
        elif node.op_type in _WEIGHTED:
            last.append(node)
        else:
            continue
        before_last.update(node.input)
    return inner[::-1], last


def to_fp16(data: bytes, target: Target) -> bytes:
    """Inputs and outputs stay float32."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = _with_own_weights(data)
    converted = {node.name for nodes in _trunk(model.graph) for node in nodes}
    kept = [node.name for node in model.graph.node if node.name not in converted]
    with _quietly():
        model = convert_float_to_float16(model, keep_io_types=True, node_block_list=kept)
        _join_casts(model.graph)
        OnnxModel.graph_topological_sort(model.graph, is_deterministic=True)
    return serialise(model, target)


def _join_casts(graph: onnx.GraphProto) -> None:
    """The converter casts to float16 and back between every two nodes that it leaves alone."""
    casts = {node.output[0]: node for node in graph.node if node.op_type == "Cast"}
    floats = {
        each.name
        for each in (*graph.value_info, *graph.input)
        if each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    }
    for node in graph.node:
        for at, name in enumerate(node.input):
            back = casts.get(name)
            there = (
                casts.get(back.input[0])
                if back and back.attribute[0].i == onnx.TensorProto.FLOAT
                else None
            )
            if (
                there
                and there.attribute[0].i == onnx.TensorProto.FLOAT16
                and there.input[0] in floats
            ):
                node.input[at] = there.input[0]
    for _ in range(2):
        used = {name for node in graph.node for name in node.input} | {
            each.name for each in graph.output
        }
        for node in [
            node for node in graph.node if node.op_type == "Cast" and node.output[0] not in used
        ]:
            graph.node.remove(node)


def quantisable_blocks(data: bytes) -> list[list[str]]:
    """The names of the layers that can run in int8, in a few groups of neighbours."""
    graph = _with_own_weights(data).graph
    nodes, weights = _trunk(graph)[0], {each.name for each in graph.initializer}
    chosen, outputs = [], set[str]()
    for node in nodes:
        weighted = node.op_type in _WEIGHTED and node.input[1] in weights
        if weighted or (
            node.op_type in _BETWEEN
            and outputs.issuperset(node.input[: 2 if node.op_type == "Add" else 1])
        ):
            chosen.append((node.name, weighted))
            outputs.update(node.output)
    layers = np.cumsum([weighted for _, weighted in chosen])
    blocks: list[list[str]] = [[] for _ in range(_BLOCKS)]
    for (name, _), layer in zip(chosen, layers.tolist(), strict=True):
        blocks[(layer - 1) * _BLOCKS // layers[-1]].append(name)
    return list(filter(None, blocks))


def to_int8(data: bytes, target: Target, inputs: Inputs, layers: Collection[str]) -> bytes:
    """Pairs of QuantizeLinear and DequantizeLinear around `layers`, calibrated on `inputs`."""
    tensorrt = "tensorrt" in target.providers
    options: dict[str, Any] = {"CalibMovingAverage": True, "CalibMovingAverageConstant": 0.1}
    if tensorrt:  # which takes only symmetric ranges, and fuses a layer with what follows it
        options |= {
            "ActivationSymmetric": True,
            "QuantizeBias": False,
            "OpTypesToExcludeOutputQuantization": [*_WEIGHTED, "Add"],
        }
    with tempfile.TemporaryDirectory() as scratch, _quietly():
        source, result = Path(scratch, "float.onnx"), Path(scratch, "int8.onnx")
        onnx.save(_with_own_weights(data), source)
        quantization.quantize_static(
            source,
            result,
            _Reader(inputs()),
            op_types_to_quantize=[*_WEIGHTED, *(("Add",) if tensorrt else _BETWEEN)],
            nodes_to_quantize=list(layers),
            per_channel=True,
            reduce_range=target.int8_saturates,
            activation_type=quantization.QuantType.QInt8
            if tensorrt
            else quantization.QuantType.QUInt8,
            extra_options=options,
        )
        model = onnx.load(result)
    imports = [each for each in model.opset_import if each.domain in ("", "ai.onnx")]
    del model.opset_import[:]
    model.opset_import.extend(imports)
    return serialise(model, target)


def by_sensitivity(
    data: bytes, target: Target, images: Sequence[np.ndarray], blocks: list[list[str]]
) -> list[list[str]]:
    """The blocks, from the one whose rounding alone moves the outputs most."""

    def outputs(graph: bytes) -> list[np.ndarray]:
        session = open_session(graph, ["cpu"], Path())[0]
        return [each for image in images for each in session.run(None, {INPUT_NAME: image})]

    exact = outputs(data)

    def harm(block: list[str]) -> float:
        rounded = outputs(to_int8(data, target, lambda: iter(images), block))
        return sum(
            float(np.square(a - b).mean() / (a.var() + 1e-12))
            if a.shape == b.shape and a.size
            else 1.0
            for a, b in zip(exact, rounded, strict=True)
        )

    return sorted(blocks, key=harm, reverse=True)


def _with_own_weights(data: bytes) -> onnx.ModelProto:
    """The exporter has equal weights share one tensor through Identity, which hides them."""
    model = onnx.load_model_from_string(data)
    weights = {each.name: each for each in model.graph.initializer}
    for node in list(model.graph.node):
        if node.op_type == "Identity" and node.input[0] in weights:
            (copy := model.graph.initializer.add()).CopyFrom(weights[node.input[0]])
            copy.name = node.output[0]
            model.graph.node.remove(node)
    del model.graph.value_info[:]
    return model


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, images: Iterator[np.ndarray]) -> None:
        self._images = images

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({INPUT_NAME: image} for image in self._images), None)


@contextmanager
def _quietly() -> Iterator[None]:
    """The converters log advice that does not apply to these graphs."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)

"""Post-training static quantization of a float32 ONNX graph to int8, in QDQ form."""

import copy
import logging
import tempfile
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QDQQuantizer, QuantType, calibrate

from edgewise.atomic import writing
from edgewise.compilation.onnx.graph import (
    INPUT_NAME,
    STANDARD_DOMAINS,
    WEIGHTED_OPERATORS,
    find_trunk,
    forward_on_cpu,
    load_with_own_weights,
    serialise,
)
from edgewise.compilation.target import Target

_REDUCED_RANGE = 64  # the largest magnitude of a 7-bit weight

# Between two int8 layers, running these operators in int8 is cheaper than dequantizing.
_CONNECTING_OPERATORS = ("Add", "Relu", "Clip", "MaxPool", "Resize")
_BLOCK_COUNT = 8
_MOVING_AVERAGE = {"moving_average": True, "averaging_constant": 0.1}  # of each activation's range


def quantisable_blocks(data: bytes) -> list[list[str]]:
    """Group the nodes of an ONNX file that can run in int8 into up to 8 consecutive blocks.

    Returns:
        The node names of each block, in the graph's order. The blocks have about equal numbers
        of layers with weights. The output layers are in no block, so they stay in float32.
    """
    graph = load_with_own_weights(data).graph
    weights = {tensor.name for tensor in graph.initializer}
    layers: list[list[str]] = []  # each layer with weights, and the connecting nodes after it
    int8_tensors: set[str] = set()
    for node in find_trunk(graph).body:
        activations = node.input[:2] if node.op_type == "Add" else node.input[:1]
        if node.op_type in WEIGHTED_OPERATORS and node.input[1] in weights:
            layers.append([node.name])
            int8_tensors.update(node.output)
        elif node.op_type in _CONNECTING_OPERATORS and int8_tensors.issuperset(activations):
            layers[-1].append(node.name)
            int8_tensors.update(node.output)

    blocks: list[list[str]] = [[] for _ in range(_BLOCK_COUNT)]
    for index, names in enumerate(layers):
        blocks[index * _BLOCK_COUNT // len(layers)] += names
    return [block for block in blocks if block]


class Quantizer:
    """Calibrates a float32 ONNX file once, and can then quantize any subset of its nodes.

    The scheme is symmetric int8 for a TensorRT target, and uint8 activations for any other. Each
    calibration image is float32 (1, 3, height, width).
    """

    def __init__(self, data: bytes, target: Target, images: Iterator[np.ndarray]) -> None:
        self._data = data
        self._target = target
        self._options: dict[str, Any] = {}
        if target.uses_tensorrt:
            # TensorRT takes only symmetric ranges, and fuses a layer with what follows it.
            self._operators = [*WEIGHTED_OPERATORS, "Add"]
            self._activation_type = QuantType.QInt8
            self._options["ActivationSymmetric"] = True
            self._options["QuantizeBias"] = False
            self._options["OpTypesToExcludeOutputQuantization"] = list(self._operators)
        else:
            self._operators = [*WEIGHTED_OPERATORS, *_CONNECTING_OPERATORS]
            self._activation_type = QuantType.QUInt8

        with tempfile.TemporaryDirectory() as scratch, writing(Path(scratch)):
            float_path = Path(scratch, "float.onnx")
            onnx.save(load_with_own_weights(data), float_path)
            augmented_path = str(Path(scratch, "augmented.onnx"))
            with _quietly():
                calibrator = calibrate.create_calibrator(
                    float_path, self._operators, augmented_path, extra_options=_MOVING_AVERAGE
                )
            calibrator.collect_data(_CalibrationReader(images))  # not quiet: it shows progress
            self._ranges = calibrator.compute_data()

    def quantize(self, layers: Collection[str]) -> bytes:
        """Return the ONNX file with the named nodes in int8, and a weight scale per channel."""
        with _quietly():
            quantizer = QDQQuantizer(
                load_with_own_weights(self._data),
                per_channel=True,
                reduce_range=self._target.int8_saturates,
                weight_qType=QuantType.QInt8,
                activation_qType=self._activation_type,
                tensors_range=copy.deepcopy(self._ranges),  # the quantizer changes the ranges
                nodes_to_quantize=list(layers),
                nodes_to_exclude=[],
                op_types_to_quantize=self._operators,
                extra_options=self._options,
            )
            quantizer.quantize_model()
            quantizer.model.topological_sort()
        model = quantizer.model.model

        # The quantizer declares operator sets of its own, which the graph does not use.
        standard = [opset for opset in model.opset_import if opset.domain in STANDARD_DOMAINS]
        del model.opset_import[:]
        model.opset_import.extend(standard)
        return serialise(model, self._target)


def has_full_range_weights(data: bytes) -> bool:
    """Return whether an int8 ONNX file has 8-bit weights, which overflow on x86 without VNNI."""
    weights = [
        onnx.numpy_helper.to_array(tensor).astype(int)
        for tensor in onnx.load_model_from_string(data).graph.initializer
        if tensor.data_type == onnx.TensorProto.INT8 and len(tensor.dims) > 1
    ]
    return any(np.abs(values).max() > _REDUCED_RANGE for values in weights)


def block_errors(
    data: bytes, target: Target, images: Sequence[np.ndarray], blocks: list[list[str]]
) -> Iterator[float]:
    """Yield, for each block in turn, how far quantizing only that block moves the outputs.

    `data` is a float32 ONNX file, and `blocks` comes from `quantisable_blocks`. A few images are
    enough, each float32 (1, 3, height, width).
    """
    exact = _run(data, images)
    quantizer = Quantizer(data, target, iter(images))
    for block in blocks:
        quantized = _run(quantizer.quantize(block), images)
        yield sum(_relative_error(*pair) for pair in zip(exact, quantized, strict=True))


def _run(data: bytes, images: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Run an ONNX file on the CPU, and return all its outputs for all the images in one list."""
    return [output for outputs in map(forward_on_cpu(data), images) for output in outputs.values()]


def _relative_error(exact: np.ndarray, quantized: np.ndarray) -> float:
    """Return the mean squared error as a share of the variance, or 1 if that is undefined."""
    if exact.shape != quantized.shape or exact.size == 0:
        return 1.0
    return float(np.square(exact - quantized).mean() / (exact.var() + 1e-12))


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence onnxruntime's quantizer, which logs advice that does not apply to these graphs."""
    disabled, handlers = logging.root.manager.disable, list(logging.root.handlers)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
        logging.root.handlers[:] = handlers  # logging to the root logger adds a default handler


class _CalibrationReader(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, images: Iterator[np.ndarray]) -> None:
        self._feeds = ({INPUT_NAME: image} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)

"""Inspecting and editing an ONNX graph: the steps that the exporter and the converters share."""

from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime

from edgewise.compilation.target import Target
from edgewise.runner.postprocess import Outputs
from edgewise.runner.runtimes import open_session

INPUT_NAME = "images"
STANDARD_DOMAINS = ("", "ai.onnx")  # both name ONNX's own operators
WEIGHTED_OPERATORS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
LOG_ERRORS_ONLY = 3  # a log severity of onnxruntime

_SHAPE_OPERATORS = ("Shape", "Size")
# These operators read a feature map (the first input) at given coordinates (the second input).
SAMPLING_OPERATORS = ("RoiAlign", "GridSample")
_EXAMPLE_SIDE = 256  # pixels, where the input's size is not fixed


class Trunk(NamedTuple):
    """The part of a graph from its first layers with weights to its last layers with weights.

    Normalisation comes before the trunk, and decoding comes after it. Both are cheap and hold pixel
    coordinates or other wide ranges, so both stay in float32.
    """

    body: list[onnx.NodeProto]  # in the graph's order, without the output layers
    output_layers: list[onnx.NodeProto]  # the layers with weights that no other such layer follows


def find_trunk(graph: onnx.GraphProto) -> Trunk:
    """Return the nodes from the first layers with weights to the last, in a sorted ONNX graph."""
    after_first_layer: set[str] = set()  # names of tensors
    for node in graph.node:
        if node.op_type in WEIGHTED_OPERATORS or after_first_layer.intersection(node.input):
            after_first_layer.update(node.output)

    before_last_layer: set[str] = set()
    body = []
    output_layers = []
    for node in reversed(graph.node):
        if before_last_layer.intersection(node.output):
            before_last_layer.update(node.input)
            if after_first_layer.intersection(node.output):
                body.append(node)
        elif node.op_type in WEIGHTED_OPERATORS:
            before_last_layer.update(node.input)
            output_layers.append(node)
    body.reverse()
    return Trunk(body, output_layers)


def decoding_nodes(graph: onnx.GraphProto, tensors: Collection[str]) -> list[onnx.NodeProto]:
    """Return the nodes that compute `tensors` after the last layers with weights, in order."""
    needed = set(tensors)
    nodes = []
    for node in reversed(graph.node):
        is_layer = node.op_type in (*WEIGHTED_OPERATORS, *SAMPLING_OPERATORS)
        if needed.intersection(node.output) and not is_layer:
            nodes.append(node)
            if node.op_type not in _SHAPE_OPERATORS:
                needed.update(inputs_of(node))
    return nodes[::-1]


def tensors_after(
    graph: onnx.GraphProto, sources: Collection[str], except_through: Collection[str] = ()
) -> set[str]:
    """Return the names of `sources` and of every tensor that is computed from them.

    A path through one of the operators in `except_through` is not followed.
    """
    names = set(sources)
    for node in graph.node:
        if node.op_type not in except_through and names.intersection(inputs_of(node)):
            names.update(node.output)
    return names


def varying_tensors(graph: onnx.GraphProto) -> set[str]:
    """Return the activations: the tensors that depend on the pixels, not just on the image size."""
    return tensors_after(graph, [value.name for value in graph.input], _SHAPE_OPERATORS)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """Return the branches of an If node, or the body of a Loop node."""
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Yield the nodes of a graph and of all its subgraphs."""
    for node in graph.node:
        yield node
        for subgraph in subgraphs(node):
            yield from all_nodes(subgraph)


def inputs_of(node: onnx.NodeProto) -> list[str]:
    """Return the names of the tensors that a node or its subgraphs read."""
    inner = [name for graph in subgraphs(node) for each in graph.node for name in inputs_of(each)]
    return [*node.input, *inner]


def element_types(graph: onnx.GraphProto) -> dict[str, int]:
    """Return the `TensorProto.DataType` of each tensor whose type has been inferred."""
    values = (*graph.input, *graph.value_info, *graph.output)
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    return types | {tensor.name: tensor.data_type for tensor in graph.initializer}


def plain_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    """Open a model for inspection on the CPU, without optimising or reordering its nodes."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = LOG_ERRORS_ONLY
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # In the default order, every activation may be kept until the end.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def forward_on_cpu(data: bytes) -> Callable[[np.ndarray], Outputs]:
    """Return a function that runs an ONNX file on this machine's CPU, as `Bundle.forward` does."""
    session = open_session(data, ["cpu"], Path())[0]
    names = [output.name for output in session.get_outputs()]

    def forward(tensor: np.ndarray) -> Outputs:
        values = zip(names, session.run(names, {INPUT_NAME: tensor}), strict=True)
        # An input of the box decoder may be a scalar, such as the image's width.
        return {name: value[0] for name, value in values if value.ndim}

    return forward


def example_values(model: onnx.ModelProto, names: list[str]) -> dict[str, np.ndarray]:
    """Return the values of the named tensors for a black image, without changing the model."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    given = {value.name for value in probe.graph.output}
    probe.graph.output.extend(
        onnx.helper.make_empty_tensor_value_info(name) for name in names if name not in given
    )
    image = probe.graph.input[0]
    shape = [dim.dim_value or _EXAMPLE_SIDE for dim in image.type.tensor_type.shape.dim]
    values = plain_session(probe).run(names, {image.name: np.zeros(shape, np.float32)})
    return dict(zip(names, values, strict=True))


def load_with_own_weights(data: bytes) -> onnx.ModelProto:
    """Parse an ONNX file, give each layer its own copy of its weights, and drop inferred shapes.

    PyTorch's exporter makes equal weights share one tensor through Identity nodes, which hides the
    weights from the fp16 and int8 converters.
    """
    model = onnx.load_model_from_string(data)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in list(model.graph.node):
        if node.op_type == "Identity" and node.input[0] in weights:
            copy = model.graph.initializer.add()
            copy.CopyFrom(weights[node.input[0]])
            copy.name = node.output[0]
            model.graph.node.remove(node)
    del model.graph.value_info[:]
    return model


def set_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    """Replace all the nodes of a graph."""
    del graph.node[:]
    graph.node.extend(nodes)


def constants_in(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """Return the initialisers and the values of the Constant nodes, by tensor name."""
    nodes = [node for node in all_nodes(graph) if node.op_type == "Constant"]
    constants = {node.output[0]: node.attribute[0].t for node in nodes}
    return {tensor.name: tensor for tensor in graph.initializer} | constants


def serialise(model: onnx.ModelProto, target: Target) -> bytes:
    """Stamp a model with the target's IR version, infer its shapes, and return its bytes."""
    model.ir_version = target.ir_version
    # onnxruntime's TensorRT provider needs a shape for every tensor that it hands over.
    return onnx.shape_inference.infer_shapes(model, data_prop=True).SerializeToString()

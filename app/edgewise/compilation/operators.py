"""Checking an ONNX file itself against a target, whatever the exporter was asked for."""

from collections.abc import Iterator

import onnx
from onnx import numpy_helper

from edgewise.compilation.target import WHAT_FITS, Target
from edgewise.errors import InputError, first_line, some

_STANDARD_DOMAINS = ("", "ai.onnx")


def check_fit(data: bytes, target: Target) -> None:
    model = onnx.load_model_from_string(data)
    problems = [*_node_problems(model.graph, target), *_file_problems(model, target)]
    if problems:
        raise InputError(f"The model does not fit {target.name}: {some(problems, 3)}. {WHAT_FITS}")


def _file_problems(model: onnx.ModelProto, target: Target) -> Iterator[str]:
    try:
        onnx.checker.check_model(model)
    except onnx.checker.ValidationError as error:
        yield f"it is not valid ONNX ({first_line(error)})"
    if model.ir_version > target.ir_version:
        yield f"its IR version is {model.ir_version}, above {target.ir_version}"
    for opset in model.opset_import:
        if opset.domain in _STANDARD_DOMAINS and opset.version > target.opset:
            yield f"its opset is {opset.version}, above {target.opset}"
    for value in (*model.graph.input, *model.graph.output) if target.static_shapes else ():
        tensor = value.type.tensor_type
        if not tensor.HasField("shape") or not all(side.dim_value for side in tensor.shape.dim):
            yield f"the shape of {value.name} is not static"


def _node_problems(graph: onnx.GraphProto, target: Target) -> Iterator[str]:
    """Each kind of problem once, at the first layer that has it."""
    nodes = list(_nodes(graph))
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {
        node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"
    }
    layers: dict[str, str] = {}
    for node in nodes:
        if problem := _problem(node, constants, target):
            layers.setdefault(problem, node.name or node.output[0])
    # The operator that makes an R-CNN what it is says more than those that come with it.
    ordered = sorted(layers, key=lambda problem: "RoiAlign" not in problem)
    yield from (f"{problem} (layer {layers[problem]})" for problem in ordered)


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            for inner in (attribute.g, *attribute.graphs):
                yield from _nodes(inner)


def _problem(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto], target: Target) -> str:
    if node.domain not in _STANDARD_DOMAINS or not target.supports(node.op_type):
        return f"it lacks the operator {node.op_type}"
    if node.op_type == "TopK" and target.max_top_k:
        count = constants.get(node.input[1])
        if count is None or numpy_helper.to_array(count).max() > target.max_top_k:
            return f"TopK needs a constant K up to {target.max_top_k}"
    if node.op_type == "Resize" and target.resize_modes:
        mode = next((each.s.decode() for each in node.attribute if each.name == "mode"), "nearest")
        if mode not in target.resize_modes:
            return f"it lacks {mode} Resize"
    return ""

"""Exporting a model to ONNX for a target, and checking that the target can run an ONNX file.

The other modules of this package convert the exported float32 graph to fp16 or int8.
"""

import copy
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from onnx import numpy_helper

from edgewise.compilation.onnx.graph import (
    INPUT_NAME,
    STANDARD_DOMAINS,
    all_nodes,
    constants_in,
    example_values,
    inputs_of,
    serialise,
    set_nodes,
    tensors_after,
    varying_tensors,
)
from edgewise.compilation.onnx.opsets import convert_opset
from edgewise.compilation.onnx.rewrites import OWN_DOMAIN, rewrite_for
from edgewise.compilation.target import WHAT_FITS, Target
from edgewise.errors import InputError, first_line, some
from edgewise.models.base import Model
from edgewise.models.imported import ImportedDetector
from edgewise.models.imported.reading import widen_to_float32

log = logging.getLogger(__name__)

_GRID_SAMPLE_OPSET = 16  # the first opset that has GridSample
_EXAMPLE_ASPECT = (4, 3)  # of the image that is traced, where the input size is not fixed
# After these operators, shapes depend on the pixels.
_OPEN_ENDED_OPERATORS = ("NonZero", "NonMaxSuppression", "Unique", "Compress", "If", "Loop")


def export_onnx(model: Model, target: Target) -> bytes:
    """Export a model as a float32 ONNX file, in the target's opset and IR version.

    The graph's input is one RGB image of shape (1, 3, height, width), with values from 0 to 255. It
    is float32, because TensorRT 8.2 takes no uint8 input. The outputs are the model's
    `output_names`, before NMS unless the model does its own.

    Raises:
        InputError: The model needs an operator that the target's opset lacks.
    """
    if isinstance(model, ImportedDetector):
        return _export_imported(model, target)
    width, height = model.policy.canvas(_EXAMPLE_ASPECT)
    generator = torch.Generator()  # so that exporting does not disturb training's random draws
    example = torch.rand(1, 3, height, width, generator=generator).to(model.device) * 255
    dynamic_axes = {INPUT_NAME: {2: "height", 3: "width"}} if model.policy.dynamic else {}
    if model.open_ended:
        dynamic_axes |= {name: {1: "found"} for name in model.output_names}
    file = io.BytesIO()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            torch.no_grad(),
            _grid_sample_in(target.opset),
        ):
            # The dynamo exporter ignores a request for an old opset without saying so.
            torch.onnx.export(
                model.eval(),
                (example,),
                file,  # type: ignore[arg-type]
                dynamo=False,
                opset_version=target.opset,
                input_names=[INPUT_NAME],
                output_names=list(model.output_names),
                dynamic_axes=dynamic_axes,
            )
    except torch.onnx.OnnxExporterError as error:
        first_sentence = first_line(error).split(". ")[0]
        raise InputError(
            f"The model cannot be written in {target.name}'s opset {target.opset}: "
            f"{first_sentence}. {WHAT_FITS}"
        ) from None
    graph = onnx.shape_inference.infer_shapes(onnx.load_model_from_string(file.getvalue()))
    if replaced := ", ".join(rewrite_for(graph, target)):
        log.info("Replaced operators that %s lacks with equivalents: %s.", target.name, replaced)
    is_static = not (model.policy.dynamic or model.open_ended)
    if is_static and not all(map(_has_static_shape, graph.graph.output)):
        _fold_shapes(graph)
    return serialise(graph, target)


def _export_imported(model: ImportedDetector, target: Target) -> bytes:
    """Return an imported model's own graph in float32 and the target's opset, with fixed shapes."""
    graph = onnx.load_model_from_string(model.graph)
    widen_to_float32(graph)
    outputs = [copy.deepcopy(value) for value in graph.graph.output]
    _fold_shapes(graph)
    del graph.graph.output[:]
    graph.graph.output.extend(outputs)
    try:
        graph = convert_opset(onnx.shape_inference.infer_shapes(graph), target.opset)
    except ValueError as error:
        problems = [str(error)]
    else:
        rewrite_for(graph, target)
        data = serialise(graph, target)
        problems = list(_problems(graph, target))
        if not problems:
            return data
    raise InputError(
        f"The imported model does not fit {target.name}: {some(problems, 3)}. "
        f"Export it again with opset={target.opset}, and without nms=True."
    )


@contextmanager
def _grid_sample_in(opset: int) -> Iterator[None]:
    """Let torch export GridSample even in an opset that lacks it. `rewrite_for` replaces it."""
    if opset >= _GRID_SAMPLE_OPSET:
        yield
        return

    def symbolic(graph: Any, values: Any, grid: Any, *options: Any) -> Any:
        mode, padding, align_corners = (int(each.node().t("value")) for each in options)
        if mode != 0 or padding != 0:
            raise torch.onnx.OnnxExporterError("Only bilinear GridSample with zeros is rewritten")
        output = graph.op(f"{OWN_DOMAIN}::GridSample", values, grid, align_corners_i=align_corners)
        sizes = [values.type().varyingSizes(), grid.type().varyingSizes()]
        shape = [*sizes[0][:2], *sizes[1][1:3]] if all(sizes) else [None] * 4
        return output.setType(values.type().with_sizes(shape))

    torch.onnx.register_custom_op_symbolic("aten::grid_sampler", symbolic, opset)
    try:
        yield
    finally:
        torch.onnx.unregister_custom_op_symbolic("aten::grid_sampler", opset)


def _fold_shapes(model: onnx.ModelProto) -> None:
    """Replace arithmetic on shapes with its result, which ONNX's shape inference cannot work out.

    The model is changed in place, and its input must have a fixed size.
    """
    graph = model.graph
    if any(node.op_type in _OPEN_ENDED_OPERATORS for node in graph.node):
        return
    activations = varying_tensors(graph)
    shapes = [node.output[0] for node in graph.node if node.op_type == "Shape"]
    foldable = tensors_after(graph, shapes) - activations
    read = {name for node in graph.node if node.output[0] in activations for name in node.input}
    names = sorted(foldable & read)
    if not names:
        return

    for name, value in example_values(model, names).items():
        graph.initializer.append(numpy_helper.from_array(value, name))

    needed = {value.name for value in graph.output}
    kept = []
    for node in reversed(graph.node):
        if needed.intersection(node.output) and node.output[0] not in foldable:
            kept.append(node)
            needed.update(inputs_of(node))
    set_nodes(graph, reversed(kept))
    del graph.value_info[:]
    for output in graph.output:  # PyTorch gave their axes names instead of lengths
        output.type.tensor_type.ClearField("shape")


def check_fit(data: bytes, target: Target) -> None:
    """Raise InputError unless the target accepts an ONNX file's operators, versions and shapes."""
    if problems := list(_problems(onnx.load_model_from_string(data), target)):
        raise InputError(f"The model does not fit {target.name}: {some(problems, 3)}. {WHAT_FITS}")


def _problems(model: onnx.ModelProto, target: Target) -> Iterator[str]:
    yield from _node_problems(model.graph, target)
    try:
        onnx.checker.check_model(model)
    except onnx.checker.ValidationError as error:
        yield f"the model is not valid ONNX ({first_line(error)})"
    if model.ir_version > target.ir_version:
        yield f"the model's IR version is {model.ir_version}, above {target.ir_version}"
    for opset in model.opset_import:
        if opset.domain in STANDARD_DOMAINS and opset.version > target.opset:
            yield f"the model's opset is {opset.version}, above {target.opset}"
    if target.static_shapes:
        for value in (*model.graph.input, *model.graph.output):
            if not _has_static_shape(value):
                yield f"the shape of {value.name} is not static"


def _has_static_shape(value: onnx.ValueInfoProto) -> bool:
    tensor = value.type.tensor_type
    return tensor.HasField("shape") and all(dim.dim_value for dim in tensor.shape.dim)


def _node_problems(graph: onnx.GraphProto, target: Target) -> Iterator[str]:
    """Yield each distinct reason why the target cannot run a node, naming the first such node."""
    constants = constants_in(graph)
    first_layers: dict[str, str] = {}  # by problem
    for node in all_nodes(graph):
        if problem := _node_problem(node, constants, target):
            first_layers.setdefault(problem, node.name or node.output[0])
    # RoiAlign comes first: it marks an R-CNN, which says more than the operators around it.
    for problem in sorted(first_layers, key=lambda problem: "RoiAlign" not in problem):
        yield f"{problem} (layer {first_layers[problem]})"


def _node_problem(
    node: onnx.NodeProto, constants: dict[str, onnx.TensorProto], target: Target
) -> str | None:
    if node.domain not in STANDARD_DOMAINS or not target.supports(node.op_type):
        return f"the target lacks the operator {node.op_type}"
    if node.op_type == "TopK" and target.max_top_k:
        top_k = constants.get(node.input[1])
        if top_k is None or numpy_helper.to_array(top_k).max() > target.max_top_k:
            return f"TopK needs a constant K up to {target.max_top_k}"
    if node.op_type == "Resize" and target.resize_modes:
        mode = next((each.s.decode() for each in node.attribute if each.name == "mode"), "nearest")
        if mode not in target.resize_modes:
            return f"the target lacks {mode} Resize"
    return None

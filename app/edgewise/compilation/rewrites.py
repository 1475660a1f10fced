"""Exact replacements for operators that a target lacks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgewise.compilation.target import Target


class _Replacement:
    """Collects the nodes that stand for one."""

    def __init__(
        self, node: onnx.NodeProto, kind: np.dtype[Any], rank: int | None, opset: int
    ) -> None:
        self.inputs, self.kind, self.rank, self.opset = list(node.input), kind, rank, opset
        self.settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        self.nodes: list[onnx.NodeProto] = []
        self._name = node.output[0]

    def __call__(self, operator: str, *inputs: str, **settings: Any) -> str:
        name = f"{self._name}/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **settings))
        return name

    def constant(self, value: Any, kind: Any = None) -> str:
        return self("Constant", value=numpy_helper.from_array(np.array(value, kind or self.kind)))


def _layer_normalisation(op: _Replacement) -> str | None:
    axis = op.settings.get("axis", -1)
    if axis >= 0 and op.rank is None:
        return None
    axes = list(range(axis if axis < 0 else axis - (op.rank or 0), 0))

    def mean(value: str) -> str:
        if op.opset >= 18:
            return op("ReduceMean", value, op.constant(axes, np.int64))
        return op("ReduceMean", value, axes=axes)

    value, scale, *bias = op.inputs
    centred = op("Sub", value, mean(value))
    variance = op(
        "Add", mean(op("Mul", centred, centred)), op.constant(op.settings.get("epsilon", 1e-5))
    )
    scaled = op("Mul", op("Div", centred, op("Sqrt", variance)), scale)
    return op("Add", scaled, bias[0]) if any(bias) else scaled


def _hard_swish(op: _Replacement) -> str:
    return op("Mul", op.inputs[0], op("HardSigmoid", op.inputs[0], alpha=1 / 6, beta=0.5))


def _modulo(op: _Replacement) -> str | None:
    """Only for integers: dividing floats would round."""
    if op.kind.kind not in "iu":
        return None
    (value, divisor), zero = op.inputs, op.constant(0)
    rest = op("Sub", value, op("Mul", op("Div", value, divisor), divisor))  # Div truncates
    if op.settings.get("fmod"):
        return rest
    below = op("And", op("Less", rest, zero), op("Greater", divisor, zero))
    above = op("And", op("Greater", rest, zero), op("Less", divisor, zero))
    return op("Where", op("Or", below, above), op("Add", rest, divisor), rest)


_REWRITES: dict[str, Callable[[_Replacement], str | None]] = {
    "LayerNormalization": _layer_normalisation,
    "HardSwish": _hard_swish,
    "Mod": _modulo,
}


def rewrite_for(model: onnx.ModelProto, target: Target) -> list[str]:
    """Change a model, whose shapes have been inferred, in place. Gives the operators replaced."""
    graph, nodes, replaced = model.graph, [], set()
    opset = next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    types = {each.name: each.type.tensor_type for each in (*graph.value_info, *graph.output)}
    for node in graph.node:
        known = types.get(node.output[0])
        if (
            node.op_type in _REWRITES
            and not target.supports(node.op_type)
            and known
            and len(node.output) == 1
        ):
            rank = len(known.shape.dim) if known.HasField("shape") else None
            op = _Replacement(node, helper.tensor_dtype_to_np_dtype(known.elem_type), rank, opset)
            if _REWRITES[node.op_type](op):
                op.nodes[-1].output[0] = node.output[0]
                nodes += op.nodes
                replaced.add(node.op_type)
                continue
        nodes.append(node)
    if replaced:
        del graph.node[:]
        graph.node.extend(nodes)
    return sorted(replaced)

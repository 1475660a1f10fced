"""A model's graph as ONNX."""

import io
import logging
import warnings

import onnx
import torch

from edgewise.compilation.rewrites import rewrite_for
from edgewise.compilation.target import WHAT_FITS, Target
from edgewise.errors import InputError, first_line
from edgewise.models.base import Model

log = logging.getLogger(__name__)

INPUT_NAME = "images"


def export_onnx(model: Model, target: Target) -> bytes:
    """For one float32 image, since TensorRT 8.2 takes no uint8 input."""
    width, height = model.policy.canvas((4, 3))
    example = torch.rand(1, 3, height, width, generator=torch.Generator()).to(model.device) * 255
    varying = {INPUT_NAME: {2: "height", 3: "width"}} if model.policy.dynamic else {}
    varying |= {name: {1: "found"} for name in model.output_names if model.open_ended}
    file = io.BytesIO()
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            # The dynamo exporter ignores a request for an old opset without saying so.
            torch.onnx.export(
                model.eval(),
                (example,),
                file,  # type: ignore[arg-type]
                dynamo=False,
                opset_version=target.opset,
                input_names=[INPUT_NAME],
                output_names=list(model.output_names),
                dynamic_axes=varying,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(
            f"The model cannot be written in {target.name}'s opset {target.opset}: "
            f"{first_line(error).split('. ')[0]}. {WHAT_FITS}"
        ) from None
    graph = onnx.shape_inference.infer_shapes(onnx.load_model_from_string(file.getvalue()))
    if replaced := rewrite_for(graph, target):
        log.info("Rewritten exactly, as %s lacks them: %s.", target.name, ", ".join(replaced))
    return serialise(graph, target)


def serialise(graph: onnx.ModelProto, target: Target) -> bytes:
    graph.ir_version = target.ir_version
    # onnxruntime's TensorRT provider needs a shape for every tensor that it hands over.
    serialised: bytes = onnx.shape_inference.infer_shapes(graph, data_prop=True).SerializeToString()
    return serialised

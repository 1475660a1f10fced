"""A model's graph as ONNX."""

import io
import warnings

import onnx
import torch

from edgewise.compilation.target import Target
from edgewise.errors import InputError, first_line
from edgewise.models.base import Model

INPUT_NAME = "images"


def export_onnx(model: Model, target: Target) -> bytes:
    """For one float32 image, since TensorRT 8.2 takes no uint8 input."""
    example = torch.zeros(1, 3, model.policy.height, model.policy.width, device=model.device)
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
                output_names=model.output_names,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(
            f"The model cannot be written in {target.name}'s opset {target.opset}: "
            f"{first_line(error).split('. ')[0]}. "
            "model.backbone=resnet18.a1_in1k fits every target."
        ) from None
    graph = onnx.load_model_from_string(file.getvalue())
    graph.ir_version = target.ir_version
    # onnxruntime's TensorRT provider needs a shape for every tensor that it hands over.
    serialised: bytes = onnx.shape_inference.infer_shapes(graph, data_prop=True).SerializeToString()
    return serialised

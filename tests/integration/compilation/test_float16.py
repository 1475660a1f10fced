import json

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

from edgewise.compilation.onnx import export_onnx, tensorrt_check
from edgewise.compilation.onnx.box_decoder import split_box_decoder
from edgewise.compilation.onnx.float16 import find_overflows, simulate_fp16, to_fp16
from edgewise.compilation.search import builds
from edgewise.errors import InputError
from edgewise.models.checkpoint import save_checkpoint
from edgewise.runner.box_decoder import BoxDecoder
from edgewise.runner.bundle import Bundle
from edgewise.structures import ResizePolicy
from tests.unit.compilation.tiny import (
    COMPILE,
    CUDA,
    DENSE,
    TENSORRT,
    builder_for,
    inputs_for,
    load_model,
    outcomes_of,
    run_graph,
)

ONE = np.ones((1, 1, 1, 1), np.float32)


def convolutions(*weights):
    """A graph that multiplies one pixel by each weight in turn."""
    names = ["images", *(f"after_{index}" for index in range(len(weights)))]
    nodes = []
    tensors = []
    for index, weight in enumerate(weights):
        tensors.append(numpy_helper.from_array(ONE * weight, f"weight_{index}"))
        inputs = [names[index], f"weight_{index}"]
        nodes.append(helper.make_node("Conv", inputs, [names[index + 1]], f"layer_{index}"))
    first = helper.make_tensor_value_info(names[0], onnx.TensorProto.FLOAT, ONE.shape)
    last = helper.make_tensor_value_info(names[-1], onnx.TensorProto.FLOAT, ONE.shape)
    graph = helper.make_graph(nodes, "convolutions", [first], [last], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    return model.SerializeToString()


def only_output(graph):
    (output,) = run_graph(graph, ONE).values()
    return output.item()


def share_that_fp16_holds(values):
    return (values.astype(np.float16) == values).mean()


@pytest.fixture(autouse=True)
def without_the_extra(monkeypatch):
    monkeypatch.setattr(tensorrt_check, "tensorrt_version", lambda: None)


@pytest.fixture(scope="module")
def overflowing(tmp_path_factory):
    """A checkpoint whose box towers are scaled up and back down: the same function in fp32."""
    model = load_model("dense")
    with torch.no_grad():
        for head in model.heads:
            normalisation = head.box_tower[1]
            normalisation.weight *= 2**16
            normalisation.bias *= 2**16
            head.distances.weight /= 2**16
    path = tmp_path_factory.mktemp("overflowing") / "model.safetensors"
    save_checkpoint(path, model, {})
    return path


@pytest.mark.parametrize(
    ("weights", "expected"), [((3, 683, 0.5), 1024), ((256, 256, 1 / 256), np.inf)]
)
def test_the_simulation_rounds_and_overflows_after_each_layer(weights, expected):
    graph = convolutions(*weights)
    assert only_output(graph) == np.prod(weights)
    assert only_output(simulate_fp16(to_fp16(graph, CUDA))) == expected
    assert only_output(simulate_fp16(graph)) == np.prod(weights)
    assert only_output(simulate_fp16(graph, every_layer=True)) == expected


@pytest.mark.parametrize(
    ("weights", "layers"),
    [
        ((128, 64, 1), []),
        ((128, 256, 1 / 256, 1), ["layer_1", "layer_2"]),  # it fits, but with no headroom
        ((2**-10, 2**17, 1), ["layer_1"]),  # only a weight is too large
    ],
)
def test_layers_near_the_limit_are_found_and_stay_exact(weights, layers):
    graph = convolutions(*weights)
    assert [overflow.layer for overflow in find_overflows(graph, [ONE])] == layers
    assert only_output(simulate_fp16(to_fp16(graph, CUDA, layers))) == np.prod(weights)


def test_ranges_need_no_training_images():
    def inputs(split):
        if split == "train":
            raise InputError("There are no training images.")
        yield ONE

    builder = builder_for(convolutions(256, 256, 1 / 256), CUDA, [])
    builder.inputs = inputs
    (build,) = builder.builds_at("fp16")
    assert build.name == "fp16, 2 layers in fp32"


def test_a_model_that_overflows_keeps_those_layers_in_fp32_on_cuda(overflowing, run):
    outcome = run(*COMPILE, f"checkpoint={overflowing}", "target=ml_g4dn")
    assert outcomes_of(outcome) == {"fp32": "passed", "fp16, 9 layers in fp32": "chosen"}
    assert "where fp16 ends at 65,504" in outcome.out
    shipped = (outcome.artifact("bundle") / "model.onnx").read_bytes()
    weights = onnx.load_model_from_string(shipped).graph.initializer
    assert any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in weights)
    original = load_model("dense").eval()
    (image,) = inputs_for(original)
    boxes = original(torch.from_numpy(image))[1].detach().numpy()
    assert np.abs(run_graph(simulate_fp16(shipped), image)["boxes"] - boxes).max() < 0.5


def test_a_model_that_overflows_gets_only_fp32_for_tensorrt(overflowing, run):
    settings = [*COMPILE, f"checkpoint={overflowing}", "target=jetson_xavier"]
    outcome = run(*settings)
    assert outcomes_of(outcome) == {"fp32": "chosen"}
    assert (outcome.out + outcome.err).count("TensorRT may run any layer in fp16") == 2
    unverified = run(*settings, "task.precision=fp16", "task.verify=false")
    unverified.refused("box_tower", "task.precision=fp32")


def test_timing_a_build_adds_nothing_to_its_count_of_overflows(run, monkeypatch):
    forward = Bundle.forward

    def infinite(bundle, tensor):
        return {name: value + np.inf for name, value in forward(bundle, tensor).items()}

    monkeypatch.setattr(Bundle, "forward", infinite)
    outcome = run(*COMPILE, f"checkpoint={DENSE}", "target=host")
    assert "NaN or infinity for 8 of the images" in outcome.result["message"]


def test_the_gate_fails_an_overflow_that_the_ranges_missed(overflowing, run, monkeypatch):
    monkeypatch.setattr(builds, "find_overflows", lambda *given: [])
    outcome = run(*COMPILE, f"checkpoint={overflowing}", "target=ml_g4dn", "task.precision=fp16")
    assert (outcome.code, outcome.result["details"]["failed_stage"]) == (3, "fp16 conversion")
    assert "NaN or infinity for 8 of the images" in outcome.result["message"]
    assert not (outcome.folder / "bundle").exists()


@pytest.mark.parametrize(
    "option", ["dense_keypoint", "retinanet", "mask_rcnn", "hub", "classifier"]
)
def test_no_output_is_rounded_on_its_way_out(option):
    model = load_model(option)
    graph = export_onnx(model, CUDA)
    (image,) = inputs_for(model)
    exact = run_graph(graph, image)
    found = run_graph(simulate_fp16(to_fp16(graph, CUDA)), image)
    # The rest are a layer's own results, with nothing to decode.
    for name in {"scores", "boxes", "keypoints", "visibility", "probabilities"} & set(exact):
        assert share_that_fp16_holds(found[name]) < 0.5, name
        assert found[name] == pytest.approx(exact[name], abs=0.3 if exact[name].max() > 1 else 0.01)


@pytest.mark.parametrize("option", ["dense_keypoint", "retinanet", "hub"])
def test_coordinates_stay_fine_when_tensorrt_runs_every_layer_in_fp16(option):
    model = load_model(option)
    if option != "hub":  # whose size is not fixed
        model.policy = ResizePolicy(1280, 128)
    (image,) = inputs_for(model)
    graph = export_onnx(model, TENSORRT)
    split = split_box_decoder(graph, TENSORRT)
    decode = BoxDecoder(split.decoder)
    assert decode._session is None  # so it runs in numpy
    exact = run_graph(split.model, image)
    assert list(decode(exact)) == list(model.output_names)

    # The same network, with only its decoding in fp16.
    rounded = {name: value.astype(np.float16).astype(np.float32) for name, value in exact.items()}
    for name in {"boxes", "keypoints"} & set(exact):
        assert decode(exact)[name] == pytest.approx(exact[name], abs=0.001)
        if option != "hub":
            far = exact[name] > 1024
            assert np.abs(rounded[name] - exact[name])[far].mean() > 0.2
            assert np.abs(decode(rounded)[name] - exact[name])[far].mean() < 0.03

    all_fp16 = run_graph(simulate_fp16(split.model, every_layer=True), image)
    for name in {"boxes", "keypoints"} & set(exact):
        assert share_that_fp16_holds(all_fp16[name]) == 1
        assert share_that_fp16_holds(decode(all_fp16)[name]) < 0.5
        assert np.abs(decode(all_fp16)[name] - exact[name]).mean() < 0.1


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_the_runner_takes_its_boxes_from_the_decoder(precision, run):
    settings = [f"checkpoint={DENSE}", "target=jetson_xavier", f"task.precision={precision}"]
    outcome = run(*COMPILE, *settings, "task.verify=false")
    folder = outcome.artifact("bundle")
    (image,) = inputs_for(load_model("dense"))
    bundle = Bundle(folder, ["cpu"])
    boxes = bundle.forward(image)["boxes"]
    rounded = run_graph(simulate_fp16((folder / "model.onnx").read_bytes(), True), image)
    bundle._session.run = lambda names, inputs: [rounded[name] for name in names]
    found = bundle.forward(image)
    assert list(found) == ["scores", "boxes"]
    assert share_that_fp16_holds(found["boxes"]) < share_that_fp16_holds(rounded["boxes"]) == 1
    assert np.abs(found["boxes"] - boxes).mean() < 0.5

    verification = json.loads((folder / "manifest.json").read_text())["verification"]
    assert verification["tensorrt_rtx"] is None
    assert "pip install '.[tensorrt]'" in outcome.out

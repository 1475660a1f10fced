import json

import onnx
import pytest
from onnx import numpy_helper

from edgewise.compilation import pipeline
from edgewise.compilation.onnx import quantization
from edgewise.compilation.search import trials
from edgewise.compilation.search.builds import Builder
from tests.builders import REPOSITORY, TINY_DEMO, python

QUICK = ("task=compile", "task.calibration_images=8", "task.max_drop=0.05")
UNAVAILABLE = {"ml_eia2": "discontinued", "ml_inf1": "task.backend=neo"}


def constants_of(bundle, operator, position):
    graph = onnx.load(bundle / "model.onnx").graph
    stored = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    return [
        stored[node.input[position]]
        for node in graph.node
        if node.op_type == operator and node.input[position] in stored
    ]


def test_auto_takes_the_fastest_build_that_passes(trained, run, monkeypatch):
    def the_last_is_fastest(passes):
        assert all("scores" in forward() for forward in passes)
        return [1] * (len(passes) - 1) + [0.5]

    monkeypatch.setattr(trials, "cpu_seconds", the_last_is_fastest)
    settings = ["target=host", "task.runtime=onnxruntime"]
    result = run(*QUICK, f"checkpoint={trained}", *settings).result
    _, *candidates = result["details"]["candidates"]
    outcomes = {each["name"]: each["outcome"] for each in candidates}
    assert outcomes == {"fp32": "passed", "int8": "chosen"}
    chosen = candidates[1]
    assert result["metrics"]["latency_ms_p50"] == chosen["latency_ms_p50"]
    assert chosen["worst_class"][0] in ("arrow", "heart", "house")


def test_tensorrt_gets_symmetric_int8_and_no_latency_from_the_host(trained, run):
    outcome = run(*QUICK, f"checkpoint={trained}", "target=jetson_xavier")
    bundle = outcome.artifact("bundle")
    assert outcome.result["details"]["precision"] == "int8"
    assert "latency" not in json.dumps(outcome.result)
    zeros = constants_of(bundle, "QuantizeLinear", 2) + constants_of(bundle, "DequantizeLinear", 2)
    assert {(each.dtype.name, bool(each.any())) for each in zeros} == {("int8", False)}
    assert (
        "trtexec --onnx=model.onnx --saveEngine=model.engine --int8"
        in (bundle / "README.md").read_text()
    )


@pytest.mark.parametrize(("target", "largest"), [("ml_c4", 64), ("rasp4b", 127)])
def test_weights_have_seven_bits_where_x86_would_saturate(target, largest, trained, run):
    bundle = run(
        *QUICK,
        f"checkpoint={trained}",
        f"target={target}",
        "task.precision=int8",
        "task.verify=false",
    ).artifact("bundle")
    weights = [each for each in constants_of(bundle, "DequantizeLinear", 0) if each.ndim == 4]
    assert max(abs(each.astype(int)).max() for each in weights) == largest


def test_a_nano_gets_fp16_with_boxes_in_float32(compiled, run):
    graph = onnx.load(compiled / "bundle/model.onnx").graph
    types = {each.name: each.type.tensor_type.elem_type for each in graph.value_info}
    for operator, kind in (("Conv", onnx.TensorProto.FLOAT16), ("Softmax", onnx.TensorProto.FLOAT)):
        assert {types[node.output[0]] for node in graph.node if node.op_type == operator} == {kind}
    run("task=compile", "target=jetson_nano", "task.precision=int8").refused("no fast int8")


def test_a_ruined_calibration_fails_the_gate_or_falls_back(trained, run, monkeypatch):
    def too_bright(builder):
        return (image * 500 for image in builder.inputs("train"))

    monkeypatch.setattr(Builder, "_calibration_images", too_bright)
    settings = [
        *QUICK,
        f"checkpoint={trained}",
        "target=jetson_xavier",
        "task.calibration_images=2",
    ]
    outcome = run(*settings, "task.precision=int8")
    assert (outcome.code, outcome.result["details"]["failed_stage"]) == (3, "int8 calibration")
    assert "The stage that lost it is int8 calibration" in outcome.err
    assert not (outcome.folder / "bundle").exists()
    monkeypatch.setattr(quantization, "block_errors", lambda *given: [0] * len(given[-1]))
    assert run(*settings).result["details"]["precision"] == "fp16"


def test_a_sensitive_layer_is_found_and_left_in_float(trained, run, monkeypatch):
    export = pipeline.export_onnx

    def with_an_outlier(*given):
        """One channel is made huge, and then small again: the same model, but not in int8."""
        model = onnx.load_model_from_string(export(*given))
        stored = {each.name: each for each in model.graph.initializer}
        first, second = (
            next(n for n in model.graph.node if n.name.endswith(f"conv1.{at}/Conv"))
            for at in (3, 6)
        )
        for name, place, factor in (
            (first.input[1], 0, 1e4),
            (first.input[2], 0, 1e4),
            (second.input[1], (slice(None), 0), 1e-4),
        ):
            values = numpy_helper.to_array(stored[name]).copy()
            values[place] *= factor
            stored[name].CopyFrom(numpy_helper.from_array(values, name))
        return model.SerializeToString()

    monkeypatch.setattr(pipeline, "export_onnx", with_an_outlier)
    result = run(*QUICK, f"checkpoint={trained}", "target=rasp4b", "task.precision=int8").result
    outcomes = {each["name"]: each.get("outcome") for each in result["details"]["candidates"]}
    assert (result["status"], outcomes["int8"]) == ("ok", "lost too much")


def test_a_budget_that_cannot_be_met_fails_here_or_on_the_device(trained, run):
    settings = [*QUICK, f"checkpoint={trained}", "task.precision=fp32", "task.max_latency_ms=0.001"]
    outcome = run(*settings)
    assert (outcome.code, outcome.result["details"]["failed_stage"]) == (3, "latency")
    elsewhere = run(*settings, "target=jetson_orin")
    assert "verify.py enforces it" in elsewhere.out
    assert python(elsewhere.artifact("bundle") / "verify.py", "--provider=cpu").returncode == 3


@pytest.mark.slow
def test_every_target_builds_or_names_the_way_forward(run):
    names = sorted(path.stem for path in (REPOSITORY / "conf/target").glob("*.yaml"))
    settings = ["task=compile", *TINY_DEMO, "task.verify=false"]
    for name, phrase in UNAVAILABLE.items():
        run(*settings, f"target={name}").refused(phrase, "target=ml_g4dn")
    sweep = run(
        "-m", *settings, "target=" + ",".join(name for name in names if name not in UNAVAILABLE)
    )
    assert (sweep.code, sweep.out.count("trained first"), sweep.out.count("is retiring")) == (
        0,
        1,
        3,
    )
    bundle = run(
        *settings, "target=jetson_tx2", "target.cpu_only=true", "task.precision=int8"
    ).artifact("bundle")
    assert json.loads((bundle / "manifest.json").read_text())["target"]["providers"] == ["cpu"]


def test_results_from_the_device_score_as_the_bundle_does(compiled, run, tmp_path):
    from edgewise.data.demo import open_demo

    outputs = ["--results", tmp_path / "results.json", "--output", tmp_path / "outcome.json"]
    assert (
        python(
            compiled / "bundle/verify.py",
            "--provider=cpu",
            "--images",
            open_demo(0, 256, 16).root + "/val",
            *outputs,
        ).returncode
        == 0
    )
    assert json.loads((tmp_path / "outcome.json").read_text())["level"] == "other_machine"
    scored = run("task=eval", "task.predictions=results.json", "dataset.val_images=16").result
    assert (
        scored["metrics"]["bbox_mAP"]
        == json.loads((compiled / "result.json").read_text())["metrics"]["bbox_mAP"]
    )

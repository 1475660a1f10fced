import json

import pytest

from edgewise.compilation.search import trials
from edgewise.config.schema.tasks import CompileTask
from edgewise.evaluation.gate import compare_metrics
from edgewise.runner.postprocess import tiles as runner
from tests.builders import TINY, TINY_DEMO, clean_document, write_dataset


def files_below(folder):
    return {path.name for path in folder.rglob("*")}


def test_the_result_says_what_was_checked_and_where(compiled, trained):
    result = json.loads((compiled / "result.json").read_text())
    manifest = json.loads((compiled / result["artifacts"]["bundle"] / "manifest.json").read_text())
    training = json.loads((trained / "result.json").read_text())
    assert result["metrics"]["bbox_mAP"] == pytest.approx(
        training["metrics"]["bbox_mAP"], abs=0.002
    )
    assert abs(result["metrics"]["accuracy_drop"]) <= 0.002
    assert "on the build host, not on the device" in result["message"]
    assert "latency_ms_p50" not in result["metrics"]
    assert (manifest["verification"]["level"], manifest["accuracy"]["images"]) == ("build_host", 16)
    assert len(list((compiled / "images").glob("*.jpg"))) == 4


def test_broken_preprocessing_fails_the_gate_and_leaves_no_bundle(trained, run, monkeypatch):
    settings = ["task=compile", f"checkpoint={trained}", "task.precision=fp32", "output_dir=out"]
    assert run(*settings).result["metrics"]["latency_ms_p50"] > 0
    prepare = runner.prepare

    def scaled_twice(*arguments):
        image = prepare(*arguments)
        return image._replace(tensor=image.tensor / 255)

    for module in (runner, trials):
        monkeypatch.setattr(module, "prepare", scaled_twice)
    outcome = run(*settings)
    assert (outcome.code, outcome.result["status"]) == (3, "gate_failed")
    assert outcome.result["metrics"]["accuracy_drop"] > 0.05
    assert "The stage that lost it is preprocessing" in outcome.err
    assert "bundle" not in outcome.result["artifacts"]
    assert {path.name for path in outcome.folder.glob("[!.]*")} == {
        "config.yaml",
        "run.log",
        "result.json",
        "replaced",
        "predictions.json",
        "report.html",
    }


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (0.5, 0.495, "ok"),
        (0.5, 0.6, "ok"),
        (0.5, 0.489, "gate_failed"),
        (0.008, 0, "gate_failed"),
        (0, 0, "inconclusive"),
        (None, None, "inconclusive"),
    ],
)
def test_verdicts(before, after, status):
    task = CompileTask("", "compile", max_drop=0.01)
    assert compare_metrics({"bbox_mAP": before}, {"bbox_mAP": after}, task).status == status


def test_a_gate_with_no_labels_does_not_pass(run, tmp_path):
    write_dataset(tmp_path / "data", val=clean_document() | {"annotations": []})
    outcome = run("task=compile", "dataset.root=data", *TINY)
    assert (outcome.code, outcome.result["status"]) == (3, "inconclusive")
    assert "model.onnx" not in files_below(outcome.folder)


def test_a_skipped_gate_marks_the_bundle_unverified(trained, run):
    outcome = run("task=compile", f"checkpoint={trained}", "task.verify=false", "target=ml_c5")
    manifest = json.loads((outcome.artifact("bundle") / "manifest.json").read_text())
    assert (manifest["verification"]["verified"], manifest["accuracy"]) == (False, None)
    assert "unverified" in outcome.out


def test_an_operator_that_the_target_lacks_stops_the_build(trained, run):
    outcome = run("task=compile", f"checkpoint={trained}", "target.operators=[Conv]")
    outcome.refused("lacks the operator")
    assert "model.onnx" not in files_below(outcome.folder)


def test_only_a_matching_run_is_reused(run, tmp_path):
    data = write_dataset(tmp_path / "data")
    settings = ["task=compile", "task.verify=false", "dataset.root=data", *TINY]
    sweep = run("-m", *settings, "target=jetson_nano,ml_c5")
    assert (sweep.code, sweep.out.count("trained first"), sweep.out.count("Reusing")) == (0, 1, 1)
    assert "Reusing" in run(*settings).out
    assert "trained first" in run(*settings, "train.lr=0.001").out
    (data / "train/a.jpg").write_bytes((data / "train/a.jpg").read_bytes() + b"\0")
    assert "trained first" in run(*settings).out


def test_a_failure_in_the_training_is_told_once(run):
    run("task=compile", *TINY_DEMO, "model.backbone=nothing").refused("not a timm model")

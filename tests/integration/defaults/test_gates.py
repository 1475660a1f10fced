"""A gate exits 3 unless it has evidence that nothing was lost."""

import json
import os
import shutil
from pathlib import Path

import pytest

from benchmarks import simulation
from edgewise import api
from edgewise.data.demo import open_demo
from tests.builders import REPOSITORY, as_results, python

GOLDEN = REPOSITORY / "tests/golden/v2"  # its validation split has too few images to verify
QUICK = ("device=cpu", "report=false")


def test_a_measured_loss_fails_though_chance_could_explain_it(evaluate):
    document = simulation.labels(12, 2)
    baseline = evaluate(document, simulation.results(document, 0), *QUICK).folder
    worse = simulation.results(document, 1)
    outcome = evaluate(document, worse, f"task.baseline={baseline}", *QUICK)
    metrics = outcome.result["metrics"]
    assert metrics["accuracy_drop_low"] < 0 < 0.01 < metrics["accuracy_drop"]
    assert (outcome.code, outcome.result["status"]) == (3, "gate_failed")
    assert "chance could explain it" in outcome.err


@pytest.mark.parametrize(("objects", "faint"), [(1, False), (2, False), (2, True)])
def test_a_class_that_is_no_longer_found_fails_whatever_the_mean_does(objects, faint, evaluate):
    document = simulation.labels(20, 2)
    document["categories"].append({"id": 2, "name": "rare"})
    for row in document["annotations"][:objects]:
        row["category_id"] = 2
    results = as_results(document)
    wrong = [row | {"bbox": [600, 600, 9, 9], "score": 0.2} for row in results[objects:]]
    baseline = evaluate(document, results + wrong, *QUICK).folder
    rare = [row | {"score": 0.01} for row in results[:objects]] if faint else []
    settings = [f"task.baseline={baseline}", "task.max_drop=0.5", *QUICK]
    outcome = evaluate(document, rare + results[objects:] + wrong, *settings)
    assert (outcome.code, outcome.result["status"]) == (3, "gate_failed")
    assert "class rare" in outcome.err


def test_a_loss_on_a_single_image_fails(evaluate):
    document = simulation.labels(1, 1)
    results = as_results(document)
    baseline = evaluate(document, results, *QUICK).folder
    assert evaluate(document, results[:4], f"task.baseline={baseline}", *QUICK).code == 3


@pytest.mark.parametrize("baseline", ["trained", "compiled", None])
def test_the_thresholds_that_ship_are_gated(baseline, compiled, run, tmp_path, request):
    bundle = shutil.copytree(compiled, tmp_path / "copy") / "bundle"
    gate = [f"task.baseline={request.getfixturevalue(baseline)}"] if baseline else []
    assert run("task=eval", f"checkpoint={bundle}", *gate, *QUICK).code == 0
    assert python(bundle / "thresholds.py", 0.99).returncode == 0
    outcome = run("task=eval", f"checkpoint={bundle}", *gate, *QUICK)
    assert outcome.result["metrics"]["recall"] == 0
    assert (outcome.code, outcome.result["status"]) == (3, "gate_failed")
    assert "recall went from" in outcome.err


@pytest.fixture(scope="module")
def unverified(tmp_path_factory):
    """The error that compiling on eight validation images ends with."""
    with pytest.raises(api.GateError) as caught:
        api.compile(
            GOLDEN / "trained",
            "ml_c5",
            "fp32",
            root=GOLDEN.with_name("v1") / "shapes",
            output_dir=tmp_path_factory.mktemp("unverified"),
            verbose=False,
            report=False,
            runtime="onnxruntime",
        )
    return caught.value


def test_compile_keeps_an_unverified_bundle_and_exits_3(unverified):
    result = json.loads((unverified.result.folder / "result.json").read_text())
    assert (result["exit_code"], result["status"]) == (3, "inconclusive")
    assert "needs 10 validation images with boxes, and had 8" in str(unverified)
    assert (unverified.result.bundle / "model.onnx").is_file()


def test_verify_py_does_not_pass_an_unverified_bundle(unverified, tmp_path):
    command = [unverified.result.bundle / "verify.py", f"--output={tmp_path}/outcome.json"]
    done = python(*command)
    assert (done.returncode, "had 8" in done.stdout) == (3, True)
    assert python(*command, "--allow-unverified").returncode == 0


@pytest.mark.parametrize("task", [["task=deploy"], ["task=transform", "task.source=s3://abc/in"]])
def test_an_unverified_bundle_only_goes_to_aws_when_allowed(task, unverified, run):
    settings = [*task, f"checkpoint={unverified.result.bundle}", "task.dry_run=true"]
    refused = run(*settings)
    assert (refused.code, "had 8" in refused.err) == (3, True)
    assert not list(refused.folder.glob("*.tar.gz"))
    assert run(*settings, "task.allow_unverified=true").code == 0


def test_verify_py_needs_tensorrt_for_a_jetson_bundle_unless_a_provider_is_named(
    compiled, tmp_path
):
    command = [compiled / "bundle/verify.py", f"--output={tmp_path}/outcome.json"]
    done = python(*command)
    assert (done.returncode, "is for tensorrt, and ran on cpu" in done.stdout) == (3, True)
    assert python(*command, "--provider=cpu").returncode == 0


def test_verify_py_needs_openvino_for_an_openvino_bundle(trained, run, tmp_path):
    pytest.importorskip("openvino")
    settings = ["task.precision=fp32", "task.runtime=openvino", *QUICK]
    bundle = run("task=compile", f"checkpoint={trained}", *settings).artifact("bundle")
    (tmp_path / "openvino.py").write_text("raise ImportError('No module named openvino')")
    done = python(bundle / "verify.py", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert (done.returncode, "is for openvino, and ran on cpu" in done.stdout) == (3, True)


@pytest.fixture
def prelabelled(trained, run, tmp_path):
    """Sixteen new images, with the labels that `trained` gave them."""
    images = Path(open_demo(7, 1, 16).root, "val")
    labelled = run("task=label", f"checkpoint={trained}", f"task.source={images}/*.jpg", *QUICK)
    return shutil.copytree(labelled.artifact("dataset"), tmp_path / "prelabelled")


def test_model_labels_are_no_evidence_for_any_gate(prelabelled, trained, run):
    data = [f"dataset.root={prelabelled}", "dataset.val_fraction=0.75", "device=cpu"]
    settings = ["target=ml_c5", "task.precision=fp32", "task.runtime=onnxruntime"]
    built = run("task=compile", f"checkpoint={trained}", *data, *settings)
    assert (built.code, built.result["details"]["verification"]["verified"]) == (3, False)
    for text in (built.out, built.err, built.artifact("report").read_text()):
        assert "scored images are model-labelled" in text
    gated = run("task=eval", f"checkpoint={trained}", f"task.baseline={built.folder}", *data)
    assert (gated.code, "model-labelled" in gated.err) == (3, True)


def test_a_gate_counts_only_the_labels_that_people_made(prelabelled, trained, run, tmp_path):
    shutil.copytree(open_demo(8, 1, 12).root, tmp_path / "checked")
    model = [f"checkpoint={trained}", *QUICK]
    alone = run("task=eval", *model, "dataset.root=checked").result["metrics"]["bbox_mAP"]
    both = f"dataset.root=[checked,{prelabelled}]"
    first = run("task=eval", *model, both)
    assert first.result["metrics"]["bbox_mAP"] == pytest.approx(alone)
    gated = run("task=eval", *model, both, f"task.baseline={first.folder}")
    assert (gated.code, gated.result["details"]["images"]) == (0, 12)
    assert gated.result["details"]["left_out_images"]


def test_a_few_images_that_remain_of_a_split_are_no_evidence(trained, run, tmp_path):
    shutil.copytree(open_demo(8, 1, 3).root, tmp_path / "new")
    shutil.copytree(Path(open_demo(9, 1, 1).root, "train"), tmp_path / "seen/train")
    shutil.copytree(Path(open_demo(0, 12, 1).root, "train"), tmp_path / "seen/val")
    settings = ["task=eval", f"checkpoint={trained}", "dataset.root=[new,seen]", *QUICK]
    gated = run(*settings, f"task.baseline={run(*settings).folder}")
    assert (gated.code, "only 3 of the 15 images" in gated.err) == (3, True)

import json
import shutil
from pathlib import Path

import pytest

from benchmarks import simulation
from edgewise.data.demo import open_demo
from tests.builders import write_dataset


def test_a_lost_class_fails_and_is_listed(evaluate):
    document = simulation.labels(100, 4)
    document["categories"][2]["name"] = "a|`b` @all"
    results = simulation.results(document, 0)
    baseline = f"task.baseline={evaluate(document, results).folder}"
    same = evaluate(document, results, baseline)
    assert (same.code, same.result["status"], same.result["metrics"]["accuracy_drop_high"]) == (
        0,
        "ok",
        0,
    )

    worse = evaluate(document, [row for row in results if row["category_id"] != 2], baseline)
    metrics, found = worse.result["metrics"], worse.result["details"]["baseline"]
    assert (worse.code, worse.result["status"]) == (3, "gate_failed")
    assert (
        0.01
        < metrics["accuracy_drop_low"]
        < metrics["accuracy_drop"]
        < metrics["accuracy_drop_high"]
    )
    assert [each["name"] for each in found["moved_classes"]] == ["a|`b` @all"]
    assert {each["category_id"] for each in found["newly_missed"]} == {2}
    assert worse.artifact("summary").read_text().startswith("## The accuracy gate failed")
    assert "| `` a\\|`b` @all `` |" in worse.artifact("summary").read_text()
    assert "\x1b" not in worse.out


def test_a_missing_baseline_model_is_named_by_its_own_key(trained, run):
    outcome = run("task=eval", f"checkpoint={trained}", "task.baseline=absent.onnx")
    outcome.refused("task.baseline=absent.onnx does not exist")


def test_a_failed_gate_lists_each_class_once(evaluate):
    document = simulation.labels(100, 4)
    names = [category["name"] for category in document["categories"]]
    results = simulation.results(document, 0)

    def without(label):
        return [row for row in results if row["category_id"] != label]

    lost = evaluate(document, without(2), f"task.baseline={evaluate(document, results).folder}")
    assert "Classes that prevent a pass (1)" in lost.out
    for text in (lost.out, *(lost.artifact(kind).read_text() for kind in ("summary", "report"))):
        assert "changed beyond noise" not in text

    baseline = f"task.baseline={evaluate(document, without(1)).folder}"
    summary = evaluate(document, without(2), baseline).artifact("summary").read_text()
    others = summary.split("### Other classes that changed beyond noise (1)")[1].split("###")[0]
    assert [name for name in names if f"` {name} `" in others] == [names[1]]


@pytest.mark.parametrize("protocol", ["coco", "voc", "proposals"])
def test_too_few_images_are_inconclusive(protocol, evaluate):
    document, settings = simulation.labels(12, 2), [f"task.protocol={protocol}"]
    baseline = evaluate(document, simulation.results(document, 0), *settings).folder
    settings += [f"task.baseline={baseline}", "task.max_drop=0.04"]
    outcome = evaluate(document, simulation.results(document, 1), *settings)
    assert (outcome.code, outcome.result["status"]) == (0, "inconclusive")
    assert "A verdict needs about" in outcome.result["message"]
    assert (
        evaluate(
            document, simulation.results(document, 1), *settings, "task.fail_inconclusive=true"
        ).code
        == 3
    )


def test_different_data_or_rules_are_refused(evaluate, tmp_path):
    document = simulation.labels(5, 2)
    results = simulation.results(document, 0)
    baseline = f"task.baseline={evaluate(document, results).folder}"
    evaluate(document, results, baseline, "task.max_detections=50").refused(
        "Score both with the same"
    )
    evaluate(document, results, f"task.baseline={tmp_path}").refused("holds no evaluation")
    document["annotations"][0]["bbox"][0] += 1
    evaluate(document, results, baseline).refused("different data")


def test_a_training_run_is_a_baseline_for_its_bundle(trained, compiled, run):
    outcome = run(
        "task=eval", f"checkpoint={compiled}", f"task.baseline={trained}", "task.max_drop=0.02"
    )
    expected = json.loads((compiled / "result.json").read_text())["metrics"]["accuracy_drop"]
    assert (outcome.result["status"], outcome.result["metrics"]["accuracy_drop"]) == (
        "ok",
        pytest.approx(expected, abs=1e-4),
    )


@pytest.mark.parametrize("kept", [0, 20])
def test_a_baseline_whose_predictions_were_cut_is_refused(kept, evaluate):
    document = simulation.labels(10, 2)
    results = simulation.results(document, 0)
    baseline = evaluate(document, results)
    baseline.artifact("predictions").write_text(json.dumps(results[:kept]))
    outcome = evaluate(document, results[:kept], f"task.baseline={baseline.folder}")
    outcome.refused("predictions.json scores", "result.json says")


def test_a_gate_with_no_labels_is_an_error(evaluate):
    document = simulation.labels(10, 2)
    results = simulation.results(document, 0)
    document["annotations"] = []
    baseline = evaluate(document, results).folder
    evaluate(document, results, f"task.baseline={baseline}").refused("needs labels")


def test_a_run_cannot_replace_its_own_baseline(evaluate):
    document = simulation.labels(10, 2)
    results = simulation.results(document, 0)
    evaluate(document, results, "output_dir=gate")
    evaluate(document, [], "task.baseline=./gate/", "output_dir=gate").refused("own folder")


def test_a_training_run_is_scored_on_the_split_that_it_lacks(trained, run, tmp_path):
    root = shutil.copytree(Path(open_demo(3, 4, 12).root), tmp_path / "data")
    shutil.copytree(root / "val", root / "test")
    more = write_dataset(tmp_path / "more")
    settings = [f"dataset.root=[{root},{more}]", "task.split=test", "report=false"]
    outcome = run("task=eval", f"checkpoint={trained}", f"task.baseline={trained}", *settings)
    assert (outcome.code, "its model is scored first" in outcome.out) == (0, True)
    metrics = outcome.result["metrics"]
    assert (metrics["accuracy_drop"], metrics["bbox_mAP"] > 0) == (0, True)
    checked = run("task=check", settings[0], "task.model=false", "report=false")
    assert "more does not list arrow, heart, house" in checked.out

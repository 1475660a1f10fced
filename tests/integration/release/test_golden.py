"""What each release stored still opens, with the same values."""

import json
import lzma
import re
from dataclasses import asdict

import pytest
import yaml

from edgewise import api
from edgewise.config.components import find_target
from edgewise.reporting.history import read_history
from edgewise.runs.result import read_result
from edgewise.training.snapshots import SnapshotStore
from tests.builders import python
from tests.integration.release.describing import (
    describe_categories,
    describe_dataset,
    describe_detections,
    read_json,
)
from tests.integration.release.frozen import (
    RELEASES,
    assert_found_again,
    assert_same_detections,
    assert_same_metrics,
)

QUICK = ("device=cpu", "report=false")
CHECKPOINTS = [
    pytest.param(release, option, id=f"{release.name}-{option}")
    for release in RELEASES
    for option in read_json(release / "expected.json")["checkpoints"]
]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def checkpoint_of(option, golden):
    if option == "dense":
        return golden / "trained"
    weights = golden / f"checkpoints/{option}.safetensors"
    if not weights.exists():
        compressed = weights.with_suffix(".safetensors.xz")
        weights.write_bytes(lzma.decompress(compressed.read_bytes()))
    return weights


def assert_predicts_as_it_did(predictor, dataset, expected):
    assert describe_categories(predictor.categories) == expected["categories"]
    assert list(predictor.kinds) == expected["kinds"]
    images = [dataset.image(index) for index in range(len(expected["detections"]))]
    for best, found in zip(expected["detections"], predictor.predict(images), strict=True):
        rows = describe_detections(found)
        assert_found_again(best, rows)
        assert rows[0]["score"] == pytest.approx(best[0]["score"], abs=0.002)


@pytest.mark.parametrize(("release", "option"), CHECKPOINTS)
def test_a_checkpoint_predicts_as_it_did(option, golden, expected):
    if option == "classifier":
        dataset = api.open_dataset(golden / "crops", "val", "folder")
    else:
        dataset = api.open_dataset(golden / "shapes", "val")
    predictor = api.load_predictor(checkpoint_of(option, golden))
    assert_predicts_as_it_did(predictor, dataset, expected["checkpoints"][option])


def test_a_run_is_scored_on_the_data_that_it_names_and_passes_its_baseline(golden, run):
    baseline = golden / "baseline"
    scored = run("task=eval", f"checkpoint={golden}/trained", f"task.baseline={baseline}", *QUICK)
    assert scored.code == 0, scored.err
    assert scored.result["metrics"]["bbox_mAP_50"] > 0.8
    assert_same_metrics(read_json(baseline / "result.json")["metrics"], scored.result["metrics"])
    assert scored.result["metrics"]["accuracy_drop"] == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("folder", ["baseline", "trained"])
def test_a_baseline_passes_its_equal_and_fails_a_worse_model(folder, golden, run):
    baseline = golden / folder
    rows = read_json(baseline / "predictions.json")
    worse = golden / "worse.json"
    worse.write_text(json.dumps([row for row in rows if row["category_id"] == 3]))
    gate = ["task=eval", f"dataset.root={golden}/shapes", f"task.baseline={baseline}", *QUICK]

    same = run(*gate, f"task.predictions={baseline}/predictions.json")
    assert (same.code, same.result["status"]) == (0, "ok")
    assert same.result["metrics"]["accuracy_drop"] == 0

    failed = run(*gate, f"task.predictions={worse}")
    assert (failed.code, failed.result["status"]) == (3, "gate_failed")


def test_a_stopped_run_resumes_from_its_folder_alone(golden, run, expected):
    expected = expected["resumed"]
    earlier = read_history(golden / "stopped")
    resumed = run(f"train.resume={golden}/stopped", "output_dir=resumed", *QUICK)
    assert resumed.code == 0, resumed.err
    assert f"Resuming after step {expected['stopped_after']}" in resumed.out
    assert "differs from the run that it resumes" not in resumed.out + resumed.err
    assert resumed.result["details"]["steps"] == expected["steps"]

    history = read_history(resumed.folder)
    assert history[: len(earlier)] == earlier
    last = [row for row in history if "loss/box" in row][-1]
    logged = {name: last.get(name) for name in expected["last_row"]}
    assert logged == pytest.approx(expected["last_row"], rel=0.02)

    # So few steps hardly show in the loss whether AdamW went on or began again. Its counters do.
    tensors = SnapshotStore(str(resumed.folder)).newest().tensors
    counters = [int(each) for name, each in tensors.items() if re.match(r"adam/.*\bstep\b", name)]
    assert max(counters) == expected["steps"]


def test_a_checkpoint_compiles(golden, run, expected):
    built = run("task=compile", f"checkpoint={golden}/trained", "target=jetson_nano", *QUICK)
    assert built.code == 3, built.err
    manifest = read_json(built.artifact("bundle") / "manifest.json")
    (too_few_images,) = manifest["verification"]["reasons"]
    assert "had 8" in too_few_images
    predictor = api.load_predictor(built.artifact("bundle"))
    metrics = api.score(predictor, api.open_dataset(golden / "shapes", "val"))
    released = expected["bundle"]["metrics"]["bbox_mAP"]
    assert metrics["bbox_mAP"] == pytest.approx(released, abs=0.02)


@pytest.mark.parametrize("name", ["compiled", "compiled/bundle"])
def test_a_bundle_predicts_as_it_did(name, golden, expected):
    dataset = api.open_dataset(golden / "shapes", "val")
    assert_predicts_as_it_did(api.load_predictor(golden / name), dataset, expected["bundle"])


def test_a_bundle_keeps_its_verified_score(golden, run, expected):
    data = f"dataset.root={golden}/shapes"
    scored = run("task=eval", f"checkpoint={golden}/compiled", data, *QUICK)
    assert (scored.code, scored.result["status"]) == (0, "ok")
    # There is only a drop when the labels are recognised as those that it was verified on.
    assert "accuracy_drop" in scored.result["metrics"]
    assert_same_metrics(expected["bundle"]["metrics"], scored.result["metrics"])


def without_names(rows, *names):
    return [{key: value for key, value in row.items() if key not in names} for row in rows]


def test_a_bundle_infers_at_its_own_thresholds(golden, run, expected):
    source = f"task.source={golden}/shapes/val"
    inferred = run("task=infer", f"checkpoint={golden}/compiled", source, *QUICK)
    assert inferred.code == 0, inferred.err
    found = read_json(inferred.artifact("predictions"))
    assert_same_detections(expected["bundle"]["inferred"], found)


def test_a_bundles_own_verify_script_passes(golden):
    bundle = golden / "compiled/bundle"
    stored = read_json(bundle / "verification.json")
    done = python("-E", bundle / "verify.py", "--provider=cpu", "--output=now.json", cwd=golden)
    assert done.returncode == 0, done.stderr
    written = read_json(golden / "now.json")
    for key in ("format", "status", "model_sha256", "expected"):
        assert written[key] == stored[key]


def test_a_bundles_own_predict_script_finds_the_same(golden, expected):
    images = golden / "shapes/val"
    names = sorted(path.name for path in images.glob("*.jpg"))
    done = python("-E", golden / "compiled/bundle/predict.py", "--provider=cpu", *names, cwd=images)
    assert done.returncode == 0, done.stderr
    assert_same_detections(expected["bundle"]["inferred"], json.loads(done.stdout))


@pytest.mark.parametrize("split", ["train", "val"])
def test_shards_give_the_same_records_and_bytes(split, golden, expected):
    packed = describe_dataset(api.open_dataset(golden / "shards", split, "shards"))
    assert packed == expected["shards"][split]
    assert packed == describe_dataset(api.open_dataset(golden / "shapes", split))


@pytest.mark.parametrize("folder", ["trained", "stopped", "compiled", "baseline", "checked"])
def test_a_result_is_read_with_the_same_values(folder, golden):
    stored = read_json(golden / folder / "result.json")
    del stored["format"]
    read = asdict(read_result(golden / folder))
    assert {key: read.get(key) for key in stored} == stored


def test_the_history_is_read_with_the_same_values(golden):
    lines = (golden / "trained/metrics.jsonl").read_text().splitlines()
    assert lines
    assert read_history(golden / "trained") == [json.loads(line) for line in lines]


def test_check_still_writes_what_scripts_read(golden, run):
    checked = run("task=check", f"dataset.root={golden}/shapes", "task.model=false", *QUICK)
    assert checked.code == 0, checked.err
    stored = read_json(golden / "checked/check.json")
    written = read_json(checked.artifact("check"))
    assert written.keys() >= stored.keys()
    assert written["format"] == stored["format"]
    for split, facts in stored["splits"].items():
        assert written["splits"][split].keys() >= facts.keys()
        for key in ("images", "usable_images", "objects", "classes"):
            assert written["splits"][split][key] == facts[key]
    stored_result = read_json(golden / "checked/result.json")
    assert checked.result["metrics"].items() >= stored_result["metrics"].items()
    assert checked.result["artifacts"].items() >= stored_result["artifacts"].items()


def test_a_saved_config_names_todays_components(golden):
    saved = yaml.safe_load((golden / "trained/config.yaml").read_text())
    sections = [saved[name] for name in ("task", "dataset", "loader", "model", "target")]
    for section in [*sections, *saved["hooks"].values()]:
        assert callable(find_target(section["_target_"]))

import json
import shlex

import cv2

from tests.builders import TINY, annotation, clean_document, encode, gradient, write_dataset


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_fault_is_listed_and_the_repaired_copy_trains(run, tmp_path):
    document = clean_document()
    document["images"] += [
        {"id": id_, "file_name": name, "width": 100, "height": 80}
        for id_, name in enumerate(["gone.jpg", "bad.png", "copy.jpg", "../../outside.jpg"], 40)
    ]
    document["annotations"] += [
        annotation(4, 11, 99, [1, 1, 5, 5]),
        annotation(5, 11, 7, [90, 70, 30, 30]),
        annotation(6, 11, 7, [9, 9, 0, 5]),
    ]
    data = write_dataset(tmp_path / "data", document)
    (data / "train/gone.jpg").unlink()
    (data / "train/bad.png").write_bytes(encode(gradient(100, 80), "PNG")[:200])
    before = snapshot(data)

    outcome = run("task=check", "dataset.root=data", "task.repair=true", *TINY)
    outcome.refused("Training could not go on")
    found = json.loads(outcome.artifact("check").read_text())
    items = {note["subject"].split(" /")[0]: " ".join(note["items"]) for note in found["notes"]}
    assert items["images that are not in"] == "gone.jpg (image 40)"
    assert "bad.png (image 41)" in items["images that cannot be decoded"]
    assert "annotation 4 of a.jpg" in items["labels of a class that is not listed"]
    assert "a.jpg (image 11) = copy.jpg (image 42)" in items["images that are the same"]
    assert "b.jpg (image 5) = b.jpg (image 5)" in items["images in both splits"]
    counts = found["splits"]["train"]["classes"][0]
    assert [counts[key] for key in ("name", "images", "objects", "small", "medium")] == [
        "cat",
        1,
        3,
        2,
        1,
    ]
    assert cv2.imread(str(outcome.artifact("train_contact_sheet"))).std() > 20
    assert snapshot(data) == before

    repaired = json.loads(outcome.artifact("repaired_train").read_text())
    assert [row["bbox"] for row in repaired["annotations"] if row["category_id"] == 7] == [
        [10, 20, 30, 40],
        [90, 70, 10, 10],
    ]
    settings = shlex.split(outcome.out.partition("To use it: ")[2].splitlines()[0])
    assert run("task=check", "task.model=false", *settings).result["metrics"]["faults"] == 0
    assert run(*TINY, *settings).code == 0


def test_the_summary_counts_the_listed_findings_and_not_their_items(run, tmp_path):
    document = clean_document()
    document["annotations"] += [annotation(4 + step, 11, 7, [9, step, 0, 5]) for step in range(7)]
    write_dataset(tmp_path / "data", document)

    outcome = run("task=check", "task.model=false", "dataset.root=data")
    assert "Warning: boxes of no size (7)." in outcome.out
    warnings, repairs = outcome.out.count("Warning: "), outcome.out.count("Repair: ")
    metrics = outcome.result["metrics"]
    assert (metrics["faults"], metrics["warnings"], metrics["repairs"]) == (0, warnings, repairs)
    assert f"Training can go on, with {warnings} warnings and {repairs} repair" in outcome.out


def test_the_model_is_checked_against_the_target(run, tmp_path):
    write_dataset(tmp_path / "data")
    settings = ["task=check", "dataset.root=data", "image_size=64", "model.backbone=resnet10t"]
    assert "fits target=jetson_nano" in run(*settings, "target=jetson_nano").out
    run(*settings, "target.operators=[Conv]").refused("lacks the operator")


def test_a_model_that_does_not_suit_the_data_is_skipped(run, tmp_path):
    root = write_dataset(tmp_path / "data")
    (root / "train").rename(root / "cat")
    (root / "val").rename(root / "dog")
    outcome = run("task=check", "dataset=folder", "dataset.root=data")
    assert outcome.code == 0
    assert "Skipped. This model learns boxes" in outcome.out

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from edgewise.evaluation.metrics import score_boxes
from edgewise.evaluation.results_file import ResultRow, to_predictions
from tests.builders import (
    annotation,
    as_results,
    clean_document,
    imported_modules,
    read_document,
    write_json,
)

FIGURES = [f"bbox_mAP{s}" for s in ("", "_50", "_75", "_s", "_m", "_l")] + [
    f"bbox_AR_{s}" for s in (1, 10, 100, "s", "m", "l")
]


def score(document, results, **options):
    records, _ = read_document(document, box_format="xywh", crowds="keep")
    predictions = to_predictions([ResultRow(**row) for row in results], records, "results.json")
    return score_boxes(records, predictions, **options).metrics


@pytest.mark.parametrize("name", ["cocoapi", "yolact"])
def test_published_box_scores(name, public_data, run):
    folder = public_data / "scoring" / name
    outcome = run(
        "task=eval",
        f"task.predictions={folder}/results_bbox.json",
        f"dataset.val.annotations={folder}/gt.json",
    )
    expected = json.loads((folder / "expected.json").read_text())["bbox"]
    assert [outcome.result["metrics"][each] for each in FIGURES] == pytest.approx(
        expected, abs=1e-9
    )


@given(st.integers(0, 10_000))
def test_equal_to_pycocotools_with_crowds_and_tied_scores(seed):
    random = np.random.default_rng(seed)
    document = clean_document()
    document["annotations"], results = [], []
    for id_ in range(1, 25):
        image, category = int(random.choice([11, 5, 30])), int(random.choice([7, 90]))
        box = random.uniform(0, 140, 4)
        document["annotations"].append(
            annotation(id_, image, category, box.tolist(), iscrowd=int(random.random() < 0.15))
        )
        for _ in range(random.integers(1, 3)):
            guess, tied = np.abs(box + random.normal(0, 6, 4)).tolist(), round(random.random(), 1)
            results.append(
                {"image_id": image, "category_id": category, "bbox": guess, "score": tied}
            )
    ours = score(document, results)

    truth = COCO()
    truth.dataset = {"info": {}, **document}
    truth.createIndex()
    reference = COCOeval(truth, truth.loadRes(results), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    assert [-1 if ours[each] is None else ours[each] for each in FIGURES] == pytest.approx(
        reference.stats, abs=1e-12
    )


def test_no_predictions_score_zero_and_no_labels_are_undefined():
    metrics = score(clean_document(), [])
    assert (metrics["bbox_mAP"], metrics["bbox_mAP_l"]) == (0, None)
    assert (
        score(clean_document() | {"annotations": []}, as_results(clean_document()))["bbox_mAP"]
        is None
    )


def test_max_detections_is_honoured():
    rows = [annotation(at, 11, 7, [at * 3, 0, 2, 2]) for at in range(150)]
    document = clean_document() | {"annotations": rows}
    assert score(document, as_results(document))["bbox_mAP"] < 0.7
    assert score(document, as_results(document), max_detections=300)["bbox_mAP"] == pytest.approx(1)
    assert score(document, as_results(document), max_detections=3)["bbox_AR_3"] == pytest.approx(
        0.02
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 99}, "image_id of 1 results (row 2 has 99)"),
        ({"category_id": 1}, "category_id of 1 results (row 2 has 1)"),
        ({"score": float("nan")}, "row 2 has 'NaN'"),
        ({"bbox": [1, 2, 3]}, "four finite numbers"),
        ({"bbox": [1, 2, 3, float("-inf")]}, "four finite numbers"),
    ],
)
def test_a_bad_result_is_named(change, message, run, tmp_path):
    results = as_results(clean_document())
    results[1] |= change
    write_json(tmp_path / "gt.json", clean_document())
    write_json(tmp_path / "results.json", results)
    run("task=eval", "task.predictions=results.json", "dataset.val.annotations=gt.json").refused(
        "results.json", message
    )


def test_a_results_file_needs_no_images_and_no_torch(tmp_path):
    write_json(tmp_path / "gt.json", clean_document())
    write_json(tmp_path / "none.json", [])
    code, modules = imported_modules(
        "task=eval", "task.predictions=none.json", "dataset.val.annotations=gt.json", cwd=tmp_path
    )
    assert code == 0
    assert "torch" not in modules

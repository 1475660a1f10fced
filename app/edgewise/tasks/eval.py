"""task=eval"""

import logging
from contextlib import suppress

import numpy as np

from edgewise.compilation.gate import judge
from edgewise.data.normalise.values import find_rows
from edgewise.data.records import Records
from edgewise.data.source import DataSource
from edgewise.errors import InputError
from edgewise.evaluation.evaluator import Evaluator
from edgewise.evaluation.metrics import MAIN_METRIC, Scores, score_boxes
from edgewise.evaluation.results_file import ResultRow, read_results, to_predictions, write_results
from edgewise.reporting.tables import show_classes, show_metrics
from edgewise.results import Result
from edgewise.schema import EvalTask
from edgewise.storage import normalise
from edgewise.tasks.components import open_source, open_validation
from edgewise.tasks.finding import find_model
from edgewise.tasks.job import Job
from edgewise.tasks.predicting import open_model, predict_all

log = logging.getLogger(__name__)


def run(job: Job) -> Result:
    task = job.config.task
    assert isinstance(task, EvalTask)
    if task.predictions and job.config.checkpoint:
        raise InputError("Both checkpoint and task.predictions are set. Score one at a time.")
    if task.predictions:
        return _score_file(job, normalise(task.predictions), task.max_detections)
    return _score_model(job, task)


def _score_file(job: Job, key: str, max_detections: int) -> Result:
    rows = read_results(key)
    records = _labels_for(rows, open_source(job))
    scores = score_boxes(records, to_predictions(rows, records, key), max_detections)
    return _report("results", records, scores)


def _labels_for(rows: list[ResultRow], source: DataSource) -> Records:
    """A lone training file is scored whole, unless the results are for its held-out images."""
    whole = source.labels(split := source.splits()[-1])
    found = find_rows([row.image_id for row in rows], whole.images.ids.tolist())
    if split == "train" and rows and len(np.unique(found)) < len(whole):
        with suppress(InputError):  # its images need not be at hand
            part = source.held_out().records
            if np.isin(whole.images.ids[found], part.images.ids).all():
                return part
        log.info("All %d images are scored.", len(whole))
    return whole


def _score_model(job: Job, task: EvalTask) -> Result:
    path = find_model(job)
    model = open_model(job, path, task.max_detections)
    dataset = open_validation(job, model.provenance)
    evaluator = Evaluator(
        dataset, model.predictor.categories, job.config.batch_size or 4, task.max_detections
    )
    predictions = predict_all(evaluator, model.predictor, model.kind)
    write_results(saved := job.claim("predictions.json"), predictions, dataset.records)
    scores = evaluator.score(predictions)
    result = _report(model.kind, dataset.records, scores)
    artifacts = {"predictions": job.relative(saved), model.kind: job.relative(path)}

    # On the labels that it was verified with, a bundle has to keep its checkpoint's score.
    measured = model.accuracy or {}
    if (measured.get("labels"), measured.get("max_detections")) != (
        dataset.records.fingerprint(),
        task.max_detections,
    ):
        return Result("eval", "ok", result.metrics, artifacts, details=result.details)
    verdict = judge(measured["checkpoint"][MAIN_METRIC], scores.main, task.max_drop)
    metrics = {**result.metrics, "accuracy_drop": verdict.drop}
    return Result("eval", verdict.status, metrics, artifacts, verdict.reason, result.details)


def _report(what: str, records: Records, scores: Scores) -> Result:
    show_metrics({what: scores.metrics})
    show_classes(
        [each.name for each in records.categories], records.class_counts().tolist(), scores.class_ap
    )
    classes = [
        {"id": category.id, "name": category.name, "objects": count, MAIN_METRIC: ap}
        for category, count, ap in zip(
            records.categories, records.class_counts().tolist(), scores.class_ap, strict=True
        )
    ]
    return Result(
        "eval", metrics=scores.metrics, details={"images": len(records), "classes": classes}
    )

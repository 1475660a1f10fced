"""task=eval"""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np

from edgewise.compilation.gate import judge
from edgewise.data.records import Records
from edgewise.data.source import DataSource
from edgewise.errors import InputError
from edgewise.evaluation.evaluator import Evaluator
from edgewise.evaluation.metrics import score
from edgewise.evaluation.results_file import (
    ResultRow,
    held_kinds,
    image_rows,
    read_results,
    to_predictions,
    write_results,
)
from edgewise.results import Result
from edgewise.schema.tasks import EvalTask
from edgewise.storage import normalise
from edgewise.tasks.components import open_source, open_validation
from edgewise.tasks.job import Job
from edgewise.tasks.predicting import open_model, predict_all
from edgewise.tasks.scoring import present

log = logging.getLogger(__name__)


def run(job: Job) -> Result:
    task = job.config.task
    assert isinstance(task, EvalTask)
    if task.predictions and (job.config.checkpoint or job.config.endpoint):
        raise InputError("Both a model and task.predictions are set. Score one at a time.")
    if task.predictions:
        return _score_file(job, normalise(task.predictions), task.max_detections)
    return _score_model(job, task)


def _score_file(job: Job, key: str, max_detections: int) -> Result:
    rows = read_results(key)
    records = _labels_for(rows, open_source(job, kinds=held_kinds(rows)))
    predictions = to_predictions(rows, records, key)
    return present(
        job, "results", records, predictions, score(records, predictions, max_detections)
    )


def _labels_for(rows: list[ResultRow], source: DataSource) -> Records:
    """A lone training file is scored whole, unless the results are for its held-out images."""
    whole = source.labels(split := source.splits()[-1])
    found = image_rows(rows, whole)
    if split == "train" and rows and len(np.unique(found)) < len(whole):
        with suppress(InputError):  # its images need not be at hand
            part = source.held_out().records
            if np.isin(whole.images.ids[found], part.images.ids).all():
                return part
        log.info("All %d images are scored.", len(whole))
    return whole


def _score_model(job: Job, task: EvalTask) -> Result:
    model = open_model(job, task.classes, task.max_detections)
    predictor = model.predictor
    dataset = open_validation(job, model.provenance, predictor.kinds)
    evaluator = Evaluator(
        dataset,
        predictor.categories,
        predictor.kinds,
        job.config.batch_size or 4,
        task.max_detections,
    )
    predictions = predict_all(evaluator, predictor, model.kind)
    write_results(saved := job.claim("predictions.json"), predictions, evaluator.records)
    result = present(job, model.kind, evaluator.records, predictions, evaluator.score(predictions))
    result.artifacts |= {"predictions": job.relative(saved), **model.artifacts}

    # On the labels that it was verified with, a bundle has to keep its checkpoint's score.
    measured = model.accuracy or {}
    conditions = evaluator.records.fingerprint(), task.max_detections
    if (measured.get("labels"), measured.get("max_detections")) != conditions:
        return result
    verdict = judge(measured["checkpoint"], result.metrics, task.max_drop)
    result.metrics["accuracy_drop"] = verdict.drop
    return replace(result, status=verdict.status, message=verdict.reason)

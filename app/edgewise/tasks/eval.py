"""task=eval"""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np

from edgewise.compilation.gate import judge
from edgewise.data.dataset import Dataset
from edgewise.data.records import Records
from edgewise.data.source import DataSource
from edgewise.data.textfiles import read_utf8
from edgewise.errors import InputError
from edgewise.evaluation.evaluator import Evaluator
from edgewise.evaluation.metrics import score
from edgewise.evaluation.protocol import Protocol
from edgewise.evaluation.results_file import (
    ResultRow,
    held_kinds,
    image_rows,
    parse_results,
    to_predictions,
)
from edgewise.results import Result
from edgewise.schema.tasks import EvalTask
from edgewise.storage import normalise
from edgewise.tasks.baseline import Baseline
from edgewise.tasks.components import choose_batch_size, open_source, open_validation
from edgewise.tasks.job import Job
from edgewise.tasks.predicting import Opened, open_model, predict_all
from edgewise.tasks.ranks import on_every_rank
from edgewise.tasks.scoring import Scored

log = logging.getLogger(__name__)

_FEWEST_HELD_OUT = 8


def run(job: Job) -> Result:
    config, task = job.config, job.config.task
    assert isinstance(task, EvalTask)
    if task.predictions and (config.checkpoint or config.endpoint):
        raise InputError("Both a model and task.predictions are set. Score one at a time.")
    if not (config.checkpoint or job.world.is_main):
        return Result("eval")
    protocol = Protocol(task.protocol, task.max_detections)
    if "task.max_detections" in job.named or task.max_detections != Protocol.max_detections:
        protocol = replace(protocol, max_poses=task.max_detections)
    baseline = Baseline.open(task.baseline) if task.baseline and job.world.is_main else None
    if task.predictions:
        return _score_file(job, task, normalise(task.predictions), protocol, baseline)
    model = open_model(job, task.classes, protocol.limit())
    dataset = open_validation(job, model.provenance, model.predictor.kinds)

    def score_model(job: Job) -> Result:
        return _score_model(job, task, model, dataset, protocol, baseline)

    return on_every_rank(job, score_model) if config.checkpoint else score_model(job)


def _score_file(
    job: Job, task: EvalTask, key: str, protocol: Protocol, baseline: Baseline | None
) -> Result:
    rows = parse_results(data := read_utf8(key), key)
    source = open_source(job, kinds=held_kinds(rows))
    labels, dataset = _labels_for(rows, source, job.config.report)
    records = protocol.view(labels)
    if baseline:
        baseline.require_same(records, protocol)
    predictions = to_predictions(rows, records, key, protocol.ignores_classes)
    dataset = dataset and replace(dataset, records=records)
    scored = Scored(
        records,
        predictions,
        score(records, predictions, protocol),
        protocol,
        dataset,
        task.min_precision,
    )
    scored.show("results")
    return _conclude(job, task, scored, scored.save(job, data), baseline)


def _labels_for(
    rows: list[ResultRow], source: DataSource, pictures: bool
) -> tuple[Records, Dataset | None]:
    """A lone split is scored whole, unless the results are for just its held-out images."""
    whole = source.labels(split := source.splits()[-1])
    found = np.unique(image_rows(rows, whole)) if len(source.splits()) == 1 else np.zeros(0, int)
    # For a validation file, the match has to be beyond chance.
    fewest, most = (1, len(whole) - 1) if split == "train" else (_FEWEST_HELD_OUT, len(whole) // 2)
    if fewest <= len(found) <= most:
        with suppress(InputError):  # its images need not be at hand
            part = source.held_out()
            if np.isin(whole.images.ids[found], part.records.images.ids).all():
                log.info("The results are for the held-out images, so only those are scored.")
                return part.records, part
        log.info("All %d images are scored.", len(whole))
    return whole, source.images_if_at_hand(split) if pictures else None


def _score_model(
    job: Job,
    task: EvalTask,
    model: Opened,
    dataset: Dataset,
    protocol: Protocol,
    baseline: Baseline | None,
) -> Result:
    predictor, world = model.predictor, job.world if job.config.checkpoint else None
    evaluator = Evaluator(
        dataset,
        predictor.categories,
        predictor.kinds,
        choose_batch_size(job.config, "cpu"),
        protocol,
        world,
    )
    if baseline:
        baseline.require_same(evaluator.records, protocol)
    predictions = predict_all(evaluator, predictor, model.kind)
    if not job.world.is_main:
        return Result("eval")
    scored = Scored(
        evaluator.records,
        predictions,
        evaluator.score(predictions),
        protocol,
        evaluator.dataset,
        task.min_precision,
    )
    scored.show(model.kind)
    result = scored.save(job)
    result.artifacts |= model.artifacts
    # On the labels that it was verified with, a bundle has to keep its checkpoint's score.
    measured = model.accuracy or {}
    if not baseline and measured.get("labels") == result.details["data"] and protocol == Protocol():
        verdict = judge(measured["checkpoint"], result.metrics, task.max_drop)
        result.metrics["accuracy_drop"] = verdict.drop
        result = result.ended(verdict.status, verdict.reason)
    return _conclude(job, task, scored, result, baseline)


def _conclude(
    job: Job, task: EvalTask, scored: Scored, result: Result, baseline: Baseline | None
) -> Result:
    result, sections = baseline.gate(job, task, scored, result) if baseline else (result, ())
    return scored.report(job, result, sections)

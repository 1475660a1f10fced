"""Scoring predictions against labels, analysing their errors, and gating on accuracy.

`evaluate` scores a model and `evaluate_results` scores a COCO results file. Nothing in this
package needs torch.
"""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from edgewise.config.schema.root import Config
from edgewise.config.schema.tasks import EvalTask
from edgewise.data.dataset import Dataset, Split
from edgewise.data.formats.textfiles import read_utf8
from edgewise.data.records import Records
from edgewise.data.sources import DataSource
from edgewise.data.sources.spec import DatasetSpec
from edgewise.distributed import World, launch
from edgewise.distributed.devices import choose_batch_size
from edgewise.errors import InputError
from edgewise.evaluation.analysis import Diagnosis, diagnose
from edgewise.evaluation.evaluator import Evaluator, predict_all
from edgewise.evaluation.gate import compare_metrics
from edgewise.evaluation.gate.baseline import Baseline
from edgewise.evaluation.gate.verdict import Comparison
from edgewise.evaluation.metrics import Scores, score, summarise
from edgewise.evaluation.metrics.matches import match
from edgewise.evaluation.predictions import (
    Predictions,
    ResultRow,
    held_kinds,
    image_rows,
    parse_results,
    to_predictions,
)
from edgewise.evaluation.protocol import Protocol
from edgewise.inference import Predictor
from edgewise.inference.bundle import BundlePredictor
from edgewise.inference.opening import open_model
from edgewise.machine import collection_paused
from edgewise.runner.thresholds import describe_changes
from edgewise.runs.result import Metrics
from edgewise.storage import normalise
from edgewise.structures import Id

log = logging.getLogger(__name__)

_MIN_HELD_OUT_IMAGES = 8


@dataclass(repr=False)
class Evaluation:
    """Predictions for a whole split, with their scores."""

    records: Records
    predictions: Predictions
    scores: Scores
    protocol: Protocol = field(default_factory=Protocol)
    dataset: Dataset | None = None  # None if the images are not available
    min_precision: float | None = None  # what the diagnosis's thresholds aim for
    results_file: bytes | None = None  # the file that the predictions were read from, if any
    comparison: Comparison | None = None  # what the gate found, if it ran
    thresholds: np.ndarray | None = None  # (classes,): a bundle's own, by the records' labels
    trained_on: int | None = None  # how many of the images the model was trained on, if known
    model_thresholds: np.ndarray | None = None  # as `thresholds`, but also for a checkpoint
    thresholds_changed: bool = False  # whether the user set them with the bundle's thresholds.py
    left_out: list[Id] = field(default_factory=list)  # the split's images that were not scored

    @property
    def metrics(self) -> Metrics:
        """Every metric by name, including those at the thresholds and the gate's accuracy drop."""
        gated = self.comparison.metrics if self.comparison else {}
        return self.scores.metrics | self.at_thresholds | gated

    @cached_property
    def at_thresholds(self) -> Metrics:
        """The `precision`, `recall` and `f1` at IoU 0.5 and the confidence `thresholds`, if any."""
        if self.thresholds is None or self.records.classifies or self.protocol.ignores_classes:
            return {}
        matches = match(self.records, self.predictions, self.protocol)
        figures = matches.precision_recall(self.thresholds)
        return {name: None if np.isnan(value) else float(value) for name, value in figures.items()}

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """The error analysis, which is computed when it is first read."""
        return diagnose(self.records, self.predictions, self.protocol, self.min_precision)

    def __repr__(self) -> str:
        return f"Evaluation({len(self.records):,} images, {summarise(self.metrics)})"


def evaluate(
    predictor: Predictor,
    dataset: Dataset,
    protocol: Protocol,
    config: Config,
    world: World | None = None,
    trained_on: int | None = None,
    split: Records | None = None,
) -> Evaluation:
    """Score a model on every image, and gate it against `task.baseline` if that is set.

    Without a baseline, a bundle is compared with its recorded scores, if `dataset` has the labels
    that the bundle was verified on. Under torchrun every rank calls this, and only the main rank
    reads the baseline. `trained_on` counts the images that the model was trained on. `split` has
    the labels of the whole split, if `dataset` leaves some images out.
    """
    task = config.task_as(EvalTask)
    split = split or dataset.records
    make_evaluator = partial(_make_evaluator, dataset, protocol, config)
    world = world or World()
    baseline = None
    if task.baseline and world.is_main:
        baseline = _open_baseline(task.baseline, dataset.records, protocol, config, make_evaluator)
    processes = config.train.processes if predictor.reopen else 1
    other_ranks = partial(_predict_as_rank, predictor.reopen, make_evaluator)
    with launch(other_ranks, processes, config.device, world) as ranks:
        evaluator = make_evaluator(predictor, ranks)
        records = evaluator.records
        baseline_labels = baseline.find_labels(records, split) if baseline else records
        predictions = predict_all(evaluator, predictor, predictor.kind)
    scores = evaluator.score(predictions)
    result = Evaluation(
        records, predictions, scores, evaluator.protocol, evaluator.dataset, task.min_precision
    )
    result.trained_on = trained_on
    result.left_out = left_out_ids(split, records)
    result.model_thresholds = evaluator.by_label(predictor.thresholds)
    if predictor.kind != "checkpoint":  # only bundles and endpoints have shipped thresholds
        result.thresholds = result.model_thresholds
    if isinstance(predictor, BundlePredictor):
        result.thresholds_changed = bool(describe_changes(predictor.bundle.manifest))
    if baseline:
        result.comparison = baseline.compare(result, baseline_labels, config)
    elif predictor.accuracy:
        result.comparison = _compare_with_record(result, predictor.accuracy, task)
    return result


def left_out_ids(split: Records, scored: Records) -> list[Id]:
    """Return the ids of a split's images that are not among the `scored` ones."""
    kept = set(scored.images.ids.tolist())
    return [each for each in split.images.ids.tolist() if each not in kept]


def _open_baseline(
    name: str,
    records: Records,
    protocol: Protocol,
    config: Config,
    make_evaluator: Callable[..., Evaluator],
) -> Baseline:
    """Open a baseline, and run its model if it has no stored predictions that can serve."""
    if name.lower().endswith(".onnx") or name.startswith("zoo://"):  # no run has scored it
        try:
            model = open_model(name, config.device)
        except InputError as error:
            raise InputError(str(error).replace("checkpoint=", "task.baseline=", 1)) from None
        return Baseline.of_model(name, model, make_evaluator(model, World()))
    baseline = Baseline.open(name)
    # A train or compile run only stores predictions for the validation split.
    other_split = config.task_as(EvalTask).split != "val"
    if not (other_split and baseline.result.task in ("train", "compile")):
        baseline.require_same_rules(protocol)
        has_model = any(kind in baseline.result.artifacts for kind in ("checkpoint", "bundle"))
        if not (has_model and baseline.was_cut_short(protocol.for_labels(records))):
            return baseline
    log.info("The baseline has no full scores for this split, so its model is scored first.")
    try:
        earlier = open_model(name, config.device)
    except InputError as error:
        raise InputError(
            f"task.baseline={name} has no full scores for this split, and its model cannot be "
            f"run. Run task=eval on that model, and use the new run. {error}"
        ) from None
    return Baseline.of_model(name, earlier, make_evaluator(earlier, World()))


def _compare_with_record(
    bundle: Evaluation, accuracy: Mapping[str, Any], task: EvalTask
) -> Comparison | None:
    """Compare a bundle with its manifest's `accuracy`, if that has the same labels and rules."""
    protocol = bundle.protocol
    same_rules = protocol == Protocol().for_labels(bundle.records)
    same_limit = accuracy.get("max_detections", Protocol().limit()) == protocol.limit()
    if not (same_rules and same_limit and accuracy.get("labels") == bundle.records.fingerprint()):
        return None
    recorded = accuracy["checkpoint"]
    if bundle.thresholds_changed:
        recorded = recorded | accuracy.get("at_thresholds", {})
    return compare_metrics(recorded, bundle.metrics, task)


def _make_evaluator(
    dataset: Dataset, protocol: Protocol, config: Config, predictor: Predictor, world: World
) -> Evaluator:
    batch_size = choose_batch_size(config.batch_size, predictor.device_type)
    return Evaluator(dataset, predictor.categories, predictor.kinds, batch_size, protocol, world)


def _predict_as_rank(
    reopen: Callable[..., Predictor] | None, make_evaluator: Callable[..., Evaluator], world: World
) -> None:
    assert reopen is not None  # otherwise no other rank is started
    predictor = reopen(local_rank=world.local_rank)
    make_evaluator(predictor, world).predict(predictor)


def evaluate_results(
    path: str, data: Callable[[tuple[str, ...]], DatasetSpec], protocol: Protocol, config: Config
) -> Evaluation:
    """Score a COCO results file, and gate it against `task.baseline` if that is set.

    This needs no model and no images. `data` is called with the kinds of prediction in the file
    (`bbox`, `segm` or `keypoints`), and returns the data set to score against.
    """
    task = config.task_as(EvalTask)
    key = normalise(path)
    contents = read_utf8(key)
    with collection_paused():  # for as long as the rows live
        rows = parse_results(contents, key)
        source = data(held_kinds(rows)).source
        with_images = config.report or bool(task.baseline)  # they show which are model-labelled
        labels, dataset = _labels_for(rows, source, cast(Split, task.split), with_images)
        asked, protocol = protocol, protocol.for_labels(labels)
        records = protocol.view(labels)
        predictions = to_predictions(rows, records, key, protocol.ignores_classes)
        del rows  # they take several times the memory of the arrays
    if dataset is not None:
        dataset = replace(dataset, records=records)
    scores = score(records, predictions, protocol)
    result = Evaluation(
        records, predictions, scores, protocol, dataset, task.min_precision, contents
    )
    if task.baseline:
        baseline = Baseline.open(task.baseline)
        baseline.require_same_rules(asked)
        result.comparison = baseline.compare(result, baseline.find_labels(records, labels), config)
    return result


def _labels_for(
    rows: list[ResultRow], source: DataSource, wanted: Split, with_images: bool
) -> tuple[Records, Dataset | None]:
    """Return the labels to score the results against, and their images if those are available.

    A data set with only one split is scored whole, unless the results cover only the images that
    training holds out for validation.
    """
    is_stored = wanted == "test" and source.has_test_split()
    if wanted != "val" and not is_stored:
        dataset = source.open(wanted)
        return dataset.records, dataset
    split = wanted if is_stored else source.splits()[-1]
    whole = source.labels(split)
    if len(source.splits()) == 1 and not is_stored:
        covered = np.unique(image_rows(rows, whole))
        if split == "train":
            partial_cover = 1 <= len(covered) < len(whole)
        else:  # in a validation file, a few images could all be held-out ones by chance
            partial_cover = _MIN_HELD_OUT_IMAGES <= len(covered) <= len(whole) // 2
        if partial_cover:
            with suppress(InputError):  # the image files may be missing
                held_out = source.held_out()
                if np.isin(whole.images.ids[covered], held_out.records.images.ids).all():
                    log.info("The results are for the held-out images, so only those are scored.")
                    return held_out.records, held_out
            log.info("All %d images are scored.", len(whole))
    return whole, source.images_if_at_hand(split) if with_images else None

"""Scoring builds against their checkpoint, and recording the evidence for the build that ships."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from edgewise.compilation.bundle import BundleWriter
from edgewise.compilation.exporters import Build
from edgewise.compilation.search.speed import cpu_seconds
from edgewise.compilation.target import Target
from edgewise.config.schema.root import Config
from edgewise.config.schema.tasks import CompileTask
from edgewise.data.dataset import Dataset
from edgewise.distributed.devices import choose_batch_size, choose_device
from edgewise.errors import InputError
from edgewise.evaluation import Evaluation, predict_all
from edgewise.evaluation.evaluator import Evaluator
from edgewise.evaluation.gate import BundleThresholds, Gate, worst_class
from edgewise.evaluation.gate.evidence import Evidence, model_label_warning
from edgewise.evaluation.gate.verdict import Verdict
from edgewise.evaluation.metrics import Scores, gated_metrics, main_metric
from edgewise.evaluation.predictions import Predictions
from edgewise.inference import Predictor
from edgewise.inference.bundle import BundlePredictor
from edgewise.inference.checkpoint import ModelPredictor
from edgewise.models.base import Model
from edgewise.runner.bundle import Bundle
from edgewise.runner.imaging import prepare
from edgewise.runner.postprocess.tiles import prepare_tiles
from edgewise.runner.runtimes import is_on_gpu, runtime_of
from edgewise.runner.scripts.checks import measure_latency
from edgewise.runs.result import Metrics
from edgewise.structures import EncodedImage

log = logging.getLogger(__name__)

_SAME_INPUT = 0.5  # the greatest mean difference between pixels, on a scale from 0 to 255


@dataclass(frozen=True)
class ScoredBuild:
    """A build, with its scores and the gate's verdict on them."""

    build: Build
    verdict: Verdict
    scores: Scores
    worst_class: tuple[str, float] | None  # the class that lost most, and how much it lost
    predictions: Predictions | None = None  # on the validation set, if there is one
    # In ms. It is empty unless the target is like the build host.
    latency: dict[str, float] = field(default_factory=dict)
    rounded: Scores | None = None  # the scores of the build's fp16 simulation, if that passed

    @property
    def passed(self) -> bool:
        """Whether the build passed the gate."""
        return self.verdict.status == "ok"


class _OverflowCountingBundle(Bundle):
    """A bundle that counts the passes that give NaN or infinity, and zeroes their outputs."""

    def __init__(self, opened: Bundle) -> None:
        vars(self).update(vars(opened))  # share the session, as loading a model can take seconds
        self.overflows = 0

    def forward(self, tensor: np.ndarray) -> dict[str, np.ndarray]:
        outputs = super().forward(tensor)
        if all(np.isfinite(output).all() for output in outputs.values()):
            return outputs
        self.overflows += 1
        return {name: np.zeros_like(output) for name, output in outputs.items()}


class Trials(ABC):
    """Puts each build in the bundle, and compares it with the checkpoint as a subclass decides.

    The `samples` are used to measure latency and to compare preprocessing.

    Attributes:
        checkpoint_metrics: The checkpoint's own value of each metric that builds are listed with.
    """

    checkpoint_metrics: Metrics

    def __init__(
        self,
        model: Model,
        target: Target,
        samples: Sequence[EncodedImage],
        writer: BundleWriter,
        config: Config,
    ) -> None:
        self.model = model
        self._target = target
        self._samples = samples
        self._writer = writer
        self._task = config.task_as(CompileTask)
        self._reference = ModelPredictor(model.to(choose_device(config.device)))

    def score(self, build: Build) -> ScoredBuild:
        """Score a build against the checkpoint. Raise InputError if its runtime cannot load it.

        An fp16 build has to pass twice: with the device's rounding simulated, and then without.
        The second pass's scores are reported, because users can reproduce them on this machine.
        """
        if build.simulation is None:
            return self._score(build, f"bundle in {build.name}")
        simulated = replace(build, graph=build.simulation)
        rounded = self._score(simulated, "bundle with fp16 rounding", timed=False)
        if not rounded.passed:
            return replace(rounded, build=build)
        return replace(self._score(build, f"bundle in {build.name}"), rounded=rounded.scores)

    def _score(self, build: Build, title: str, timed: bool = True) -> ScoredBuild:
        self._writer.use(build)
        predictor = BundlePredictor(self._writer.folder)
        predictor.bundle = bundle = _OverflowCountingBundle(predictor.bundle)
        is_stand_in = is_on_gpu(build.providers[0])  # a GPU's build is scored on the CPU
        if runtime_of(bundle.provider).name != build.exporter.name and not is_stand_in:
            raise InputError(f"{build.exporter.name} cannot load this graph.")
        scored = self._compare(build, predictor, title)
        verdict, latency = scored.verdict, {}
        if bundle.overflows:  # this fails the build, however well it scored
            inputs = "tiles" if self.model.policy.tile else "images"
            reason = f"The bundle gives NaN or infinity for {bundle.overflows} of the {inputs}."
            verdict = replace(verdict, status="gate_failed", reason=reason)
        # For any other target, users would mistake this machine's latency for the device's.
        if timed and self._target.is_like_build_host:
            latency = measure_latency(bundle, [image.data for image in self._samples])
        return replace(scored, verdict=verdict, latency=latency)

    @abstractmethod
    def _compare(self, build: Build, predictor: Predictor, title: str) -> ScoredBuild:
        """Run a build's predictor under a progress bar that has this title, and gate it."""

    def forward_seconds(self, builds: Sequence[Build]) -> list[float]:
        """Return the CPU time that each build's forward pass takes on one thread."""
        _, tile = next(prepare_tiles(self._samples[0].data, self._writer.manifest["preprocessing"]))
        passes = []
        for build in builds:
            self._writer.use(build)
            bundle = BundlePredictor(self._writer.folder, threads=1).bundle
            passes.append(partial(bundle.forward, tile.tensor))
        return cpu_seconds(passes)

    def preprocessing_agrees(self) -> bool:
        """Return whether the bundle prepares images as training did."""
        for image in self._samples:
            shipped = prepare(image.data, self._writer.manifest["preprocessing"]).tensor
            pixels, _ = self._reference.prepare([image.in_range(self.model.policy.range)])
            trained = pixels.transpose(0, 3, 1, 2)
            if shipped.shape != trained.shape or np.abs(shipped - trained).mean() > _SAME_INPUT:
                return False
        return True


class LabelledTrials(Trials):
    """Compares each build's validation scores with the checkpoint's, which are the `baseline`."""

    def __init__(
        self,
        model: Model,
        target: Target,
        validation: Dataset,
        samples: Sequence[EncodedImage],
        writer: BundleWriter,
        config: Config,
    ) -> None:
        super().__init__(model, target, samples, writer, config)
        batch_size = choose_batch_size(config.batch_size, self._reference.device_type)
        self._evaluator = Evaluator(validation, model.categories, model.kinds, batch_size)
        self._records = self._evaluator.records
        self._expected = predict_all(self._evaluator, self._reference, "checkpoint")
        self._gate = Gate(self._records, self._expected, self._evaluator.protocol, self._task)
        self.baseline = self._gate.scores
        names = reversed(gated_metrics(self.baseline.metrics))
        self.checkpoint_metrics = {name: self.baseline.metrics[name] for name in names}

    def _compare(self, build: Build, predictor: Predictor, title: str) -> ScoredBuild:
        predictions = predict_all(self._evaluator, predictor, title)
        scores = self._evaluator.score(predictions)
        verdict = self._gate.compare(predictions, scores, self._thresholds(predictions)).verdict
        worst = worst_class(self._records, self.baseline, scores)
        return ScoredBuild(build, verdict, scores, worst, predictions)

    def _thresholds(self, predictions: Predictions) -> BundleThresholds | None:
        """Return the confidence thresholds that a build would ship with; None for a classifier."""
        if self._records.classifies:
            return None
        if self._task.threshold is not None:
            return BundleThresholds(np.full(len(self._records.categories), self._task.threshold))
        tuned = self._evaluator.tune(predictions, self._task.min_precision)
        return BundleThresholds(tuned.values, self._checkpoint_thresholds)

    @cached_property
    def _checkpoint_thresholds(self) -> np.ndarray:
        return self._evaluator.tune(self._expected, self._task.min_precision).values

    def evaluate(self, chosen: ScoredBuild, trained_on: int | None) -> tuple[Evaluation, Metrics]:
        """Return a build's evaluation, and its metrics together with those of the checkpoint.

        `trained_on` is how many of the validation images the model was trained on, if known.
        """
        assert chosen.predictions is not None
        shipped = self._thresholds(chosen.predictions)
        bundle = Evaluation(
            self._records,
            chosen.predictions,
            chosen.scores,
            self._evaluator.protocol,
            dataset=self._evaluator.dataset,
            min_precision=self._task.min_precision,
            thresholds=shipped.thresholds if shipped else None,
            trained_on=trained_on,
            model_thresholds=shipped.thresholds if shipped else None,
        )
        checkpoint = replace(bundle, predictions=self._expected, scores=self.baseline)
        checkpoint.thresholds = shipped.reference if shipped else None
        metrics = {
            **bundle.metrics,
            f"checkpoint_{main_metric(bundle.metrics)}": self.baseline.main,
            **{f"checkpoint_{name}": value for name, value in checkpoint.at_thresholds.items()},
            "accuracy_drop": chosen.verdict.drop,
            **chosen.latency,
        }
        if chosen.rounded:
            metrics[f"fp16_rounded_{main_metric(bundle.metrics)}"] = chosen.rounded.main
        return bundle, metrics

    def certify(self, chosen: ScoredBuild, evaluation: Evaluation) -> None:
        """Write the chosen build into the bundle, with its thresholds, accuracy and evidence."""
        task = self._task
        if not self._records.classifies:
            tuned = self._evaluator.tune(evaluation.predictions, task.min_precision)
            if task.threshold is None:
                self._writer.manifest["class_thresholds"] = self._evaluator.for_model(tuned)
            else:
                _warn_of_lost_recall(evaluation, tuned.values, task.threshold)
        evidence = Evidence.weigh(
            self._records,
            self.model.categories,
            self._evaluator.labels,
            self.baseline.metrics,
            task.max_drop,
            evaluation.trained_on,
            self.model.kinds,
            model_label_warning(self._evaluator.dataset, self.model.kinds),
        )
        accuracy = {
            "metric": main_metric(chosen.scores.metrics),
            "images": len(self._records),
            "labels": self._records.fingerprint(),
            "max_detections": self._evaluator.protocol.limit(),
            "checkpoint": self.baseline.metrics,
            "bundle": chosen.scores.metrics,
            "bundle_with_fp16_rounding": chosen.rounded.metrics if chosen.rounded else None,
            "drop": chosen.verdict.drop,
            "max_drop": task.max_drop,
            "max_class_drop": task.max_class_drop,
            "at_thresholds": evaluation.at_thresholds,
        }
        self._writer.use(chosen.build)
        self._writer.certify(accuracy, evidence)


def _warn_of_lost_recall(evaluation: Evaluation, tuned: np.ndarray, threshold: float) -> None:
    """Warn if `task.threshold` gives less than half the recall of the tuned thresholds."""
    recall = evaluation.at_thresholds["recall"] or 0
    possible = replace(evaluation, thresholds=tuned).at_thresholds["recall"] or 0
    if recall < possible / 2:
        log.warning(
            f"task.threshold={threshold:g} throws away most of the recall: {recall:.3f}, against "
            f"{possible:.3f} with tuned thresholds. Lower task.threshold, or unset it to tune them."
        )

"""Using an earlier run's stored predictions as the gate's reference."""

import logging
import math
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from edgewise.config.schema.root import Config
from edgewise.config.schema.tasks import EvalTask
from edgewise.data.records import Records
from edgewise.errors import InputError
from edgewise.evaluation.analysis.thresholds import Thresholds
from edgewise.evaluation.evaluator import Evaluator, predict_all
from edgewise.evaluation.gate import BundleThresholds, Gate
from edgewise.evaluation.gate.evidence import (
    leakage_warning,
    model_label_warning,
    remainder_warning,
    without_model_labels,
)
from edgewise.evaluation.gate.verdict import Comparison
from edgewise.evaluation.metrics import Scores, gated_metrics, score
from edgewise.evaluation.metrics.matches import match
from edgewise.evaluation.predictions import (
    Predictions,
    ResultRow,
    encode_results,
    parse_results,
    read_results,
    to_predictions,
)
from edgewise.evaluation.protocol import Protocol
from edgewise.inference import Predictor
from edgewise.runs.folder import PREDICTIONS_FILE
from edgewise.runs.result import RESULT_FILE, Result, read_result
from edgewise.storage.mirroring import mirror, unpacked_run
from edgewise.structures import BBOX, KEYPOINTS, Id

if TYPE_CHECKING:
    from edgewise.evaluation import Evaluation

log = logging.getLogger(__name__)

_FILES = (RESULT_FILE, PREDICTIONS_FILE)
_SCORE_TOLERANCE = 1e-6


@dataclass
class Baseline:
    """The result and the predictions of the run that `task.baseline` names."""

    name: str
    result: Result
    rows: list[ResultRow]

    @classmethod
    def open(cls, name: str) -> Self:
        """Read the folder of an eval, train or compile run, which may be on S3 or in a tarball."""
        if unpacked := unpacked_run(name):
            folder = unpacked
        elif name.startswith("s3://"):
            folder = mirror(name, lambda file: file in _FILES)
        else:
            folder = Path(name).expanduser()
        if all((folder / file).is_file() for file in _FILES):
            result = read_result(folder)
            if "data" in result.details:
                return cls(name, result, read_results(str(folder / PREDICTIONS_FILE)))
        raise InputError(
            f"task.baseline={name} holds no evaluation. "
            "Score that model with task=eval, and give the folder of that run."
        )

    @classmethod
    def of_model(cls, name: str, model: Predictor, evaluator: Evaluator) -> Self:
        """Make a baseline by running a model on the evaluator's images."""
        records = evaluator.records
        predictions = predict_all(evaluator, model, "baseline")
        details = {
            "data": records.fingerprint(),
            "protocol": asdict(evaluator.protocol),
            "thresholds": name_thresholds(records, evaluator.by_label(model.thresholds)),
        }
        result = Result("eval", metrics=evaluator.score(predictions).metrics, details=details)
        return cls(name, result, parse_results(encode_results(predictions, records), name))

    def was_cut_short(self, protocol: Protocol) -> bool:
        """Return whether the baseline was scored on fewer detections an image than `protocol`."""
        theirs = self._protocol()
        return any(theirs.limit(kind) < protocol.limit(kind) for kind in self._limited_kinds())

    def require_same_rules(self, asked: Protocol) -> None:
        """Raise InputError if the baseline's protocol, or a limit that the user set, differs."""
        theirs = self._protocol()
        other_limit = asked.max_detections and any(
            theirs.limit(kind) != asked.limit(kind) for kind in self._limited_kinds()
        )
        if theirs.name != asked.name or other_limit:
            raise InputError(
                f"task.baseline={self.name} was scored by the protocol {theirs.name} with "
                f"{theirs.limit()} detections, but this run uses {asked.name} with "
                f"{asked.limit()}. Score both with the same task.protocol and task.max_detections."
            )

    def find_labels(self, scored: Records, split: Records) -> Records:
        """Return the labels that the baseline was scored on, or raise InputError for other data.

        The new model is `scored` on some or all of `split`. Either model may have had images left
        out, because it was trained on them or because they are model-labelled.
        """
        if scored.objects.crowd.all():
            raise InputError(
                "task.baseline needs labels to compare the models on, but this split has none. "
                "Use a labelled data set."
            )
        details = self.result.details
        left_out = set(details.get("left_out_images", ()))
        kept = np.flatnonzero([each not in left_out for each in split.images.ids.tolist()])
        for records in (scored, self._protocol().view(split.take(kept))):
            if records.fingerprint() == details["data"]:
                return records
        raise InputError(
            f"task.baseline={self.name} was scored on different data: its images, labels or "
            f"ids differ ({details.get('images')} images there, {len(scored)} here). Run "
            "task=eval on its model with this dataset.root and task.split, and use that run."
        )

    def compare(self, new: "Evaluation", labels: Records, config: Config) -> Comparison:
        """Compare a new model with the baseline. Call this only once, as it empties `rows`.

        `labels` comes from `find_labels`. The models are compared on the images that both were
        scored on, without any that are model-labelled.
        """
        protocol, kinds = new.protocol, new.predictions.kinds
        old, old_scores = self._checked_predictions(labels, new)
        evidence = new.dataset and without_model_labels(new.dataset, kinds)
        usable = (evidence.records if evidence else new.records).images.ids.tolist()
        common = set(usable) & set(labels.images.ids.tolist())
        if not common:
            raise InputError(
                f"task.baseline={self.name} was scored on none of the images that count for this "
                "model. Score both models on images that neither was trained on."
            )
        records, predictions = _on_images(new.records, new.predictions, common)
        is_whole = len(common) == len(labels) == len(new.records)
        if not is_whole:
            log.info("The models are compared on the %d images that count for both.", len(common))
        reference = _on_images(labels, old, common)[1]
        gate = Gate(
            records,
            reference,
            protocol,
            config.task_as(EvalTask),
            seed=config.seed,
            baseline=self.name,
            scores=old_scores if is_whole and protocol == self._protocol() else None,
        )
        shipped = self._thresholds(new, records, reference)
        comparison = gate.compare(predictions, new.scores if is_whole else None, shipped)
        # The gate numbers the objects of the common images only.
        is_common = np.array([each in common for each in new.records.images.ids.tolist()])
        object_rows = np.flatnonzero(is_common[new.records.objects.images])
        caveats = (
            leakage_warning(new.trained_on, len(new.records)),
            model_label_warning(evidence, kinds),
            remainder_warning(len(common), len(new.records) + len(new.left_out)),
        )
        return replace(
            comparison,
            newly_missed=object_rows[comparison.newly_missed].tolist(),
            caveat="; ".join(filter(None, caveats)),
        )

    def _checked_predictions(
        self, labels: Records, new: "Evaluation"
    ) -> tuple[Predictions, Scores]:
        """Return the baseline's predictions and scores, which must be those that it stated."""
        protocol = self._protocol()
        if self.rows:
            old = to_predictions(self.rows, labels, self.name, protocol.ignores_classes)
        else:  # the baseline detected nothing, so its kinds are taken from the new model
            old = new.predictions.take(np.zeros(0, int))
        self.rows.clear()  # they take several times the memory of the arrays
        scored_kinds = partial(protocol.kinds, labels)
        if lacking := set(scored_kinds(old.kinds)) - set(scored_kinds(new.predictions.kinds)):
            raise InputError(
                f"task.baseline={self.name} predicts {' and '.join(sorted(lacking))}, but the new "
                "model does not. Use a baseline with the same outputs (boxes, masks, keypoints)."
            )
        scores = score(labels, old, protocol)
        # Predictions that were emptied or replaced would let any model pass.
        for name in gated_metrics(self.result.metrics):
            stated = self.result.metrics[name] or 0
            found = scores.metrics.get(name) or 0
            if not math.isclose(stated, found, abs_tol=_SCORE_TOLERANCE):
                raise InputError(
                    f"task.baseline={self.name}: its {PREDICTIONS_FILE} scores {name} {found:.4f}, "
                    f"but its {RESULT_FILE} says {stated:.4f}. Run task=eval on the baseline's "
                    "model again, and use that run."
                )
        return old, scores

    def _thresholds(
        self, new: "Evaluation", records: Records, old: Predictions
    ) -> BundleThresholds | None:
        """Return both models' confidence thresholds, or None unless the new model ships some."""
        if new.thresholds is None or not new.at_thresholds:
            return None
        if stored := self.result.details.get("thresholds"):
            theirs = np.array([stored.get(category.name, 1) for category in records.categories])
        else:
            theirs = Thresholds.choose(match(records, old, new.protocol), None).values
        # A train or compile run tuned its thresholds on these images in just this way. For any
        # other run, thresholds that are tuned here flatter it, so noise has to be allowed for.
        exact = bool(stored) or self.result.task in ("train", "compile") or new.thresholds_changed
        return BundleThresholds(new.thresholds, theirs, new.thresholds_changed, exact)

    def _protocol(self) -> Protocol:
        stored = self.result.details.get("protocol", {})
        return Protocol(*(stored.get(key) for key in ("name", "max_detections", "max_poses")))

    def _limited_kinds(self) -> list[str]:
        return [BBOX, KEYPOINTS] if "keypoints_mAP" in self.result.metrics else [BBOX]


def name_thresholds(records: Records, thresholds: np.ndarray) -> dict[str, float]:
    """Return thresholds (classes,) by class name, as `details.thresholds` stores them."""
    names = [category.name for category in records.categories]
    return dict(zip(names, thresholds.tolist(), strict=True))


def _on_images(
    records: Records, predictions: Predictions, ids: set[Id]
) -> tuple[Records, Predictions]:
    """Return the records and the predictions of only the images with these ids."""
    is_kept = np.array([each in ids for each in records.images.ids.tolist()])
    if is_kept.all():
        return records, predictions
    kept = predictions.take(np.flatnonzero(is_kept[predictions.images]))
    renumbered = (is_kept.cumsum() - 1)[kept.images]
    return records.take(np.flatnonzero(is_kept)), replace(kept, images=renumbered)

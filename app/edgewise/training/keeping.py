"""Keeping a run's best and last weights."""

from pathlib import Path
from typing import Any

from edgewise.evaluation.metrics import main_metric
from edgewise.models.base import Model
from edgewise.models.checkpoint import save_checkpoint
from edgewise.results import Metrics
from edgewise.training.hooks import Hook, TrainingState


class CheckpointKeeper(Hook):
    def __init__(self, folder: Path, provenance: dict[str, Any]) -> None:
        self.best = folder / "best.safetensors"
        self.last = folder / "last.safetensors"
        self.best_metrics: Metrics = {}
        self._provenance = provenance

    def after_evaluation(self, state: TrainingState, model: Model, metrics: Metrics) -> None:
        provenance = {
            **self._provenance,
            "step": state.step,
            "epoch": state.epoch,
            "metrics": metrics,
        }
        save_checkpoint(self.last, model, provenance)
        # A tie goes to the later weights, which matters when there is nothing to score.
        if (metrics[name := main_metric(metrics)] or 0) >= (self.best_metrics.get(name) or 0):
            save_checkpoint(self.best, model, provenance)
            self.best_metrics = metrics

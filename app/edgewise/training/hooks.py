"""What the loop tells the rest of the program. Hooks watch a run; they cannot steer it."""

from collections.abc import Mapping
from dataclasses import dataclass

from edgewise.models.base import Model
from edgewise.results import Metrics


@dataclass(frozen=True)
class TrainingState:
    step: int  # steps done
    epoch: float  # epochs done
    progress: float  # 0 to 1
    losses: Mapping[str, float]  # of the last step
    images: int  # seen so far
    seconds: float  # since training began, evaluation included
    step_seconds: float  # of those, in steps and in waiting for their data
    waiting_seconds: float  # of those, in waiting alone

    @property
    def images_per_second(self) -> float:
        return self.images / self.step_seconds

    @property
    def waiting_share(self) -> float:
        return self.waiting_seconds / self.step_seconds


class Hook:
    """Override either method."""

    def after_step(self, state: TrainingState) -> None:
        pass

    def after_evaluation(self, state: TrainingState, model: Model, metrics: Metrics) -> None:
        """`model` holds the averaged weights that were scored."""

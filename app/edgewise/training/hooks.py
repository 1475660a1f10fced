"""Hooks, and what the trainer tells them. A hook can watch a run, but it cannot steer it."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from edgewise.data.dataset import Dataset
from edgewise.evaluation.metrics import Scores
from edgewise.evaluation.predictions import Predictions
from edgewise.inference import Predictor

_DEFAULT_EVALUATIONS = 4  # in a run
_EVALUATION_SHARE = 0.1  # of the run's time
_NEGLIGIBLE_SECONDS = 5


@dataclass(frozen=True)
class TrainingState:
    """A training run's counters and timings so far. Snapshots store the fields by name."""

    step: int = 0  # steps completed
    epoch: float = 0.0  # epochs completed
    progress: float = 0.0  # from 0 to 1
    losses: Mapping[str, float] = field(default_factory=dict)  # of the last step
    rate: float = 0.0  # the last step's learning rate
    images: int = 0  # seen so far, by all ranks
    seconds: float = 0.0  # spent training, including evaluation
    step_seconds: float = 0.0  # spent in steps, including the wait for their data
    waiting_seconds: float = 0.0  # spent waiting for data
    skipped_steps: int = 0  # steps whose loss was not finite
    recent_skips: tuple[int, ...] = ()  # skipped steps that count towards `max_skipped_steps`

    @property
    def images_per_second(self) -> float:
        """The mean training speed so far, not counting the time spent in evaluation."""
        return self.images / self.step_seconds if self.step_seconds else 0.0

    @property
    def waiting_share(self) -> float:
        """The share of the steps' time that was spent waiting for data."""
        return self.waiting_seconds / self.step_seconds if self.step_seconds else 0.0


@dataclass(frozen=True)
class Evaluated:
    """The event that the model was scored on the validation set, which took `seconds`."""

    state: TrainingState
    scores: Scores
    predictions: Predictions
    seconds: float


@dataclass(frozen=True)
class Pictured:
    """The event that a picture of the model's predictions was drawn."""

    step: int
    name: str
    jpeg: bytes


Event = Evaluated | Pictured


@dataclass(frozen=True)
class Run:
    """A hook's read-only view of a training run."""

    folder: Path
    settings: Mapping[str, str]  # the config, by dotted key
    start: TrainingState  # later than step 0 if the run was resumed
    validation: Dataset
    predictor: Predictor  # uses the EMA weights as they are when it is called
    evaluate: Callable[[], tuple[Scores, Predictions]]  # all ranks must call it together
    stops_early: bool = False  # whether early stopping counts the evaluations
    evaluation_cost: float = 1.0  # roughly, the time to score an image over that to train on one


class Hook:
    """The base class of all hooks. Override any of its methods."""

    every_rank = False  # whether it runs on all ranks, rather than only on the main one

    def start(self, run: Run) -> None:
        """Prepare for the first step. The default keeps `run` as `self.run`."""
        self.run = run

    def after_step(self, state: TrainingState) -> Iterable[Event] | None:
        """React to a completed step. Any events returned are passed to every hook's `notice`."""

    def notice(self, event: Event) -> None:
        """React to an event from the trainer or from any hook."""

    def finish(self) -> Iterable[Event] | None:
        """React to the successful end of training, and return any last events."""

    def close(self) -> None:
        """Release resources. This is called however the run ends."""


class EvaluationHook(Hook):
    """Scores the model every `every` epochs. The trainer does the final evaluation itself.

    If `every` is None, it scores after each quarter of the run, within about 10% of the run's time.
    """

    every_rank = True

    def __init__(self, every: int | None) -> None:
        self._every = every

    def start(self, run: Run) -> None:
        self.run = run
        self._done = self._due_by(run.start)
        self._durations: list[float] = []  # by the run's clock, so that all ranks agree
        self._began: float | None = None

    def after_step(self, state: TrainingState) -> Iterator[Evaluated]:
        if self._began is not None:
            self._durations.append(state.seconds - self._began)
            self._began = None
        if self._due_by(state) > self._done and state.progress < 1:
            self._done = self._due_by(state)
            if self._every or self.run.stops_early or self._has_time(state):
                self._began = state.seconds
                yield evaluate(self.run, state)

    def _has_time(self, state: TrainingState) -> bool:
        """Return whether this evaluation and the final one both fit the time budget for scoring."""
        per_image = self.run.evaluation_cost * state.seconds / state.images
        cost = self._durations[-1] if self._durations else len(self.run.validation) * per_image
        allowed = max(_EVALUATION_SHARE * (state.seconds / state.progress), _NEGLIGIBLE_SECONDS)
        return sum(self._durations) + 2 * cost <= allowed

    def _due_by(self, state: TrainingState) -> int:
        """Return how many evaluations should have happened by this state."""
        if self._every:
            return int(state.epoch // self._every)
        return int(state.progress * _DEFAULT_EVALUATIONS)


def evaluate(run: Run, state: TrainingState) -> Evaluated:
    """Score the model on the validation set, and return the timed event."""
    start = time.perf_counter()
    scores, predictions = run.evaluate()
    return Evaluated(state, scores, predictions, time.perf_counter() - start)

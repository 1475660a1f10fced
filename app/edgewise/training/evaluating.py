"""The hook that scores the model on the validation set."""

import time
from collections.abc import Iterator

from edgewise.training.hooks import Evaluated, Hook, Run, TrainingState

_BY_DEFAULT = 4  # evaluations in a run


class EvaluationHook(Hook):
    """Every so many epochs, or else after each quarter of the run. The loop does the last one."""

    every_rank = True

    def __init__(self, every: int | None = None) -> None:
        self._every = every

    def start(self, run: Run) -> None:
        self.run, self._done = run, self._due_by(run.start)

    def after_step(self, state: TrainingState) -> Iterator[Evaluated]:
        if self._due_by(state) > self._done and state.progress < 1:
            self._done = self._due_by(state)
            yield evaluate(self.run, state)

    def _due_by(self, state: TrainingState) -> int:
        return int(state.epoch // self._every if self._every else state.progress * _BY_DEFAULT)


def evaluate(run: Run, state: TrainingState) -> Evaluated:
    start = time.perf_counter()
    return Evaluated(state, *run.evaluate(), time.perf_counter() - start)

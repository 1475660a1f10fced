"""The training loop."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing

from edgewise.errors import TrainingError, some
from edgewise.loaders.base import Loader
from edgewise.models.base import Model
from edgewise.results import Metrics
from edgewise.training.averaging import WeightAverage
from edgewise.training.hooks import Hook, TrainingState
from edgewise.training.optimiser import Optimiser
from edgewise.training.schedule import Schedule, rate_factor

_DEFAULT_EVALUATIONS = 4


def train(
    optimiser: Optimiser,
    loader: Loader,
    schedule: Schedule,
    evaluate: Callable[[Model], Metrics],
    evaluate_every: int | None = None,
    hooks: Sequence[Hook] = (),
) -> TrainingState:
    """Train to the schedule's end, scoring the averaged weights then and every so many epochs.

    Without `evaluate_every`, they are scored after each quarter of the run.
    """
    average = WeightAverage(optimiser.model.train())
    start = time.perf_counter()
    state = TrainingState(0, 0.0, 0.0, {}, 0, 0.0, 0.0, 0.0)
    with closing(loader.load(loader.sampler.endless())) as batches:
        while state.progress < 1:
            asked = time.perf_counter()
            batch = next(batches)
            received = time.perf_counter()
            losses = optimiser.step(batch, rate_factor(state.step, state.progress))
            step = state.step + 1
            if not math.isfinite(sum(losses.values())):
                raise TrainingError(
                    f"The loss is not finite at step {step}, on images {some(batch.image_ids)}. "
                    "Lower train.lr."
                )
            average.update(step)
            now, before = time.perf_counter(), state
            state = TrainingState(
                step=step,
                epoch=step / len(loader),
                progress=schedule.progress(step, now - start),
                losses=losses,
                images=state.images + len(batch),
                seconds=now - start,
                step_seconds=state.step_seconds + now - asked,
                waiting_seconds=state.waiting_seconds + received - asked,
            )
            for hook in hooks:
                hook.after_step(state)
            if _evaluation_is_due(before, state, evaluate_every):
                average.update(step, now=True)
                metrics = evaluate(average.model)
                for hook in hooks:
                    hook.after_evaluation(state, average.model, metrics)
    return state


def _evaluation_is_due(before: TrainingState, now: TrainingState, every: int | None) -> bool:
    if every:
        return now.progress >= 1 or now.epoch // every > before.epoch // every
    return int(now.progress * _DEFAULT_EVALUATIONS) > int(before.progress * _DEFAULT_EVALUATIONS)

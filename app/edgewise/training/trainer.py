"""The training loop, and the checkpoints that it keeps along the way."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from edgewise.data.transforms.sampler import BatchPlan
from edgewise.errors import InputError, Stopped, TrainingError, some
from edgewise.evaluation import predict_all
from edgewise.evaluation.evaluator import Evaluator
from edgewise.evaluation.metrics import Scores, main_metric
from edgewise.evaluation.predictions import Predictions
from edgewise.inference.checkpoint import ModelPredictor
from edgewise.loaders import Batch
from edgewise.models.base import Model
from edgewise.models.checkpoint import THRESHOLDS, save_checkpoint
from edgewise.runner.postprocess.tiles import tile_windows
from edgewise.runs.names import BEST_FILE
from edgewise.signals import StopRequest
from edgewise.training.contention import CoreSharing
from edgewise.training.distillation import Distiller
from edgewise.training.hooks import Evaluated, Event, Hook, Run, TrainingState, evaluate
from edgewise.training.optimiser import ModelEma, Optimiser, lr_factor
from edgewise.training.recipe import Recipe, flat_settings, seed_torch
from edgewise.training.snapshots import LAST_FILE, EvaluationState, Progress, RunStorage, Snapshot
from edgewise.training.starting_point import StartingPoint, beats, describe_outcome

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SNAPSHOTS = 180


@dataclass
class Checkpointer:
    """Tracks a run's best score, and saves its best and last weights."""

    folder: Path | None  # the run's folder, or None on a rank that saves nothing
    provenance: dict[str, Any]
    evaluator: Evaluator | None = None  # tunes the confidence thresholds of a detector
    state: EvaluationState = field(default_factory=EvaluationState)
    best: Evaluated | None = None  # None if the best evaluation came before the run was resumed
    starting_point: StartingPoint | None = None  # None unless the run fine-tunes a model
    thresholds: list[float] | None = None  # those of the last checkpoint, if it is a detector's

    def consider(self, model: Model, event: Evaluated) -> None:
        """Save `model` as the last checkpoint, and also as the best if no score was higher."""
        metrics = event.scores.metrics
        is_gain, is_best = self._judge(event)
        self.state.evaluation_due = False
        self.state.evaluations_without_gain += 1
        if is_gain:
            self.state.evaluations_without_gain = 0
        if is_best:
            self.state.best_metrics = metrics
            self.best = event
            if self.starting_point and self.state.start:
                measured = self.starting_point.measure(event.scores)
                self.state.start.best_inherited_score = measured.inherited_score
        if self.folder is None:
            return
        when = {"step": event.state.step, "epoch": event.state.epoch}
        provenance = {**self.provenance, **when, "metrics": metrics}
        evaluator = self.evaluator
        if evaluator and not (evaluator.records.classifies or evaluator.protocol.ignores_classes):
            self.thresholds = evaluator.for_model(evaluator.tune(event.predictions))
            provenance[THRESHOLDS] = self.thresholds
        save_checkpoint(self.folder / LAST_FILE, model, provenance)
        if self.best is event:
            save_checkpoint(self.folder / BEST_FILE, model, provenance)

    def _judge(self, event: Evaluated) -> tuple[bool, bool]:
        """Return whether an evaluation improves on the best, and whether it becomes the best."""
        state = self.state
        if self.starting_point and event.state.step == 0:
            state.start = self.starting_point.measure(event.scores)
            return True, True
        if self.starting_point and state.start and state.start.is_best:
            is_beaten = beats(self.starting_point.measure(event.scores), state.start)
            state.start.is_best = not is_beaten
            return is_beaten, is_beaten
        score = event.scores.main or 0
        best_score = state.best_metrics.get(main_metric(event.scores.metrics)) or 0
        # A tie goes to the later weights, which matters when there is nothing to score.
        return score > best_score or not state.best_metrics, score >= best_score


def _without_ignored_regions(batch: Batch) -> Batch:
    return replace(batch, targets=[replace(target, ignored=None) for target in batch.targets])


def skip_window(max_skipped_steps: int) -> int:
    """Return how many of the most recent steps `train.max_skipped_steps` is counted over."""
    return max(1000, 10 * max_skipped_steps)  # it grows so that any limit can be reached


class Trainer:
    """Runs the training loop on one rank. `storage` keeps snapshots, on the main rank only."""

    def __init__(
        self,
        recipe: Recipe,
        hooks: Sequence[Hook],
        checkpointer: Checkpointer,
        storage: RunStorage | None,
        snapshot: Snapshot | None,
    ) -> None:
        """Initialise the model from the training images, or restore it from `snapshot`."""
        self.recipe = recipe
        self.hooks = hooks
        self.checkpointer = checkpointer
        self._storage = storage
        self._config = recipe.config.train
        self._identity = recipe.identity()
        self._stop_requested = StopRequest()

        model, teacher = recipe.model, self._config.teacher
        limit = recipe.schedule.seconds
        began = time.perf_counter()
        weights = getattr(recipe.config.model, "weights", "pretrained")
        distiller = Distiller(model, teacher, weights) if teacher else None
        has_examples = recipe.training.records.class_counts() > 0
        checkpointer.starting_point = StartingPoint.of(model, recipe.evaluator, has_examples)
        if not snapshot:
            checkpointer.state.evaluation_due = model.initialise(recipe.initial_batches)
        (seconds,) = recipe.world.all_reduce_max(time.perf_counter() - began)
        if limit and seconds > limit / 2:
            log.warning(
                f"Preparing the model took {seconds:.0f} s, which leaves little of "
                "train.max_minutes for training. Raise that limit, or use train.max_steps instead."
            )
        self.optimiser = Optimiser(model, self._config, recipe.world, distiller)
        self.average = ModelEma(model)
        self.state = TrainingState(seconds=seconds)
        if snapshot:
            self._resume(snapshot)

    def _resume(self, snapshot: Snapshot) -> None:
        self._identity.check_matches(snapshot.progress.identity)
        snapshot.restore(self.optimiser, self.average)
        self.checkpointer.state = snapshot.progress.evaluation
        state = snapshot.progress.state
        progress = self.recipe.schedule.progress(state.step, state.seconds)  # limits may be new
        self.state = replace(state, progress=progress)
        log.info("Resuming after step %d, in epoch %.1f.", state.step, state.epoch)

    def run(self, folder: Path) -> None:
        """Train to the end of the schedule, while the hooks watch and write to `folder`."""
        recipe, model = self.recipe, self.recipe.model
        if self._config.compile:
            model.compile_for_training()
        self._cores = CoreSharing(model.device)
        self._run = self._view_for_hooks(folder)
        ranks = f", in each of {recipe.world.size} processes" if recipe.world.size > 1 else ""
        log.info(
            f"Training on {model.device} at {model.policy.width} x {model.policy.height} "
            f"in batches of {recipe.sampler.batch_size}{ranks}, for {recipe.schedule}."
        )
        with self._stop_requested, ExitStack() as stack:
            loader = stack.enter_context(recipe.loader(recipe.sampler, model.mask_stride))
            for hook in self.hooks:
                hook.start(self._run)
                stack.callback(hook.close)
            self._saved = self.state
            if self.checkpointer.starting_point and self.state.step == 0:
                # Like the final evaluation, this one does not count towards `train.max_minutes`.
                self._publish([evaluate(self._run, self.state)])
            self._origin = time.perf_counter() - self.state.seconds
            try:
                with closing(loader.load(self._plans())) as batches:
                    self._loop(batches)
                recipe.world.share_buffers(model)
                if not self._stops_early():
                    self._publish([evaluate(self._run, self.state)])
            except (Stopped, InputError, TrainingError):  # none of these is raised within a step
                if self.state.step > self._saved.step:
                    self._save()
                raise
            self._save()  # this includes the last score, which a longer run would have to beat
            for hook in self.hooks:
                self._publish(hook.finish())
        start = self.checkpointer.state.start
        if start and recipe.world.is_main and (shortfall := describe_outcome(start)):
            log.warning("%s", shortfall)

    def _view_for_hooks(self, folder: Path) -> Run:
        evaluator = self.recipe.evaluator
        validation, policy = evaluator.dataset, self.recipe.model.policy
        predictor = ModelPredictor(self.average.model)

        def score() -> tuple[Scores, Predictions]:
            self.recipe.world.share_buffers(self.average.model)
            with self._cores.between_steps():
                predictions = predict_all(evaluator, predictor, "model", self._stop_requested)
            return evaluator.score(predictions), predictions

        # A forward pass in fp32 takes about half as long as a training step on as many pixels.
        largest = validation.records.images.sizes.max(axis=0).tolist()
        passes = len(tile_windows(largest, policy.describe())) or 1
        training_size = (self.recipe.sampler.crops or policy).size
        cost = 0.5 * passes * math.prod(policy.size) / math.prod(training_size)
        settings = MappingProxyType(flat_settings(self.recipe.config))
        stops_early = self._config.patience is not None
        return Run(folder, settings, self.state, validation, predictor, score, stops_early, cost)

    def _plans(self) -> Iterator[BatchPlan]:
        """Yield this rank's batch plans, without mosaic near the end so objects appear whole."""
        sampler, world, schedule = self.recipe.sampler, self.recipe.world, self.recipe.schedule
        plans = sampler.endless(self._batches_done(self._run.start) + world.rank, world.size)
        for number, plan in enumerate(plans):
            step = self._run.start.step + number // self._config.accumulate  # the loader is ahead
            if schedule.progress(step, self.state.seconds) >= sampler.augmentation.mosaic_until:
                plan = replace(plan, mosaic_cut=None)
            yield plan

    def _loop(self, batches: Iterator[Batch]) -> None:
        self.recipe.model.train()
        if self.checkpointer.state.evaluation_due and self.state.progress < 1:
            self._publish([evaluate(self._run, self.state)])
        while self.state.progress < 1 and not self._stops_early():
            stop = self._step(batches)
            try:
                for hook in self.hooks:
                    self._publish(hook.after_step(self.state))
            except Stopped:  # an evaluation was interrupted, so a resumed run must repeat it
                self.checkpointer.state.evaluation_due = True
                raise
            if stop:
                raise Stopped
            if self._snapshot_is_due():
                self._save()

    def _step(self, batches: Iterator[Batch]) -> bool:
        """Take one optimiser step, and return whether any rank was asked to stop."""
        state, world, sampler = self.state, self.recipe.world, self.recipe.sampler
        started = time.perf_counter()
        taken = list(islice(batches, self._config.accumulate))
        if not self.recipe.is_current:
            taken = [_without_ignored_regions(batch) for batch in taken]
        loaded = time.perf_counter()

        # Each step has its own seed, so that a snapshot needs no random state.
        entropy = np.random.SeedSequence([sampler.seed, state.step, world.rank])
        seed_torch(int(entropy.generate_state(1)[0]), self.recipe.model.device)
        factor = lr_factor(state.step, state.progress)
        with self._cores.step():
            outcome = self.optimiser.step(taken, factor, self.recipe.pretrained_share(state))
        step = state.step + 1
        window = skip_window(self._config.max_skipped_steps)
        recent_skips = tuple(each for each in state.recent_skips if each > step - window)
        if not outcome.taken:
            recent_skips += (step,)
            suspects = [] if outcome.finite_here else taken
            self._report_skip(step, suspects, len(recent_skips), min(step, window))
        self.average.update(step)

        ended = time.perf_counter()
        seconds, stop = world.all_reduce_max(ended - self._origin, self._stop_requested())
        self.state = TrainingState(
            step=step,
            epoch=(self._batches_done(state) + len(taken) * world.size) / len(sampler),
            progress=self.recipe.schedule.progress(step, seconds),
            losses=MappingProxyType(outcome.losses) if outcome.taken else state.losses,
            rate=self._config.lr * factor,
            images=state.images + sum(map(len, taken)) * world.size,
            seconds=seconds,
            step_seconds=state.step_seconds + ended - started,
            waiting_seconds=state.waiting_seconds + loaded - started,
            skipped_steps=state.skipped_steps + (0 if outcome.taken else 1),
            recent_skips=recent_skips,
        )
        return bool(stop)

    def _batches_done(self, state: TrainingState) -> int:
        return round(state.epoch * len(self.recipe.sampler))

    def _report_skip(self, step: int, suspects: list[Batch], skips: int, window: int) -> None:
        """Warn that a non-finite loss skipped a step, or raise if there are too many `skips`."""
        by_rank = self.recipe.world.gather([id_ for batch in suspects for id_ in batch.image_ids])
        ids = [id_ for of_rank in by_rank for id_ in of_rank]
        problem = f"The loss is not finite at step {step}, on images {some(ids, 16)}."
        if skips > self._config.max_skipped_steps:
            raise TrainingError(
                f"{problem} That is {skips:,} of the last {window:,} steps, and "
                f"train.max_skipped_steps is {self._config.max_skipped_steps}. "
                "Check those images' labels, or lower train.lr."
            )
        log.warning("%s The step is skipped.", problem)

    def _publish(self, events: Iterable[Event] | None) -> None:
        for event in events or ():
            if isinstance(event, Evaluated):
                self.checkpointer.consider(self.average.model, event)
                if self.checkpointer.thresholds:
                    self._run.predictor.thresholds = self.checkpointer.thresholds
            for hook in self.hooks:
                hook.notice(event)

    def _stops_early(self) -> bool:
        patience = self._config.patience
        return patience is not None and self.checkpointer.state.evaluations_without_gain >= patience

    def _snapshot_is_due(self) -> bool:
        if self._config.checkpoint_every:
            return self.state.step % self._config.checkpoint_every == 0
        return self.state.seconds - self._saved.seconds >= _SECONDS_BETWEEN_SNAPSHOTS

    def _save(self) -> None:
        self._saved = replace(self.state, losses=dict(self.state.losses))
        if self._storage:
            progress = Progress(self._saved, self.checkpointer.state, self._identity)
            self._storage.save(Snapshot.take(progress, self.optimiser, self.average))

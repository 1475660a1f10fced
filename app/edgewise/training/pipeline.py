"""`train`, which goes from a data set and a config to checkpoints and their scores."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from edgewise.config.components import build
from edgewise.config.schema.root import Config
from edgewise.data.sources.spec import DatasetSpec
from edgewise.data.sources.training_images import describe_training_images
from edgewise.distributed import World, launch
from edgewise.distributed.devices import choose_device
from edgewise.errors import InputError, Stopped, first_line
from edgewise.evaluation import Evaluation, left_out_ids, predict_all, summarise
from edgewise.inference.opening import open_model
from edgewise.machine import keep_freed_memory
from edgewise.migrations import config_for_snapshot
from edgewise.models.dense.sizes import describe_start, with_size_chosen
from edgewise.runs.folder import RunFolder
from edgewise.runs.names import BEST_FILE
from edgewise.runs.result import Metrics
from edgewise.training.hooks import Hook, TrainingState
from edgewise.training.recipe import ModelCheck, Recipe, make_recipe, training_key
from edgewise.training.snapshots import LAST_FILE, RunStorage, StartingScores
from edgewise.training.trainer import Checkpointer, Trainer

log = logging.getLogger(__name__)

# These keys of the provenance are also written to result.json.
_REPORTED = ("training_key", "model_labelled_images", "started_from")


@dataclass(frozen=True, repr=False)
class TrainingResult:
    """A finished training run."""

    folder: Path
    checkpoint: Path  # the EMA weights that scored best
    last_checkpoint: Path | None
    evaluation: Evaluation  # of the best weights, on the validation images
    state: TrainingState  # at the end of the run
    details: dict[str, Any]  # for result.json: `_REPORTED`, and the number of copies left out
    start: StartingScores | None  # how a fine-tuned model scored before its first step

    @property
    def metrics(self) -> Metrics:
        """The best weights' validation scores, with the speed of training."""
        return self.evaluation.metrics | {
            "images_per_second": self.state.images_per_second,
            "data_wait_share": self.state.waiting_share,
        }

    def __repr__(self) -> str:
        return f"TrainingResult({summarise(self.metrics)}, checkpoint={str(self.checkpoint)!r})"


def train(
    data: DatasetSpec,
    config: Config,
    folder: RunFolder,
    *,
    check_model: ModelCheck | None,
    hooks: Sequence[Hook],
    owns_process: bool,
    arguments: bytes | None,
    world: World,
) -> TrainingResult | None:
    """Train a model or resume a run, and keep its best and last checkpoints in `folder`.

    Args:
        check_model: Raises an error for a model that the target cannot run. It must be picklable.
        hooks: Hooks for this process, which run before those that the config names.
        owns_process: Whether training may permanently tune this process's memory allocator.
        arguments: The run's encoded settings, which are saved for `train.resume` to read.
        world: The ranks that torchrun started, each of which calls this function.

    Returns:
        The result, or None on every rank but the main one.

    Raises:
        Stopped: SIGTERM or Ctrl-C arrived, and a snapshot has been saved.
    """
    as_rank = partial(_train_as_rank, config=config, folder=folder, check_model=check_model)
    as_new_rank = partial(as_rank, data=data.unopened())
    with launch(as_new_rank, config.train.processes, config.device, world) as world:
        device = choose_device(config.device, world.local_rank)
        # Training seeds torch's global generators, so the caller's state is restored afterwards.
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            return as_rank(world, data, hooks=hooks, owns_process=owns_process, arguments=arguments)


def _train_as_rank(
    world: World,
    data: DatasetSpec,
    config: Config,
    folder: RunFolder,
    check_model: ModelCheck | None,
    hooks: Sequence[Hook] = (),
    owns_process: bool = True,
    arguments: bytes | None = None,
) -> TrainingResult | None:
    """Run `train` on one rank. The default arguments are for ranks that `launch` starts."""
    hooks = [hook for hook in [*hooks, *_build_hooks(config)] if hook.every_rank or world.is_main]
    storage = RunStorage(folder, config.train) if world.is_main else None
    snapshot = world.broadcast(storage.find() if storage else None)
    resumed = snapshot.progress.identity if snapshot else None
    config = replace(config, dataset=data.settings)
    if resumed:
        config = config_for_snapshot(config, resumed.settings)
        if config.dataset != data.settings:
            data = replace(data, settings=config.dataset)
    data.source.splits()  # a wrong path is reported before any weights are downloaded
    chosen = world.broadcast(with_size_chosen(config.model) if world.is_main else config.model)
    config = replace(config, model=chosen)

    recipe = make_recipe(config, data, world, check_model, resumed)
    if owns_process:
        keep_freed_memory()
    provenance = _provenance(recipe, data) if storage else {}
    trained_on = data.count_trained_on(recipe.evaluator.dataset, provenance) if storage else None
    checkpointer = Checkpointer(folder.path if storage else None, provenance, recipe.evaluator)
    trainer = Trainer(recipe, hooks, checkpointer, storage, snapshot)
    if storage:
        storage.prepare(snapshot is not None, arguments)
    del snapshot  # it takes four times as much memory as the weights

    try:
        trainer.run(folder.path)
    except Stopped:
        place = storage.place if storage and config.train.checkpoint_to else folder.path
        raise Stopped(
            f"Saved after step {trainer.state.step}. Go on with train.resume={place}"
        ) from None
    return _result(trainer, data, folder.path, trained_on) if storage else None


def _build_hooks(config: Config) -> Iterator[Hook]:
    for name, settings in config.hooks.items():
        try:
            if settings:
                yield build(settings)
        except (TypeError, KeyError) as error:
            raise InputError(
                f"hooks.{name} cannot be built ({first_line(error)}). Give the hook a _target_ "
                f"class and that class's arguments, or set hooks.{name}=null."
            ) from None


def _provenance(recipe: Recipe, data: DatasetSpec) -> dict[str, Any]:
    """Return the record of how the model is trained, which every checkpoint of the run stores."""
    key = training_key(recipe.config, data.source, recipe.world.size)
    provenance: dict[str, Any] = {"dataset": data.describe(), "training_key": key}
    if recipe.model.policy.range:  # any data that the model is later given needs this pixel range
        provenance["range"] = list(recipe.model.policy.range)
    if recipe.config.checkpoint:
        provenance["fine_tuned_from"] = recipe.config.checkpoint
    elif start := describe_start(recipe.config.model):
        provenance["started_from"] = start
    training = data.cached(data.source.open("train"))
    count = int(training.model_labelled(recipe.model.kinds).sum())
    provenance["model_labelled_images"] = count
    if count:
        log.info(
            "%d of the %d training images are model-labelled, and nobody has corrected them.",
            count,
            len(training),
        )
    return provenance | describe_training_images(training, data.training_images_of(recipe.ancestry))


def _result(
    trainer: Trainer, data: DatasetSpec, folder: Path, trained_on: int | None
) -> TrainingResult:
    """Return a finished run's result. `trained_on` counts validation images seen in training."""
    checkpointer, evaluator = trainer.checkpointer, trainer.recipe.evaluator
    if trainer.state.progress < 1:
        count = checkpointer.state.evaluations_without_gain
        log.info("Ended early, after %d evaluations with no gain.", count)
    if checkpointer.best:
        scores, predictions = checkpointer.best.scores, checkpointer.best.predictions
    else:  # the best evaluation came before the run was resumed
        predictor = open_model(folder / BEST_FILE, trainer.recipe.config.device)
        predictions = predict_all(evaluator.alone(), predictor, "best checkpoint")
        scores = evaluator.score(predictions)
    best = Evaluation(evaluator.records, predictions, scores, evaluator.protocol, evaluator.dataset)
    best.trained_on = trained_on
    best.left_out = left_out_ids(data.source.held_out().records, evaluator.records)
    last = folder / LAST_FILE if (folder / LAST_FILE).is_file() else None
    details = {key: value for key, value in checkpointer.provenance.items() if key in _REPORTED}
    details["copies_left_out"] = data.source.count_copies_left_out()
    start = checkpointer.state.start
    return TrainingResult(folder, folder / BEST_FILE, last, best, trainer.state, details, start)

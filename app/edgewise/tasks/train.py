"""task=train"""

import hashlib
import json
import logging
from dataclasses import asdict

import torch

from edgewise import __version__
from edgewise.compilation.export import export_onnx
from edgewise.compilation.operators import check_fit
from edgewise.data.plans import Augmentation
from edgewise.data.sampler import Batching, Sampler
from edgewise.data.selection import select_training_images
from edgewise.errors import InputError
from edgewise.evaluation.evaluator import Evaluator
from edgewise.inference.model_predictor import ModelPredictor
from edgewise.machine import keep_freed_memory
from edgewise.models.base import Model
from edgewise.reporting.tables import show_metrics
from edgewise.reporting.training import TrainingDisplay
from edgewise.results import Metrics, Result
from edgewise.schema.root import BatchingConfig, TrainConfig
from edgewise.tasks.components import (
    build,
    choose_batch_size,
    choose_device,
    describe_dataset,
    open_source,
    open_validation,
)
from edgewise.tasks.job import Job
from edgewise.tasks.predicting import predict_all
from edgewise.training.keeping import CheckpointKeeper
from edgewise.training.loop import train
from edgewise.training.optimiser import Optimiser
from edgewise.training.schedule import Schedule

log = logging.getLogger(__name__)


def run(job: Job) -> Result:
    config, settings = job.config, job.config.train
    if config.checkpoint:
        raise InputError(
            "task=train starts from model.weights, not a checkpoint. "
            "Did you mean task=eval or compile?"
        )
    device = choose_device(config)
    batch_size = choose_batch_size(config, device.type)
    source = open_source(job)
    training, validation = source.open("train"), open_validation(job)

    keep_freed_memory()
    torch.manual_seed(config.seed)
    model: Model = build(config.model, training.records, config.image_size, device)
    if not (target := build(config.target)).is_build_host:
        check_fit(export_onnx(model, target), target)
    evaluator = Evaluator(validation, model.categories, model.kinds, batch_size)
    keypoints = "keypoints" in model.kinds
    training = select_training_images(
        training, keypoints, settings.empty_images, settings.min_keypoints
    )
    augmentation = Augmentation(**asdict(config.augment))
    sizes, batching = training.records.images.sizes, _batching(config.batching, model)
    sampler = Sampler(sizes, model.policy, batch_size, augmentation, config.seed, batching)
    optimiser = Optimiser(
        model,
        settings.lr,
        settings.pretrained_lr_factor,
        settings.weight_decay,
        settings.mixed_precision,
    )
    schedule = _schedule(settings, len(sampler))
    key = training_key(job)
    keeper = CheckpointKeeper(
        job.claim("checkpoints"), {"dataset": describe_dataset(job), "training_key": key}
    )

    def evaluate(averaged: Model) -> Metrics:
        return evaluator.score(predict_all(evaluator, ModelPredictor(averaged), "model")).metrics

    log.info(
        "Training on %s at %d x %d in batches of %d, for %s.",
        device,
        *model.policy.size,
        batch_size,
        schedule,
    )
    with (
        build(config.loader, training, sampler, device, model.mask_stride) as loader,
        TrainingDisplay() as display,
    ):
        state = train(optimiser, loader, schedule, evaluate, settings.eval_every, [display, keeper])
    show_metrics({"best": keeper.best_metrics})
    log.info(
        "%.1f images a second, with %.0f%% of the time spent waiting for data.",
        state.images_per_second,
        100 * state.waiting_share,
    )
    return Result(
        "train",
        metrics={
            **keeper.best_metrics,
            "images_per_second": state.images_per_second,
            "data_wait_share": state.waiting_share,
        },
        artifacts={
            "checkpoint": job.relative(keeper.best),
            "last_checkpoint": job.relative(keeper.last),
        },
        details={
            "training_key": key,
            "steps": state.step,
            "epochs": state.epoch,
            "seconds": state.seconds,
        },
    )


def training_key(job: Job) -> str:
    """Equal for two runs whose training config, data and package version are."""
    config, source = job.config, open_source(job)
    device = choose_device(config).type
    parts = [asdict(part) for part in (config.model, config.train, config.augment, config.batching)]
    data = [source.open("train").fingerprint(), source.held_out().fingerprint()]
    values = [
        __version__,
        parts,
        data,
        config.seed,
        config.image_size,
        choose_batch_size(config, device),
        device,
    ]
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def _schedule(settings: TrainConfig, steps_an_epoch: int) -> Schedule:
    unlimited = not (settings.epochs or settings.max_steps or settings.max_minutes)
    epochs = settings.default_epochs if unlimited else settings.epochs
    steps = min(
        filter(None, (settings.max_steps, epochs and epochs * steps_an_epoch)), default=None
    )
    return Schedule(steps, settings.max_minutes and 60 * settings.max_minutes)


def _batching(settings: BatchingConfig, model: Model) -> Batching:
    sides = [settings.size_divisor or 0, *(side for shape in settings.shapes for side in shape)]
    if any(side % model.size_divisor for side in sides):
        raise InputError(
            f"This model needs batching.size_divisor and batching.shapes in multiples "
            f"of {model.size_divisor}."
        )
    return Batching(**asdict(settings))

"""task=train: train a new model, fine-tune a checkpoint, or resume a run."""

import json
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import fields, replace
from functools import partial

from edgewise.aws.container import DATA_ORIGIN, Container
from edgewise.compilation.latency_budget import input_within_budget
from edgewise.compilation.pipeline import check_model
from edgewise.compilation.target import Target
from edgewise.config.components import build
from edgewise.config.overrides import literal
from edgewise.config.schema.components import DenseModel, LoggerHook
from edgewise.config.schema.root import Config
from edgewise.data.sources.spec import DatasetSpec
from edgewise.distributed import World
from edgewise.distributed.devices import choose_device
from edgewise.errors import InputError
from edgewise.models.base import Model
from edgewise.models.checkpoint import load_checkpoint
from edgewise.models.dense.sizes import with_size_chosen
from edgewise.models.from_data import choose_crop
from edgewise.models.zoo import ZOO, zoo_size
from edgewise.reporting import advice
from edgewise.reporting.history import read_history
from edgewise.reporting.outcomes import save_scores, write_report
from edgewise.reporting.report import training_charts
from edgewise.reporting.terminal import show_scores
from edgewise.runs.arguments import remember_arguments
from edgewise.runs.context import RunContext
from edgewise.runs.result import Result
from edgewise.structures import KEYPOINTS
from edgewise.tasks.datasets import open_dataset
from edgewise.training import TrainingResult, train
from edgewise.training.hooks import Hook
from edgewise.training.loggers import JsonLinesLogger, TrainingDisplay
from edgewise.training.recipe import open_starting_point
from edgewise.training.starting_point import describe_outcome

log = logging.getLogger(__name__)

_HEADS = ("masks", "keypoints")  # if the user names a `model` option, it decides these keys
_FIXED = ("size", "backbone", "width", "stages")  # the checkpoint's weights decide these keys


def run(config: Config, context: RunContext) -> Result:
    """Train a model and write its report. The result's value is a TrainingResult."""
    choose_device(config.device)  # an unusable GPU is reported before any data is read
    folder = context.folder
    provenance, kinds, arguments = None, [], list(context.arguments)
    if config.checkpoint and config.checkpoint.startswith(ZOO):
        config = _from_zoo(config)
    if config.checkpoint:
        start = open_starting_point(config.checkpoint)
        config, inherited = _with_model_of(start.model, config, context)
        arguments = [*inherited, *arguments]  # a resumed run may no longer have the checkpoint
        provenance = start.provenance
        kinds = [KEYPOINTS] if getattr(config.model, "keypoints", False) else []
    target = build(config.target)
    data = open_dataset(config, context, provenance, kinds)
    if config.train.max_latency_ms and not config.train.resume:
        config, chosen = _within_budget(config, data, target, context.world)
        arguments += chosen  # timing again could give a resumed run another size
    hooks: list[Hook] = [TrainingDisplay()]
    if not config.hooks.get("jsonl"):  # the report's curves need the history in any case
        hooks.append(JsonLinesLogger(LoggerHook.every))
    in_container, origin = Container.detect() is not None, os.environ.get(DATA_ORIGIN)
    trained = train(
        data,
        config,
        folder,
        check_model=None if target.is_build_host else partial(check_model, target=target),
        hooks=hooks,
        owns_process=context.owns_process,
        arguments=remember_arguments(arguments, config, in_container, origin),
        world=context.world,
    )
    if trained is None:  # this process is not the main rank
        return Result("train")

    state = trained.state
    show_scores(trained.evaluation, "best")
    log.info(
        "%.1f images a second, with %.0f%% of the time spent waiting for data.",
        state.images_per_second,
        100 * state.waiting_share,
    )
    result = save_scores("train", trained.evaluation, folder)
    result.metrics = trained.metrics
    result.artifacts["checkpoint"] = folder.relative(trained.checkpoint)
    if trained.last_checkpoint:
        result.artifacts["last_checkpoint"] = folder.relative(trained.last_checkpoint)
    result.details |= {
        "steps": state.step,
        "epochs": state.epoch,
        "seconds": state.seconds,
        "skipped_steps": state.skipped_steps,
        **trained.details,
    }
    if started_from := result.details.get("started_from"):
        result.message = f"The model is {started_from}."
    if start_scores := trained.start:
        result.message = describe_outcome(start_scores)
        result.details["starting_weights"] = {
            "metric": start_scores.metric,
            "score": start_scores.score,
            "is_best": start_scores.is_best,
        }
    if config.report:
        typed = remember_arguments(context.arguments, config, in_container, origin)
        steps = _advise(trained, data, config, _settings_to_repeat(typed, context))
        write_report(result, folder, trained.evaluation, steps, charts=training_charts(folder.path))
    return replace(result, value=trained)


def _advise(
    trained: TrainingResult, data: DatasetSpec, config: Config, settings: dict[str, object]
) -> Iterator[advice.Step | None]:
    """Yield each kind of advice that suits this run, or None where the run gives no cause."""
    evaluation, state = trained.evaluation, trained.state
    if isinstance(config.model, DenseModel) and not evaluation.protocol.ignores_classes:
        # A slower recipe needs the same number of steps, and not the same time.
        steps = {"train.max_minutes": "null", "train.max_steps": state.step}
        repeated = settings | steps if config.train.max_minutes else settings
        if not (config.train.max_latency_ms or config.batching.shapes):
            policy = load_checkpoint(trained.checkpoint).model.policy
            yield advice.enlarge_input(evaluation, policy, repeated)
        yield advice.repeat_rare_classes(evaluation, data.source.open("train").records, repeated)
    if state.progress >= 1:  # otherwise train.patience ended a run that had stopped gaining
        yield advice.train_longer(read_history(trained.folder), evaluation, config.train, settings)


def _settings_to_repeat(remembered: bytes, context: RunContext) -> dict[str, object]:
    """Return the settings that start this run again, from the contents of an arguments.json."""
    settings: dict[str, object] = {
        key: context.choices[key] for key in ["target"] if key in context.named
    }
    for argument in json.loads(remembered)["arguments"]:
        key, _, value = argument.partition("=")
        # A new run needs its own place for snapshots, and a custom hook's class is not stored.
        if key != "train.checkpoint_to" and not key.startswith("hooks."):
            settings[key] = re.sub(r"^'([\w./:-]+)'$", r"\1", value)  # these need no Hydra quotes
    if "dataset.root" in settings and settings.get("dataset") == "coco":  # the root implies it
        del settings["dataset"]
    return settings


def _from_zoo(config: Config) -> Config:
    """Return the config of a new model of the zoo's size, which starts from the same weights."""
    size = zoo_size(str(config.checkpoint))
    if not isinstance(config.model, DenseModel) or config.model.size not in ("auto", size):
        raise InputError(
            f"checkpoint={config.checkpoint} is a dense detector with model.size={size}. "
            "Leave out model and model.size, or train without a checkpoint."
        )
    return replace(config, checkpoint=None, model=replace(config.model, size=size))


def _within_budget(
    config: Config, data: DatasetSpec, target: Target, world: World
) -> tuple[Config, list[str]]:
    """Return the config with an input that fits `train.max_latency_ms`, and any keys it changed."""
    if config.image_size or config.checkpoint or not isinstance(config.model, DenseModel):
        log.info("The model's input size is fixed, so the latency budget does not change it.")
        return config, []
    config = replace(config, model=with_size_chosen(config.model))
    records = data.source.open("train").records
    timed = input_within_budget(config, records, target) if world.is_main else None
    policy = world.broadcast(timed)
    if policy is None:
        return config, []
    side = max(policy.size)
    crop = choose_crop(records, policy) if config.augment.crop is None else config.augment.crop
    log.info("The input is reduced to %d px, to fit the latency budget.", side)
    config = replace(config, image_size=side, augment=replace(config.augment, crop=crop))
    return config, [f"image_size={side}", f"augment.crop={crop}"]


def _with_model_of(start: Model, config: Config, context: RunContext) -> tuple[Config, list[str]]:
    """Return the config with the architecture of `start`, and the overrides that select it."""
    chosen = context.choices["model"]
    user_chose = chosen != "dense" or "model" in context.named
    own = context.config_with("model", start.option, user_overrides=not user_chose)
    if not user_chose:
        config = replace(own, task=config.task)
    elif own.model._target_.rpartition(".")[0] != config.model._target_.rpartition(".")[0]:
        raise InputError(
            f"model={chosen} belongs to another family than the checkpoint's model={start.option}. "
            f"Remove model={chosen}, or train without a checkpoint."
        )
    architecture = start.architecture()
    if start.option == "dense":
        architecture = {"size": "base", **architecture}  # only a slim detector names its size
    for key in _FIXED:
        asked = getattr(config.model, key, None)
        if f"model.{key}" in context.named and asked != architecture.get(key):
            raise InputError(
                f"model.{key}={asked} does not fit the checkpoint's weights, whose {key} is "
                f"{architecture.get(key)}. Leave model.{key} out, or train without a checkpoint."
            )
    keys = {each.name for each in fields(own.model)} & {each.name for each in fields(config.model)}
    inherited = {
        key: value
        for key, value in architecture.items()
        if key in keys
        and f"model.{key}" not in context.named
        and not (user_chose and key in _HEADS)
    }
    overrides = [] if user_chose else [f"model={start.option}"]
    overrides += [f"model.{key}={literal(value)}" for key, value in inherited.items()]
    return replace(config, model=replace(config.model, **inherited)), overrides

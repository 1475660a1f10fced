"""The recipe of a run: the model, data, augmentation and length that follow from its config."""

import hashlib
import json
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from edgewise.caches import code_digest
from edgewise.config.components import build
from edgewise.config.schema.root import AugmentConfig, BatchingConfig, Config
from edgewise.data.dataset import Dataset
from edgewise.data.mirroring import Mirror, Mirrors, find_mirrors
from edgewise.data.records import Records
from edgewise.data.sources import DataSource
from edgewise.data.sources.spec import DatasetSpec
from edgewise.data.transforms.augmentation import EARLY_RAMP_EPOCHS, Augmentation
from edgewise.data.transforms.sampler import Sampler, crop_size, select_training_images
from edgewise.distributed import World
from edgewise.distributed.devices import choose_batch_size, choose_device
from edgewise.errors import InputError
from edgewise.evaluation.evaluator import Evaluator
from edgewise.evaluation.protocol import Protocol
from edgewise.inference.opening import locate_model
from edgewise.loaders import Loader
from edgewise.models.base import LabelledBatches, Model
from edgewise.models.checkpoint import Checkpoint, load_checkpoint
from edgewise.models.fine_tuning import fine_tune_from
from edgewise.models.from_data import (
    build_model,
    choose_crop,
    describe_scale,
    earlier_policies,
    has_large_objects,
    has_tiled_images,
    with_views,
)
from edgewise.runner.redaction import redact
from edgewise.structures import BBOX, KEYPOINTS, ResizePolicy
from edgewise.training.hooks import TrainingState
from edgewise.training.optimiser import Schedule, share_against_forgetting
from edgewise.training.snapshots import Identity

log = logging.getLogger(__name__)

ModelCheck = Callable[[Model], None]

# The prefixes of the config keys that affect the trained weights, and the exceptions among them.
_WEIGHT_KEYS = ("model.", "train.", "augment.", "batching.", "seed", "image_size", "tiles")
_DATA_KEYS = ("dataset.split_version", "dataset.range")  # these decide how the data is read
_EXCEPTIONS = ("train.checkpoint_", "train.resume", "train.max_skipped_steps")
# A snapshot's settings hold this key. An older run, whose snapshot lacks it, took mirrored classes
# from their names and learnt ignored regions as background, and it resumes in the same way.
_REVISION = "recipe"
_LAYERS = "layers or input size"  # a key of `Identity.fixed`
_SHORT_RUN = 1000  # batches
_SMALL_CROP = 224  # pixels


@dataclass(frozen=True)
class Recipe:
    """What one rank trains, on which images, and for how long."""

    config: Config
    world: World
    model: Model
    ancestry: dict[str, Any]  # the provenance of the checkpoint that is fine-tuned, if any
    training: Dataset
    evaluator: Evaluator
    sampler: Sampler
    schedule: Schedule
    layers: str  # a hash of the model's layers and its input size
    is_current: bool  # False for a run that began before snapshots recorded `_REVISION`

    def loader(self, sampler: Sampler, mask_stride: int | None) -> Loader:
        """Build the config's loader for the training images."""
        return build(self.config.loader, self.training, sampler, self.model.device, mask_stride)

    def initial_batches(self, augmented: bool) -> LabelledBatches:
        """Yield (images, targets) batches of one fixed shape, for `Model.initialise` to use."""
        sampler = replace(self.sampler, batching=BatchingConfig())
        if not augmented:
            sampler = replace(sampler, augmentation=Augmentation())
        with self.loader(sampler, mask_stride=None) as loader:
            for batch in loader.load(sampler.endless() if augmented else sampler.epoch(0)):
                yield batch.images, batch.targets

    def pretrained_share(self, state: TrainingState) -> float:
        """Return the share of their learning rate that the pretrained layers get in this step."""
        # Masks and keypoints need features that the pretrained detector does not have yet.
        if not self.model.forgets_easily or list(self.model.kinds) != [BBOX]:
            return 1.0
        objects = len(self.training.records.objects)
        return share_against_forgetting(objects, state.epoch, state.progress)

    def identity(self) -> Identity:
        """Return the hashes and settings that a resumed run is compared with."""
        splits = (self.training, self.evaluator.dataset)
        fixed = {  # labels are hashed, and not file times, as the data may be a new copy
            "classes": _digest([asdict(category) for category in self.model.categories]),
            "data": _digest([split.records.fingerprint() for split in splits]),
            _LAYERS: self.layers,
        }
        settings = _weight_settings(self.config, self.world.size)
        return Identity(fixed, settings | ({_REVISION: "2"} if self.is_current else {}))


def make_recipe(
    config: Config,
    data: DatasetSpec,
    world: World,
    check_model: ModelCheck | None,
    resumed: Identity | None = None,
) -> Recipe:
    """Open the data, build the model, sampler and schedule, and log the automatic choices.

    `resumed` identifies the run whose snapshot is about to be restored, if there is one.
    """
    device = choose_device(config.device, world.local_rank)
    training, validation = data.for_training()
    model, ancestry = make_model(config, training.records, device)
    model.policy = replace(model.policy, range=training.value_range or model.policy.range)
    if check_model:
        check_model(model)
    layers = _layers_digest(model, model.policy)
    if resumed:  # an earlier release may have described the same input in another way
        earlier = [
            _layers_digest(model, each) for each in earlier_policies(model.policy, training.records)
        ]
        layers = next((each for each in earlier if each == resumed.fixed.get(_LAYERS)), layers)

    train = config.train
    batch_size = choose_batch_size(config.batch_size, device.type)
    protocol = Protocol(train.protocol)
    evaluator = Evaluator(validation, model.categories, model.kinds, batch_size, protocol, world)
    keypoints = KEYPOINTS in model.kinds
    training = select_training_images(training, keypoints, train.empty_images, train.min_keypoints)
    is_current = resumed is None or _REVISION in resumed.settings
    if is_current:
        mirrors = find_mirrors(training, config.augment, keypoints)
    else:
        named, augment = Mirror.by_name(training.categories), config.augment
        mirrors = Mirrors(named if augment.flip else None, named if augment.flip_vertical else None)
    sampler = replace(make_sampler(config, training.records, model), mirrors=mirrors)
    epochs_factor = model.default_epochs_factor * _crops_factor(sampler.augmentation)
    schedule = make_schedule(config, len(sampler), world.size, epochs_factor)
    choices = describe_choices(training.records, model, sampler.augmentation)
    for line in choices + mirrors.describe(training.categories):
        log.info("%s", line)
    return Recipe(
        config, world, model, ancestry, training, evaluator, sampler, schedule, layers, is_current
    )


def make_model(
    config: Config, records: Records, device: torch.device
) -> tuple[Model, dict[str, Any]]:
    """Return the model to train, and the provenance of any checkpoint that it starts from."""
    seed_torch(config.seed, device)
    if not config.checkpoint:
        return build_model(config.model, records, config.image_size, config.tiles, device), {}
    start = open_starting_point(config.checkpoint)
    model = fine_tune_from(start.model, records, asdict(config.model), config.image_size, device)
    model.policy = with_views(model.policy.with_tiles(config.tiles), records, config.tiles)
    return model, start.provenance


def open_starting_point(name: str) -> Checkpoint:
    """Load the checkpoint to fine-tune. For a compile run, load the checkpoint that it compiled."""
    path = locate_model(name, for_compile=True)
    if path.suffix.lower() == ".onnx":
        raise InputError(
            f"checkpoint={name} is an exported ONNX model, which cannot be trained further. Leave "
            "out checkpoint to train a new model, and compare the two with task.baseline."
        )
    return load_checkpoint(path)


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the generators of the CPU and of `device`, leaving any other GPU's generator alone."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def make_sampler(config: Config, records: Records, model: Model) -> Sampler:
    """Return the sampler that plans the training batches and their augmentation."""
    batching = config.batching
    sides = [batching.size_divisor or 0, *(side for shape in batching.shapes for side in shape)]
    if any(side % model.size_divisor for side in sides):
        raise InputError(
            "This model needs batching.size_divisor and batching.shapes in multiples of "
            f"{model.size_divisor}."
        )
    augmentation = choose_augmentation(config.augment, records, model, config.image_size)
    usual_size = choose_batch_size(None, model.device.type) * _crops_factor(augmentation)
    batch_size = config.batch_size or max(usual_size, model.smallest_batch)
    sizes = records.images.sizes
    return Sampler(
        sizes, model.policy, batch_size, augmentation, config.seed, batching, records=records
    )


def choose_augmentation(
    config: AugmentConfig, records: Records, model: Model, image_size: int | None
) -> Augmentation:
    """Return the config's augmentation, with a crop size chosen unless `image_size` is given."""
    policy = model.policy
    if config.crop and policy.resize != "letterbox":
        raise InputError("augment.crop needs a detector that letterboxes its input. Leave it out.")
    if config.crop:
        side = config.crop
    elif config.crop is None and model.suits_crops and not image_size:
        side = choose_crop(records, policy)
    else:
        side = max(policy.size) if policy.tile and has_tiled_images(records, policy) else 0
    augmentation = replace(Augmentation.of(config, model.ramps_up_augmentation), crop=side)
    # Early zoom and mosaic do not help with crops, which already vary the scene, or with large
    # objects, which they cut up. Masks and keypoints take longer to learn, and suffer from them.
    helps = list(model.kinds) == [BBOX] and not side and not has_large_objects(records)
    if model.overfits_early and helps:
        return replace(augmentation, ramp_epochs=EARLY_RAMP_EPOCHS)
    return augmentation


def _crops_factor(augmentation: Augmentation) -> int:
    """Return the multiplier of the default batch size and epochs: 2 for small crops, else 1."""
    return 2 if augmentation.crop and augmentation.crop <= _SMALL_CROP else 1


def describe_choices(records: Records, model: Model, augmentation: Augmentation) -> list[str]:
    """Return log lines on the input's scale and on any crops."""
    lines = []
    if model.policy.resize == "letterbox" and not records.classifies:
        lines.append(describe_scale(records, model.policy))
    if augmentation.crop:
        width, height = crop_size(model.policy, augmentation.crop)
        lines.append(f"Training sees crops of {width} x {height}, most of them around an object.")
    return lines


def make_schedule(config: Config, epoch_batches: int, ranks: int, epochs_factor: int) -> Schedule:
    """Return the step and time limits. `epochs_factor` multiplies only `train.default_epochs`."""
    train = config.train
    batches = (train.epochs or 0) * epoch_batches
    if not (train.epochs or train.max_steps or train.max_minutes):
        # A GPU's larger default batch would leave a short run too few steps to learn in. Such a
        # run gets as many batches as it would on a CPU, up to _SHORT_RUN.
        batches = train.default_epochs * epochs_factor * epoch_batches
        images = batches * choose_batch_size(config.batch_size, choose_device(config.device).type)
        on_a_cpu = images // choose_batch_size(config.batch_size, "cpu")
        batches = max(batches, min(on_a_cpu, _SHORT_RUN))
    step_limits = [train.max_steps, math.ceil(batches / (train.accumulate * ranks))]
    steps = min(filter(None, step_limits), default=None)
    return Schedule(steps, seconds=60 * train.max_minutes if train.max_minutes else None)


def training_key(config: Config, source: DataSource, ranks: int = 1) -> str:
    """Return a hash that two runs share if their settings, data and Edgewise source are equal."""
    fingerprints = [source.open("train").fingerprint(), source.held_out().fingerprint()]
    if config.checkpoint:  # a fine-tuned run must never be mistaken for one that started afresh
        fingerprints.append(config.checkpoint)
    if config.batch_size is None:  # small crops double the default batch, but not a given one
        fingerprints.append("default batch")
    return _digest([code_digest(), _weight_settings(config, ranks), *fingerprints])


def _weight_settings(config: Config, ranks: int) -> dict[str, str]:
    """Return the settings that affect the trained weights, as text by dotted key."""
    settings = {
        key: value
        for key, value in flat_settings(config).items()
        if key.startswith(_WEIGHT_KEYS + _DATA_KEYS) and not key.startswith(_EXCEPTIONS)
    }
    settings["device"] = choose_device(config.device).type
    settings["batch_size"] = str(choose_batch_size(config.batch_size, settings["device"]))
    settings["train.processes"] = str(ranks if ranks > 1 else config.train.processes)
    return settings


def flat_settings(config: Config) -> dict[str, str]:
    """Return the config's values that concern training, as text by dotted key."""
    pairs = _flatten(asdict(config))
    return {key: value for key, value in pairs if not key.startswith(("target.", "task.", "aws."))}


def _flatten(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", redact(str(value))


def _layers_digest(model: Model, policy: ResizePolicy) -> str:
    shapes = [(name, tensor.shape) for name, tensor in model.state_dict().items()]
    return _digest([policy.describe(), shapes])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]

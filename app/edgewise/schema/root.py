"""The keys that belong to no group."""

from dataclasses import dataclass
from typing import Annotated, Any

from edgewise.schema.base import (
    Component,
    Count,
    Fraction,
    OptionalCount,
    OptionalPath,
    ProtocolName,
    Seed,
)
from edgewise.schema.components import LoaderConfig, TargetConfig
from edgewise.schema.rules import (
    POSITIVE,
    WIDTH_AND_HEIGHT,
    at_least,
    between,
    multiple_of,
    one_of,
)
from edgewise.schema.tasks import TaskConfig


@dataclass
class AwsConfig:
    region: OptionalPath
    role: OptionalPath
    bucket: OptionalPath
    prefix: str


@dataclass
class TrainConfig:
    epochs: OptionalCount
    max_steps: OptionalCount
    max_minutes: Annotated[float | None, POSITIVE]
    default_epochs: Count
    lr: Annotated[float, POSITIVE]
    pretrained_lr_factor: Annotated[float, at_least(0)]
    weight_decay: Annotated[float, at_least(0)]
    mixed_precision: bool | None
    eval_every: OptionalCount
    protocol: ProtocolName
    patience: OptionalCount
    accumulate: Count
    processes: Annotated[int, between(1, 256)]
    compile: bool
    max_skipped_steps: Annotated[int, at_least(0)]
    checkpoint_every: OptionalCount
    checkpoint_to: OptionalPath
    resume: OptionalPath
    empty_images: Annotated[str, one_of("auto", "keep", "drop")]
    min_keypoints: Annotated[int | None, at_least(0)]


@dataclass
class AugmentConfig:
    scale: Annotated[float, between(0, 4)]
    shift: Annotated[float, between(0, 0.5)]
    flip: Fraction
    colour: Fraction
    mosaic: Fraction


@dataclass
class BatchingConfig:
    size_divisor: Annotated[int | None, between(1, 1024)]
    shapes: Annotated[list[list[int]], WIDTH_AND_HEIGHT]
    group_by_aspect: bool


@dataclass
class Config:
    task: TaskConfig
    dataset: Component
    loader: LoaderConfig
    model: Component
    target: TargetConfig
    checkpoint: OptionalPath
    endpoint: OptionalPath
    output_dir: OptionalPath
    report: bool
    seed: Seed
    device: Annotated[str, one_of("auto", "cpu", "cuda")]
    image_size: Annotated[int | None, between(64, 4096), multiple_of(32)]
    batch_size: Annotated[int | None, between(1, 65_536)]
    train: TrainConfig
    augment: AugmentConfig
    batching: BatchingConfig
    aws: AwsConfig
    hooks: dict[str, Any]

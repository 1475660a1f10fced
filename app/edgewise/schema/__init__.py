"""The config's types and limits. Its defaults, and what each key means, are in conf/."""

from dataclasses import dataclass, field
from typing import Annotated

from edgewise.schema.rules import (
    NOT_EMPTY,
    POSITIVE,
    WIDTH_AND_HEIGHT,
    at_least,
    between,
    multiple_of,
    one_of,
)

Fraction = Annotated[float, between(0, 1)]
Count = Annotated[int, at_least(1)]
OptionalCount = Annotated[int | None, at_least(1)]
OptionalPath = Annotated[str | None, NOT_EMPTY]
Seed = Annotated[int, between(0, 2**63 - 1)]


@dataclass
class Component:
    """`_target_` names a class or function, and the other fields are its keyword arguments."""

    _target_: str


@dataclass
class TaskConfig(Component):
    name: str


@dataclass
class EvalTask(TaskConfig):
    predictions: OptionalPath
    max_detections: Annotated[int, between(1, 100_000)]
    max_drop: Fraction


@dataclass
class CompileTask(TaskConfig):
    max_drop: Fraction
    precision: Annotated[str, one_of("auto", "fp32")]
    verify: bool
    threshold: Fraction


@dataclass
class InferTask(TaskConfig):
    source: OptionalPath
    threshold: Fraction
    draw: bool


@dataclass
class CheckTask(TaskConfig):
    repair: bool
    model: bool


@dataclass
class BenchTask(TaskConfig):
    seconds: Annotated[float, POSITIVE]
    mask_stride: OptionalCount


@dataclass
class PackTask(TaskConfig):
    destination: OptionalPath
    shard_mb: Annotated[float, POSITIVE, between(0, 4000)]


@dataclass
class DemoDataset(Component):
    seed: Seed
    train_images: Annotated[int, between(1, 1_000_000)]
    val_images: Annotated[int, between(1, 1_000_000)]


@dataclass
class SplitPaths:
    images: OptionalPath
    annotations: OptionalPath


@dataclass
class RootedDataset(Component):
    root: OptionalPath
    val_fraction: Annotated[float, between(0.001, 0.9)]
    split_seed: Seed


@dataclass
class SplitFolder:
    images: OptionalPath


@dataclass
class FolderDataset(RootedDataset):
    train: SplitFolder
    val: SplitFolder


@dataclass
class CocoDataset(RootedDataset):
    train: SplitPaths
    val: SplitPaths
    box_format: Annotated[str, one_of("auto", "xywh", "xyxy", "xywh_fraction", "xyxy_fraction")]
    crowds: Annotated[str, one_of("auto", "keep", "clear")]
    size_mismatch: Annotated[str, one_of("error", "rescale", "trust_image")]
    keypoints: bool
    label_attribute: str | None


@dataclass
class LoaderConfig(Component):
    workers: Annotated[int | None, between(0, 256)]
    prefetch: Annotated[int, between(1, 64)]
    reads: Annotated[int, between(1, 256)]
    cache: Annotated[str, one_of("none", "disk", "memory", "auto")]
    memory_gb: Annotated[float | None, POSITIVE]
    disk_gb: Annotated[float, POSITIVE]


@dataclass
class Hybrid1Config(LoaderConfig):
    apply: Annotated[str, one_of("auto", "opencv", "torch")]


@dataclass
class Hybrid2Config(Hybrid1Config):
    slot_mb: Annotated[float, POSITIVE]


@dataclass
class Hybrid3Config(Hybrid1Config):
    nvjpeg: bool


@dataclass
class DenseModel(Component):
    backbone: str
    weights: Annotated[str, NOT_EMPTY]
    width: Annotated[int, between(8, 1024)]
    frozen_stages: Annotated[int | None, between(0, 4)]
    fit_aspect: bool
    nms_iou: Fraction
    masks: bool
    keypoints: bool


@dataclass
class TorchvisionModel(Component):
    stages: Annotated[int, between(1, 2)]
    masks: bool
    keypoints: bool
    backbone: str | None
    weights: Annotated[str, NOT_EMPTY]
    width: Annotated[int, between(8, 1024)]
    proposals: Annotated[int, between(8, 3000)]
    fit_aspect: bool


@dataclass
class HubModel(Component):
    name: Annotated[str, NOT_EMPTY]
    weights: Annotated[str, one_of("pretrained", "none")]


@dataclass
class ClassifierModel(Component):
    backbone: str
    weights: Annotated[str, NOT_EMPTY]
    label_smoothing: Fraction


@dataclass
class TargetConfig(Component):
    name: str
    architecture: str
    runtime: dict[str, str]
    opset: Annotated[int, between(11, 20)]
    ir_version: Annotated[int, between(6, 10)]
    providers: Annotated[list[str], one_of("tensorrt", "cuda", "cpu")]
    precisions: Annotated[list[str], one_of("fp32")]
    # A runtime with no such limits leaves these out.
    operators: list[str] | None = None
    extra_operators: list[str] = field(default_factory=list)
    static_shapes: bool = False
    max_top_k: OptionalCount = None
    resize_modes: list[str] | None = None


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
    output_dir: OptionalPath
    seed: Seed
    device: Annotated[str, one_of("auto", "cpu", "cuda")]
    image_size: Annotated[int | None, between(64, 4096), multiple_of(32)]
    batch_size: Annotated[int | None, between(1, 65_536)]
    train: TrainConfig
    augment: AugmentConfig
    batching: BatchingConfig


# A YAML file takes one by listing /schema_NAME in its defaults.
SCHEMAS: dict[str, type] = {
    "config": Config,
    "task": TaskConfig,
    "eval": EvalTask,
    "compile": CompileTask,
    "infer": InferTask,
    "check": CheckTask,
    "bench": BenchTask,
    "pack": PackTask,
    "demo": DemoDataset,
    "coco": CocoDataset,
    "folder": FolderDataset,
    "shards": RootedDataset,
    "loader": LoaderConfig,
    "hybrid1": Hybrid1Config,
    "hybrid2": Hybrid2Config,
    "hybrid3": Hybrid3Config,
    "dense": DenseModel,
    "torchvision": TorchvisionModel,
    "hub": HubModel,
    "classifier": ClassifierModel,
    "target": TargetConfig,
}

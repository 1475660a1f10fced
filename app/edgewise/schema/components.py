"""The keys of data sets, loaders, models and targets."""

from dataclasses import dataclass
from typing import Annotated

from edgewise.schema.base import Component, Count, Fraction, OptionalCount, OptionalPath, Seed
from edgewise.schema.rules import (
    NOT_EMPTY,
    POSITIVE,
    between,
    one_of,
)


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
    precisions: Annotated[list[str], one_of("fp32", "fp16", "int8")]
    cpu_only: bool
    vnni: bool
    operators: list[str] | None
    extra_operators: list[str]
    static_shapes: bool
    max_top_k: OptionalCount
    resize_modes: list[str] | None
    instance_type: str | None
    neo_device: str | None
    gpu_code: str | None
    availability: Annotated[str, one_of("current", "retiring", "discontinued", "neo_only")]
    instead: str | None


@dataclass
class EvaluationHook(Component):
    every: OptionalCount


@dataclass
class VisualiserHook(Component):
    every: Count
    images: Annotated[int, between(1, 64)]
    threshold: Fraction
    top_k: Count


@dataclass
class LoggerHook(Component):
    every: Count


@dataclass
class MlflowHook(LoggerHook):
    uri: OptionalPath
    experiment: Annotated[str, NOT_EMPTY]

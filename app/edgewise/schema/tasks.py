"""The keys of each task."""

from dataclasses import dataclass
from typing import Annotated

from edgewise.schema.base import (
    Component,
    Count,
    Fraction,
    OptionalCount,
    OptionalFraction,
    OptionalPath,
    ProtocolName,
)
from edgewise.schema.rules import (
    NOT_EMPTY,
    POSITIVE,
    between,
    one_of,
)


@dataclass
class TaskConfig(Component):
    name: str


@dataclass
class EvalTask(TaskConfig):
    predictions: OptionalPath
    classes: OptionalPath
    protocol: ProtocolName
    max_detections: Annotated[int, between(1, 100_000)]
    min_precision: OptionalFraction
    baseline: OptionalPath
    fail_inconclusive: bool
    max_drop: Fraction


@dataclass
class NeoOptions:
    framework: Annotated[str, one_of("pytorch", "onnx")]
    framework_version: str | None
    tensorrt_version: str
    cuda_version: str
    job_name: str | None
    max_seconds: Annotated[int, between(1, 86_400)]


@dataclass
class CompileTask(TaskConfig):
    max_drop: Fraction
    precision: Annotated[str, one_of("auto", "fp32", "fp16", "int8")]
    max_latency_ms: Annotated[float | None, POSITIVE]
    calibration_images: Count
    backend: Annotated[str, one_of("local", "neo")]
    neo: NeoOptions
    dry_run: bool
    verify: bool
    threshold: OptionalFraction
    min_precision: OptionalFraction


@dataclass
class InferTask(TaskConfig):
    source: OptionalPath
    threshold: OptionalFraction
    draw: bool
    classes: OptionalPath


@dataclass
class ServeTask(TaskConfig):
    host: Annotated[str, NOT_EMPTY]
    port: Annotated[int, between(0, 65_535)]
    max_body_mb: Annotated[float, POSITIVE]
    max_megapixels: Annotated[float, POSITIVE, between(0, 250)]
    max_queue: Count


@dataclass
class DeployTask(TaskConfig):
    instance_type: str | None
    instance_count: Count
    image: str | None
    delete: bool
    dry_run: bool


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

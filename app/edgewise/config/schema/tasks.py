"""The config keys of each task, with their defaults."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from edgewise.config.schema.rules import (
    NOT_EMPTY,
    ONE_OR_MORE,
    POSITIVE,
    Component,
    Count,
    Fraction,
    OptionalCount,
    OptionalFraction,
    OptionalPath,
    ProtocolName,
    at_least,
    between,
    multiple_of,
    one_of,
)

DEFAULT_MAX_DROP = 0.01
DEFAULT_MAX_CLASS_DROP = 0.05

_MaxDrop = Annotated[
    Fraction,
    "The largest allowed loss in mAP, or in a classifier's top-1 accuracy. With 0.01, the gate "
    "fails if mAP falls from 0.50 to below 0.49.",
]
_MaxClassDrop = Annotated[
    Fraction,
    "The largest allowed loss in any one class's score. A class fails the gate if its loss "
    "exceeds this limit by more than chance explains.",
]
_MinPrecision = Annotated[
    OptionalFraction,
    "Tune each class's threshold for the most recall at this precision. null tunes for the best "
    "F1.",
]
_Threshold = Annotated[
    OptionalFraction,
    "The lowest confidence to keep, as one value for all classes. A class that is switched off "
    "stays off. null uses the model's tuned thresholds. An imported .onnx file uses its makers' "
    "default, such as 0.25 for Ultralytics. Any other model with no tuned thresholds uses 0.3.",
]
_Classes = Annotated[
    OptionalPath,
    "A classes_dict.json that names the classes, for an endpoint that returns only probabilities.",
]
_DryRun = Annotated[bool, "Print the requests to AWS and send nothing."]
_AllowUnverified = Annotated[
    bool, "Accept a bundle that was built without the gate, or gated on too little data."
]
_InstanceType = Annotated[
    str | None,
    "The SageMaker instance type. null uses the type of the bundle's target. With task=deploy, an "
    "update keeps the current type if the bundle suits it.",
]
_Image = Annotated[
    str | None,
    "The URI of the container image. null uses Edgewise's default. With task=deploy, an update "
    "keeps any image that you named before.",
]


@dataclass
class TaskConfig(Component):
    """The config keys of every task. `_target_` names the task's `run` function."""

    name: str


@dataclass
class EvalTask(TaskConfig):
    """The config keys of `task=eval`."""

    predictions: Annotated[OptionalPath, "A COCO results file to score in place of a model."] = None
    classes: _Classes = None
    protocol: Annotated[
        ProtocolName,
        "The rules for scoring. coco is mAP over IoU 0.5 to 0.95. voc and voc07 are Pascal VOC's "
        "AP at IoU 0.5. proposals is the recall of boxes, whatever their class.",
    ] = "coco"
    max_detections: Annotated[
        int | None,
        between(1, 100_000),
        "Score at most this many detections in each image. null is 100, or more if an image has "
        "over 75 labelled objects.",
    ] = None
    min_precision: _MinPrecision = None
    baseline: Annotated[
        OptionalPath,
        "Gate the model against this baseline: an earlier run's folder, an .onnx detector or "
        "zoo://NAME. The command exits with status 3 if the model is worse by more than the "
        "limits.",
    ] = None
    fail_inconclusive: Annotated[
        bool,
        "Also exit with status 3 when the scores are too noisy to tell whether a loss against "
        "task.baseline is above its limit.",
    ] = False
    max_drop: _MaxDrop = DEFAULT_MAX_DROP
    max_class_drop: _MaxClassDrop = DEFAULT_MAX_CLASS_DROP
    split: Annotated[str, one_of("val", "test", "train"), "The images to score."] = "val"


@dataclass
class NeoOptions:
    """The config keys under `task.neo`."""

    framework: Annotated[
        str, one_of("pytorch", "onnx"), "The form in which Neo gets the model."
    ] = "pytorch"
    framework_version: Annotated[
        str | None,
        "The PyTorch version for Neo. null is 2.0 for a SageMaker instance, but 1.8 for ml_inf1, a "
        "Jetson or a Raspberry Pi.",
    ] = None
    tensorrt_version: Annotated[str, "The Jetson's version of TensorRT."] = "7.1.3"
    cuda_version: Annotated[str, "The Jetson's version of CUDA."] = "10.2"
    job_name: Annotated[str | None, "The Neo job's name. null makes a new name."] = None
    max_seconds: Annotated[int, between(1, 86_400), "The Neo job's time limit."] = 900


@dataclass
class CompileTask(TaskConfig):
    """The config keys of `task=compile`."""

    max_drop: _MaxDrop = DEFAULT_MAX_DROP
    precision: Annotated[
        str,
        one_of("auto", "fp32", "fp16", "int8"),
        "The bundle's precision. auto chooses among the builds that pass the gate. For host, or a "
        "CPU target with this machine's architecture, auto takes the fastest. Other targets cannot "
        "be timed here, so auto takes the first in target.precisions, which is usually the most "
        "compact.",
    ] = "auto"
    max_latency_ms: Annotated[
        float | None,
        POSITIVE,
        "The largest allowed median time in milliseconds from an encoded image to its result. If "
        "the target cannot be timed on this machine, the bundle's verify.py checks the limit on "
        "the device.",
    ] = None
    calibration_images: Annotated[
        Count,
        "The number of training images or video frames that calibrate int8. Up to 16 of them are "
        "also used to check for overflow in fp16.",
    ] = 64
    backend: Annotated[
        str,
        one_of("local", "neo"),
        "local builds on this machine, and neo builds with SageMaker Neo.",
    ] = "local"
    neo: NeoOptions = field(default_factory=NeoOptions)
    dry_run: _DryRun = False
    verify: Annotated[bool, "Run the gate. With false, the bundle is marked unverified."] = True
    threshold: Annotated[
        OptionalFraction,
        "One confidence threshold for all of the bundle's classes. null tunes a threshold for each "
        "class, or keeps the checkpoint's thresholds if you set task.source.",
    ] = None
    min_precision: _MinPrecision = None
    runtime: Annotated[
        str,
        NOT_EMPTY,
        "The library that runs the bundle: auto, onnxruntime, tensorrt, openvino or ncnn.",
    ] = "auto"
    max_class_drop: _MaxClassDrop = DEFAULT_MAX_CLASS_DROP
    max_search_minutes: Annotated[
        float | None,
        POSITIVE,
        "The minutes that task.precision=auto may spend on other builds after it has scored fp32. "
        "The first build at each precision is never skipped for time. null sets no limit.",
    ] = 5
    allow_unverified: _AllowUnverified = False
    samples: Annotated[
        int,
        between(0, 100),
        "Put this many validation photos in the bundle for verify.py, without names or metadata.",
    ] = 0
    source: Annotated[
        Any,
        ONE_OR_MORE,
        "Videos or images to gate on when you have no labels. The gate then checks that the build "
        "finds the same objects as the checkpoint.",
    ] = None
    only: Annotated[
        Any,
        ONE_OR_MORE,
        "Gate only these classes, and switch the others off in the bundle: [cat,dog]. This key "
        "needs task.source.",
    ] = None


@dataclass
class InferTask(TaskConfig):
    """The config keys of `task=infer`."""

    source: Annotated[
        Any,
        ONE_OR_MORE,
        "What to predict on: files, a folder, a glob, an s3:// prefix, a camera's number or a "
        "stream's URL. demo is a generated video. null uses eight validation images.",
    ] = None
    threshold: _Threshold = None
    draw: Annotated[bool, "Save the images and videos with their detections drawn."] = True
    classes: _Classes = None
    thresholds: Annotated[
        dict[str, float], "Override the threshold of the classes that you name: {cat:0.5}."
    ] = field(default_factory=dict)
    only: Annotated[Any, ONE_OR_MORE, "Keep only these classes: [cat,dog]."] = None
    agnostic_nms: Annotated[
        bool, "Where boxes of two classes have an IoU above 0.6, keep only the higher score."
    ] = False
    stride: Annotated[Count, "Use only every Nth frame of a video."] = 1
    threads: Annotated[
        int | None, between(1, 1024), "The number of CPU threads that run the model."
    ] = None
    track: Annotated[bool, "Give each object in a video an id. Lines and zones turn this on."] = (
        False
    )
    lines: Annotated[
        dict[str, Any],
        "Count the objects that cross these named lines: {door:[x1,y1,x2,y2]}. Coordinates are "
        "pixels, or fractions of the frame if all are from 0 to 1.",
    ] = field(default_factory=dict)
    zones: Annotated[
        dict[str, Any],
        "Count the objects in these named polygons, and how long they stay: {bay:[x,y,x,y,...]}.",
    ] = field(default_factory=dict)
    anchor: Annotated[
        str,
        one_of("bottom", "centre"),
        "The point of a box that must cross a line or enter a zone. bottom is the middle of the "
        "box's bottom edge. Use centre if the camera looks straight down.",
    ] = "bottom"
    ground: Annotated[
        Any,
        "Measure speeds. Give four or more points on the ground, each with its x,y in the frame "
        "and its X,Y in metres: [[x,y,X,Y],...].",
    ] = None
    expected: Annotated[
        dict[str, Any], "The true counts, to check the run against: {door:{left:3,right:5}}."
    ] = field(default_factory=dict)
    max_count_error: Annotated[
        float,
        at_least(0),
        "Exit with status 3 if a line's or zone's count differs from task.expected by more than "
        "this share of the true count.",
    ] = 0.05
    fps: Annotated[
        float | None, POSITIVE, "The frame rate of a source that has no timestamps. null is 25."
    ] = None
    edit: Annotated[bool, "Serve a page for drawing lines and zones, and run no model."] = False
    max_lost_seconds: Annotated[
        float, POSITIVE, "The seconds that a hidden object keeps its id."
    ] = 2
    mot: Annotated[bool, "Also save the tracks in MOT format."] = False
    max_seconds: Annotated[float | None, POSITIVE, "Stop watching after this many seconds."] = None
    view: Annotated[
        int | None, between(0, 65_535), "Show the video live in a browser, on this port."
    ] = None
    view_host: Annotated[str, NOT_EMPTY, "The address that the live view listens on."] = "127.0.0.1"


@dataclass
class LabelTask(TaskConfig):
    """The config keys of `task=label`."""

    source: Annotated[
        Any,
        ONE_OR_MORE,
        "The images or videos to label: files, a folder, a glob or an s3:// prefix.",
    ] = None
    format: Annotated[
        str,
        one_of("coco", "yolo", "cvat", "label_studio"),
        "The format in which the labels are written.",
    ] = "coco"
    pick: Annotated[
        OptionalCount,
        "Label only this many images, choosing those that would teach the model most.",
    ] = None
    threshold: _Threshold = None
    stride: Annotated[
        OptionalCount, "Label every Nth frame of a video. null labels one frame a second."
    ] = None
    agnostic_nms: Annotated[
        bool | None,
        "When to remove the weaker of two overlapping boxes. null removes it if the boxes are "
        "nearly the same, or are nested and of one class. true also removes it at any IoU above "
        "0.6. false removes it only if the boxes coincide and are of one class.",
    ] = None
    track: Annotated[
        bool,
        "Track objects through a video's nearby frames, to add missed labels and correct classes.",
    ] = True


@dataclass
class MasksTask(TaskConfig):
    """The config keys of `task=masks`."""

    sam: Annotated[
        str, NOT_EMPTY, "The Segment Anything model: a huggingface.co repository, or a folder."
    ] = "facebook/sam-vit-base"


@dataclass
class ServeTask(TaskConfig):
    """The config keys of `task=serve`."""

    host: Annotated[str, NOT_EMPTY, "The address to listen on."] = "127.0.0.1"
    port: Annotated[int, between(0, 65_535), "The port. 0 takes any free port."] = 8080
    max_body_mb: Annotated[float, POSITIVE, "The largest request that is accepted, in MB."] = 6
    max_megapixels: Annotated[
        float, POSITIVE, between(0, 250), "The largest image that is accepted, in megapixels."
    ] = 64
    max_queue: Annotated[
        Count, "The most requests that may wait or run at once. Further requests get status 503."
    ] = 32


@dataclass
class ServerlessOptions:
    """The config keys under `task.serverless`."""

    memory_mb: Annotated[
        int | None,
        between(1024, 6144),
        multiple_of(1024),
        "Make the endpoint serverless, with this many MB of memory. A new serverless endpoint gets "
        "2048 unless you set this key.",
    ] = None
    max_concurrency: Annotated[
        int | None,
        between(1, 200),
        "Make the endpoint serverless, and let it take this many requests at once. A new "
        "serverless endpoint takes 5 unless you set this key.",
    ] = None


@dataclass
class AutoscalingOptions:
    """The config keys under `task.autoscaling`."""

    min: Annotated[
        OptionalCount,
        "The fewest instances. null keeps an existing minimum, or else uses the instance count.",
    ] = None
    max: Annotated[OptionalCount, "The most instances. Setting this key turns autoscaling on."] = (
        None
    )
    invocations_per_minute: Annotated[
        OptionalCount,
        "The requests a minute to aim for on each instance. The value for new autoscaling is 300 "
        "unless you set this key.",
    ] = None

    @property
    def is_set(self) -> bool:
        """Whether the user asked for autoscaling."""
        return bool(self.min or self.max or self.invocations_per_minute)


@dataclass
class DeployTask(TaskConfig):
    """The config keys of `task=deploy`. An existing endpoint keeps any setting not given."""

    instance_type: _InstanceType = None
    instance_count: Annotated[
        Count, "The number of instances. If you leave this out, an update keeps the current number."
    ] = 1
    image: _Image = None
    delete: Annotated[bool, "Delete the endpoint, with its config and model."] = False
    dry_run: _DryRun = False
    preview: Annotated[bool, "Print what would change in the endpoint, and change nothing."] = False
    verify: Annotated[
        bool, "Check the model on a temporary endpoint before any user can reach it."
    ] = True
    score: Annotated[
        bool | None,
        "Also put the temporary endpoint through the gate, on the whole validation set. null does "
        "so only for a bundle that Neo built.",
    ] = None
    max_drop: _MaxDrop = DEFAULT_MAX_DROP
    max_class_drop: _MaxClassDrop = DEFAULT_MAX_CLASS_DROP
    ami: Annotated[
        OptionalPath,
        "SageMaker's InferenceAmiVersion. null chooses an AMI whose driver supports CUDA 12.",
    ] = None
    serverless: ServerlessOptions = field(default_factory=ServerlessOptions)
    autoscaling: AutoscalingOptions = field(default_factory=AutoscalingOptions)
    allow_unverified: _AllowUnverified = False


@dataclass
class TransformTask(TaskConfig):
    """The config keys of `task=transform`."""

    source: Annotated[OptionalPath, "The s3:// prefix of the images."] = None
    destination: Annotated[
        OptionalPath, "The s3:// prefix for the results. null uses aws.bucket and aws.prefix."
    ] = None
    instance_type: _InstanceType = None
    instance_count: Annotated[Count, "The number of instances that share the images."] = 1
    image: _Image = None
    dry_run: _DryRun = False
    allow_unverified: _AllowUnverified = False


@dataclass
class CheckTask(TaskConfig):
    """The config keys of `task=check`."""

    repair: Annotated[bool, "Also write a repaired COCO copy of the labels."] = False
    model: Annotated[
        bool, "Also export the untrained model, to check that the target can run it."
    ] = True


@dataclass
class BenchTask(TaskConfig):
    """The config keys of `task=bench`."""

    seconds: Annotated[float, POSITIVE, "The length of each measurement, in seconds."] = 3
    mask_stride: Annotated[
        OptionalCount,
        "Also time the drawing of masks. 4 draws them at a quarter of the image's width and "
        "height.",
    ] = None


@dataclass
class PackTask(TaskConfig):
    """The config keys of `task=pack`."""

    destination: Annotated[
        OptionalPath,
        "An empty folder or s3:// prefix for the shards. null is shards/ in the run's folder.",
    ] = None
    shard_mb: Annotated[
        float, POSITIVE, between(0, 4000), "The largest size of one tar file, in MB."
    ] = 256

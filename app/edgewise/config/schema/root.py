"""The top-level config keys, and those under `aws`, `train`, `augment` and `batching`."""

from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from edgewise.config.schema.components import LoaderConfig, TargetConfig
from edgewise.config.schema.rules import (
    ONE_OR_MORE,
    POSITIVE,
    TILES,
    WIDTH_AND_HEIGHT,
    Component,
    Count,
    Fraction,
    OptionalCount,
    OptionalFraction,
    OptionalPath,
    ProtocolName,
    Seed,
    at_least,
    between,
    multiple_of,
    one_of,
)
from edgewise.config.schema.tasks import TaskConfig

NAMED_TEACHERS = ("backbone", "dinov2")  # any other `train.teacher` is a checkpoint

_Task = TypeVar("_Task", bound=TaskConfig)


@dataclass
class AwsConfig:
    """The config keys under `aws`, which apply to S3 and to every SageMaker resource."""

    region: Annotated[OptionalPath, "The AWS region. null uses your AWS profile's region."] = None
    role: Annotated[OptionalPath, "SageMaker's execution role. null uses your current role."] = None
    bucket: Annotated[
        OptionalPath, "The bucket for uploads. null is SageMaker's default bucket."
    ] = None
    prefix: Annotated[str, "The prefix for uploads within the bucket."] = "edgewise"
    anonymous: Annotated[bool, "Reach S3 with no credentials, for a public bucket."] = False
    requester_pays: Annotated[bool, "Agree to pay for requests to a requester-pays bucket."] = False
    kms_key: Annotated[OptionalPath, "The KMS key that encrypts uploads, outputs and volumes."] = (
        None
    )
    subnets: Annotated[Any, ONE_OR_MORE, "The VPC subnets for jobs and endpoints: [a,b]."] = None
    security_groups: Annotated[Any, ONE_OR_MORE, "The VPC's security groups: [a,b]."] = None
    tags: Annotated[dict[str, str], "Tags for every SageMaker resource: {team:vision}."] = field(
        default_factory=dict
    )
    environment: Annotated[
        dict[str, str], "Environment variables for every SageMaker container: {NAME:value}."
    ] = field(default_factory=dict)


@dataclass
class TrainConfig:
    """The config keys under `train`. Training ends at the first limit that is reached."""

    epochs: Annotated[OptionalCount, "End training after this many epochs."] = None
    max_steps: Annotated[OptionalCount, "End training after this many steps."] = None
    max_minutes: Annotated[float | None, POSITIVE, "End training after this many minutes."] = None
    max_latency_ms: Annotated[
        float | None,
        POSITIVE,
        "A budget in milliseconds for one image. Before training, Edgewise shrinks a dense "
        "detector's input until the fp32 network takes at most 70% of the budget on this machine's "
        "CPU. The rest is left for decoding, resizing and NMS. The budget is ignored if you set "
        "image_size or checkpoint.",
    ] = None
    default_epochs: Annotated[
        Count,
        "The number of epochs if you set none of train.epochs, train.max_steps and "
        "train.max_minutes. It is multiplied by 3 for model.size=tiny and small. On CUDA, it is "
        "multiplied by 4 for a YOLOX size, unless you fine-tune a checkpoint. It is also doubled "
        "if training uses crops of 224 pixels or less (augment.crop).",
    ] = 30
    optimizer: Annotated[
        str,
        one_of("auto", "adamw", "muon"),
        "muon trains hidden convolutions with Muon, and other layers with AdamW. auto chooses muon "
        "for a dense detector of any model.size but base, and adamw for every other model.",
    ] = "auto"
    lr: Annotated[float, POSITIVE, "The peak learning rate."] = 0.004
    pretrained_lr_factor: Annotated[
        float, at_least(0), "Pretrained layers learn at train.lr multiplied by this factor."
    ] = 0.5
    weight_decay: Annotated[float, at_least(0), "The decoupled weight decay."] = 0.05
    mixed_precision: Annotated[
        bool | None, "Train in mixed precision. null does so if the hardware supports it."
    ] = None
    eval_every: Annotated[
        OptionalCount,
        "The number of epochs between evaluations. null evaluates after each quarter of the run, "
        "but may skip a quarter to keep evaluation within a tenth of the run's time.",
    ] = None
    protocol: Annotated[
        ProtocolName,
        "The rules for scoring during training. task=eval describes them under task.protocol.",
    ] = "coco"
    patience: Annotated[
        OptionalCount, "Stop early after this many evaluations in a row bring no better score."
    ] = None
    accumulate: Annotated[Count, "The number of batches whose gradients make up one step."] = 1
    processes: Annotated[int, between(1, 256), "The number of processes, one for each GPU."] = 1
    compile: Annotated[bool, "Run the backbone through torch.compile."] = False
    max_skipped_steps: Annotated[
        int,
        at_least(0),
        "A step whose loss is NaN or infinite is skipped. The run fails if more than this many of "
        "the last 1,000 steps were skipped.",
    ] = 10
    checkpoint_every: Annotated[
        OptionalCount,
        "The number of steps between snapshots, which are the files that a stopped run resumes "
        "from. null saves a snapshot every three minutes.",
    ] = None
    checkpoint_to: Annotated[
        OptionalPath, "A folder or s3:// prefix for the snapshots. null uses the run's folder."
    ] = None
    resume: Annotated[
        OptionalPath, "Continue a stopped run. Give that run's folder, or its train.checkpoint_to."
    ] = None
    empty_images: Annotated[
        str,
        one_of("auto", "keep", "drop"),
        "keep trains on images that have no usable label, as background, and drop leaves them out. "
        "auto means drop for a keypoint model, and keep for other models.",
    ] = "auto"
    min_keypoints: Annotated[
        int | None,
        at_least(0),
        "For a keypoint model, an image with fewer visible keypoints than this counts as empty "
        "(see train.empty_images). null is 10, or proportionally fewer for a skeleton of under 17 "
        "points.",
    ] = None
    teacher: Annotated[
        OptionalPath,
        "Distil a teacher's features into a dense detector. Give another dense detector's "
        "checkpoint, or dinov2 for DINOv2-small, or backbone for the pretrained backbone before "
        "pruning.",
    ] = None


@dataclass
class AugmentConfig:
    """The config keys under `augment`, which decide how training images are varied."""

    scale: Annotated[
        float | None,
        between(0, 4),
        "Zoom in or out by a factor of up to 1 + scale. null is 0.3 at first. For model=dense, "
        "dense_mask and dense_keypoint, it then grows to 0.7 by epoch 60.",
    ] = None
    shift: Annotated[
        float, between(0, 0.5), "Shift an image by up to this share of its width and height."
    ] = 0.05
    flip: Annotated[Fraction, "The chance of a horizontal flip."] = 0.5
    colour: Annotated[
        Fraction, "The strength of jitter in brightness, contrast, saturation and tint."
    ] = 0.2
    mosaic: Annotated[
        OptionalFraction,
        "The chance that a batch becomes mosaics, each made from quarters of the batch's images. "
        "null is 0 at first. For model=dense, dense_mask and dense_keypoint, it then grows to 0.5 "
        "by epoch 60.",
    ] = None
    mosaic_until: Annotated[
        Fraction, "Stop making mosaics once this share of the run has passed."
    ] = 0.8
    rotate: Annotated[float, between(0, 180), "Rotate by up to this many degrees, either way."] = 0
    flip_vertical: Annotated[Fraction, "The chance of a vertical flip."] = 0
    copy_paste: Annotated[Fraction, "The chance that another image's objects are pasted in."] = 0
    crop: Annotated[
        int | None,
        between(0, 4096),
        multiple_of(32),
        "Train on crops of this many pixels a side, cut after the image is resized for the model. "
        "0 trains on whole images, or on crops of one tile's size if the model has tiles. With "
        "null, Edgewise crops if it chose a large image_size because the objects are small.",
    ] = None
    repeat_below: Annotated[
        Fraction,
        "Show rare classes more often. An image is used sqrt(repeat_below / share) times an "
        "epoch, rounded and at least once, where share is the fraction of images that show its "
        "rarest class. With 0.1, a class in 4% of the images is shown twice, and a class in 5% "
        "once.",
    ] = 0


@dataclass
class BatchingConfig:
    """The config keys under `batching`. By default, a batch is padded to the whole input."""

    size_divisor: Annotated[
        int | None,
        between(1, 1024),
        "Pad a batch's width and height only up to a multiple of this many pixels. null pads every "
        "batch to the model's whole input.",
    ] = None
    shapes: Annotated[
        list[list[int]],
        WIDTH_AND_HEIGHT,
        "Pad each batch to the smallest [width,height] in this list that holds its images: "
        "[[320,256],[256,320]].",
    ] = field(default_factory=list)
    group_by_aspect: Annotated[bool, "Batch images of similar shape, to pad less."] = False


@dataclass
class Config:
    """The whole config of one run."""

    task: TaskConfig
    dataset: Component
    loader: LoaderConfig
    model: Component
    target: TargetConfig
    checkpoint: Annotated[
        OptionalPath,
        "The model to use or fine-tune. Give a run's folder, a weights file, a bundle, a "
        "model.tar.gz, zoo://yolox_nano, hf://owner/name, or an .onnx detector that Ultralytics or "
        "YOLOX exported.",
    ] = None
    endpoint: Annotated[
        OptionalPath, "A SageMaker endpoint's name, or the http:// URL of a served model."
    ] = None
    output_dir: Annotated[
        OptionalPath, "The run's folder. null makes a new folder under outputs/."
    ] = None
    report: Annotated[bool, "Write report.html."] = True
    seed: Annotated[
        Seed, "The seed for initial weights, image order, augmentation and confidence intervals."
    ] = 0
    device: Annotated[
        str,
        one_of("auto", "cpu", "cuda"),
        "The device that torch runs on. auto is cuda if the machine has an NVIDIA GPU, and "
        "otherwise cpu. If torch cannot use that GPU, the run stops with an error.",
    ] = "auto"
    image_size: Annotated[
        int | None,
        between(64, 4096),
        multiple_of(32),
        "The longer side of the model's input, in pixels. With null, a new dense detector chooses "
        "a size that suits the labelled objects, and any other model uses its own default.",
    ] = None
    batch_size: Annotated[
        int | None,
        between(1, 65_536),
        "The number of images in each process's batch. The default is 4 on a CPU and 16 on CUDA. "
        "A YOLOX model trains with 8 on a CPU and 16 on CUDA. Any model that trains on crops of "
        "224 pixels or less (augment.crop) trains with 8 on a CPU and 32 on CUDA.",
    ] = None
    train: TrainConfig = field(default_factory=TrainConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    batching: BatchingConfig = field(default_factory=BatchingConfig)
    aws: AwsConfig = field(default_factory=AwsConfig)
    hooks: dict[str, Any] = field(default_factory=dict)
    tiles: Annotated[
        str,
        TILES,
        "Cut large images into tiles of up to this many pixels a side, and run the model on each "
        "tile. false shrinks each image to fit the input instead. With auto, a trained model keeps "
        "its tiling, and a new dense detector uses tiles only if its objects are very small.",
    ] = "auto"

    def task_as(self, schema: type[_Task]) -> _Task:
        """Return the `task` section, typed as the schema of the task that is running."""
        assert isinstance(self.task, schema)
        return self.task

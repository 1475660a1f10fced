"""The config keys of data sets, loaders, models, targets and hooks, with their defaults."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from edgewise.config.schema.rules import (
    NOT_EMPTY,
    ONE_OR_MORE,
    POSITIVE,
    VALUE_RANGE,
    Component,
    Count,
    Fraction,
    OptionalCount,
    OptionalFraction,
    OptionalPath,
    Seed,
    between,
    one_of,
)

DEFAULT_BACKBONE = "resnet18.a1_in1k"

_Weights = Annotated[
    str,
    NOT_EMPTY,
    "The weights to start from: pretrained, none for random weights, or a local or s3:// file.",
]
_HubWeights = Annotated[
    str, one_of("pretrained", "none"), "The weights to start from. none is random."
]
_BOX_LAYOUTS = ("xywh", "xyxy", "cxcywh", "xxyy", "yxyx")
_FitAspect = Annotated[bool, "Give the input the training images' aspect ratio. false is square."]
_Width = Annotated[int, between(8, 1024), "The number of channels in the FPN and the heads."]
_Apply = Annotated[
    str,
    one_of("auto", "opencv", "torch"),
    "The library that resizes and augments images. auto is torch on CUDA, and otherwise OpenCV.",
]


@dataclass
class DemoDataset(Component):
    """The config keys of `dataset=demo`."""

    seed: Annotated[Seed, "The seed of the generated pictures."] = 0
    train_images: Annotated[int, between(1, 1_000_000), "The number of training images."] = 256
    val_images: Annotated[int, between(1, 1_000_000), "The number of validation images."] = 48


@dataclass
class SplitPaths:
    """The paths of one split's images and labels. An unset path is found automatically."""

    images: Annotated[
        OptionalPath,
        "This split's image folder, absolute or relative to dataset.root. null searches for it.",
    ] = None
    annotations: Annotated[
        OptionalPath, "The path of this split's labels. null searches for them."
    ] = None


@dataclass
class RootedDataset(Component):
    """The config keys of every data set that is read from `dataset.root`."""

    root: Annotated[
        Any,
        ONE_OR_MORE,
        "Where the data is: a folder, archive, data.yaml or s3:// prefix. [A,B] joins two sets.",
    ] = None
    val_fraction: Annotated[
        float,
        between(0.001, 0.9),
        "If the data has no separate validation split, this share of the training images is held "
        "out for validation.",
    ] = 0.2
    split_seed: Annotated[
        Seed, "The seed that chooses which images dataset.val_fraction holds out."
    ] = 0
    group_similar: Annotated[
        bool,
        "When holding out images, keep near-duplicates and neighbouring video frames together.",
    ] = True
    split_version: Annotated[
        int,
        between(1, 2),
        "Edgewise records this number to repeat a trained model's split. Leave it unchanged.",
    ] = 2
    classes: Annotated[Any, ONE_OR_MORE, "Keep only these classes: [cat,dog]."] = None
    rename: Annotated[dict[str, str], "Rename or merge classes: {old:new}."] = field(
        default_factory=dict
    )
    range: Annotated[
        Any,
        VALUE_RANGE,
        "The values of 16-bit or float pixels that become black and white. Give [low,high], auto "
        "to measure the training images, or full for all 16 bits. If this key is null, a new model "
        "uses auto for 16-bit images and refuses float images. A trained model predicts with the "
        "range in its checkpoint by default.",
    ] = None


@dataclass
class SplitFolder:
    """The path of one split of `dataset=folder`. If it is unset, it is found automatically."""

    images: Annotated[
        OptionalPath, "This split's folder, with a subfolder for each class. null searches for it."
    ] = None


@dataclass
class FolderDataset(RootedDataset):
    """The config keys of `dataset=folder`."""

    train: SplitFolder = field(default_factory=SplitFolder)
    val: SplitFolder = field(default_factory=SplitFolder)
    test: SplitFolder = field(default_factory=SplitFolder)


@dataclass
class CocoDataset(RootedDataset):
    """The config keys of `dataset=coco`, which reads labels in every supported format."""

    train: SplitPaths = field(default_factory=SplitPaths)
    val: SplitPaths = field(default_factory=SplitPaths)
    box_format: Annotated[
        str,
        one_of("auto", *_BOX_LAYOUTS, *(f"{layout}_fraction" for layout in _BOX_LAYOUTS)),
        "The order of a box's four numbers in the labels. The ending _fraction means fractions of "
        "the image instead of pixels. Set this key when an error asks for it.",
    ] = "auto"
    crowds: Annotated[
        str,
        one_of("auto", "keep", "clear"),
        "Labels marked iscrowd are neither learnt nor scored. keep accepts the marks, and clear "
        "reads those labels as single objects. auto is like keep, but stops with an error if an "
        "export seems to have marked every mask as a crowd.",
    ] = "auto"
    size_mismatch: Annotated[
        str,
        one_of("error", "rescale", "trust_image"),
        "What to do when an image is not the size that its labels state. error stops the run, "
        "rescale scales the labels to the image, and trust_image leaves the coordinates as they "
        "are.",
    ] = "error"
    keypoints: Annotated[
        bool,
        "Read person_keypoints_*.json in preference to instances_*.json. Choosing a keypoint model "
        "turns this on.",
    ] = False
    label_attribute: Annotated[
        str | None,
        "The name of the field that holds the class: a table's column, a VIA attribute, or a "
        "labelling job in a Ground Truth manifest.",
    ] = None
    test: SplitPaths = field(default_factory=SplitPaths)
    format: Annotated[
        str,
        NOT_EMPTY,
        "The label format to read when dataset.root holds several: coco, ground_truth, voc, dota, "
        "yolo, cvat, label_studio, labelme, supervisely, createml, imagefolder, parquet, mot, "
        "kitti, csv or via.",
    ] = "auto"
    masks: Annotated[
        str | None,
        one_of("instances", "classes"),
        "Read the labels from PNG masks. With instances, each pixel value is one object. With "
        "classes, each pixel value is one class.",
    ] = None
    columns: Annotated[
        Any,
        ONE_OR_MORE,
        "Name the columns of a table or of a YOLO label file, in order: [class,cx,cy,w,h,degrees].",
    ] = None


@dataclass
class LoaderConfig(Component):
    """The config keys of every loader."""

    workers: Annotated[
        int | None,
        between(0, 256),
        "The number of threads or processes that load images. null is one for each core, up to 16. "
        "0 starts no worker process.",
    ] = None
    prefetch: Annotated[int, between(1, 64), "The number of batches to prepare ahead."] = 2
    reads: Annotated[int, between(1, 256), "The number of S3 requests in flight."] = 32
    cache: Annotated[
        str,
        one_of("none", "disk", "memory", "auto"),
        "disk keeps files from S3 on disk, and memory keeps decoded images in memory. auto keeps "
        "files from S3 on disk, and also keeps the decoded images if they all fit in "
        "loader.memory_gb.",
    ] = "auto"
    memory_gb: Annotated[
        float | None,
        POSITIVE,
        "The most GB of decoded images to cache. null is a quarter of the machine's memory.",
    ] = None
    disk_gb: Annotated[
        float,
        POSITIVE,
        "The size in GB of each of two disk caches. One holds images from S3, and the other holds "
        "videos, models and unpacked archives.",
    ] = 20


@dataclass
class Hybrid1Config(LoaderConfig):
    """The config keys of `loader=hybrid1`."""

    apply: _Apply = "auto"


@dataclass
class Hybrid2Config(Hybrid1Config):
    """The config keys of `loader=hybrid2`."""

    slot_mb: Annotated[
        float,
        POSITIVE,
        "The largest decoded image, in MB, that a worker passes through shared memory. Larger "
        "images go through a pipe.",
    ] = 16


@dataclass
class Hybrid3Config(Hybrid1Config):
    """The config keys of `loader=hybrid3`."""

    apply: _Apply = "opencv"
    nvjpeg: Annotated[bool, "Decode whole batches on the GPU."] = False


@dataclass
class DenseModel(Component):
    """The config keys of `model=dense`, `dense_mask` and `dense_keypoint`."""

    backbone: Annotated[
        str | None,
        "The name of a timm model to use in place of the default YOLOX network. With null, "
        "model.size=tiny, small and base use ResNet-18.",
    ] = None
    weights: _Weights = "pretrained"
    width: Annotated[
        int | None,
        between(8, 1024),
        "The number of channels in the FPN and the heads. null is 32 for model.size=tiny, 48 for "
        "small and 64 for base. A YOLOX size has a fixed width.",
    ] = None
    frozen_stages: Annotated[
        int | None,
        between(0, 4),
        "Freeze the backbone's stem and this many of its stages. 0 freezes nothing, not even the "
        "stem. null is 1 when a pretrained backbone trains on a CPU, and otherwise 0.",
    ] = None
    fit_aspect: _FitAspect = True
    nms_iou: Annotated[Fraction, "The IoU above which NMS drops the weaker box of a class."] = 0.6
    masks: Annotated[bool, "Add a mask head."] = False
    keypoints: Annotated[bool, "Add a keypoint head."] = False
    size: Annotated[
        str,
        one_of("auto", "tiny", "small", "base", "yolox_nano", "yolox_tiny", "yolox_s"),
        "The network. The yolox sizes start from COCO weights. tiny and small use a pruned "
        "ResNet-18, and base uses a whole backbone. auto is yolox_nano, or base if you set "
        "model.backbone. auto becomes small if you set model.width or model.weights=none, or if "
        "the COCO weights cannot be fetched.",
    ] = "auto"
    object_size: Annotated[
        int,
        between(4, 256),
        "The size in pixels that small objects should have in the model's input. If they would be "
        "much smaller in a 320 px input, Edgewise chooses a larger input, of up to 1,280 px. For "
        "example, with 24, objects that would be 8 px get a 960 px input. The Models page says "
        "which objects count as small. The key has no effect if you set image_size.",
    ] = 24


@dataclass
class TorchvisionModel(Component):
    """The config keys of torchvision's R-CNN and RetinaNet detectors."""

    stages: Annotated[int, between(1, 2), "1 builds RetinaNet, and 2 builds an R-CNN."] = 2
    masks: Annotated[bool, "Add a mask head."] = False
    keypoints: Annotated[bool, "Add a keypoint head."] = False
    backbone: Annotated[
        str | None, "The name of a timm model. null is torchvision's ResNet-50, trained on COCO."
    ] = None
    weights: _Weights = "pretrained"
    width: _Width = 256
    proposals: Annotated[
        int, between(8, 3000), "The number of regions that an R-CNN's second stage looks at."
    ] = 1000
    fit_aspect: _FitAspect = True


@dataclass
class HubModel(Component):
    """The config keys of `model=hub`."""

    name: Annotated[str, NOT_EMPTY, "A repository on huggingface.co, or a folder."] = (
        "facebook/detr-resnet-50"
    )
    weights: _HubWeights = "pretrained"


@dataclass
class DFineModel(Component):
    """The config keys of `model=dfine`."""

    size: Annotated[str, one_of("nano", "small"), "The size of D-FINE."] = "nano"
    name: Annotated[
        OptionalPath,
        "A folder or huggingface.co repository with a D-FINE model. null uses the COCO weights for "
        "model.size.",
    ] = None
    weights: _HubWeights = "pretrained"


@dataclass
class ClassifierModel(Component):
    """The config keys of `model=classifier`."""

    backbone: Annotated[str, "The name of any timm model."] = DEFAULT_BACKBONE
    weights: _Weights = "pretrained"
    label_smoothing: Annotated[Fraction, "The label smoothing of the cross-entropy loss."] = 0.05
    linear_probe: Annotated[
        bool,
        "For a pretrained model, first fit the last layer on frozen features. Then fine-tune the "
        "model with BatchNorm's statistics frozen.",
    ] = True


@dataclass
class TargetConfig(Component):
    """A device's profile. Keys with no default usually come from conf/target/host.yaml."""

    name: Annotated[str, "The target's name, for messages and the manifest."]
    architecture: Annotated[
        str, "The device's CPU as `uname -m` prints it. host is this machine's."
    ]
    runtime: Annotated[dict[str, str], "The versions of the device's software."]
    opset: Annotated[int, between(11, 20), "The highest ONNX opset that the device takes."]
    ir_version: Annotated[int, between(6, 10), "The highest ONNX IR version that the device takes."]
    providers: Annotated[
        list[str],
        "The ways to run the model, such as tensorrt, cuda and cpu. The bundle tries them in "
        "order.",
    ]
    precisions: Annotated[
        list[str],
        one_of("fp32", "fp16", "int8"),
        "The precisions that task.precision=auto tries, with the preferred one first. You can "
        "also set task.precision to fp32 or to any precision in this list. Others are refused.",
    ]
    cpu_only: Annotated[bool, "Leave the device's GPU unused."] = False
    vnni: Annotated[
        bool,
        "Set this if every x86 machine that will run the bundle has VNNI instructions. int8 "
        "weights then use 8 bits instead of 7.",
    ] = False
    operators: Annotated[
        list[str] | None, "The ONNX operators that the device can run. null allows them all."
    ] = None
    extra_operators: Annotated[list[str], "More operators, added to target.operators."] = field(
        default_factory=list
    )
    static_shapes: Annotated[bool, "Whether the device needs fixed input and output shapes."] = (
        False
    )
    max_top_k: Annotated[OptionalCount, "The largest K that the device allows in a TopK."] = None
    resize_modes: Annotated[list[str] | None, "The ONNX Resize modes that the device can run."] = (
        None
    )
    instance_type: Annotated[str | None, "The SageMaker instance type."] = None
    neo_device: Annotated[str | None, "SageMaker Neo's name for the device (TargetDevice)."] = None
    gpu_code: Annotated[str | None, "A Jetson's GPU architecture for Neo, such as sm_72."] = None
    availability: Annotated[
        str,
        one_of("current", "retiring", "discontinued", "neo_only"),
        "Whether AWS still offers the instance type. neo_only means that only Neo builds for it.",
    ] = "current"
    instead: Annotated[str | None, "The target to suggest when this one is being retired."] = None


@dataclass
class EvaluationHook(Component):
    """The config keys of the hook that evaluates the model during training."""

    every: Annotated[
        OptionalCount, "The number of epochs between evaluations. The default is train.eval_every."
    ] = None


@dataclass
class VisualiserHook(Component):
    """The config keys of the hook that draws detections during training."""

    every: Annotated[Count, "The steps between pictures. The last step is drawn too."] = 200
    images: Annotated[int, between(1, 64), "The number of validation images to draw."] = 3
    threshold: Annotated[
        OptionalFraction,
        "The lowest confidence that is drawn. null uses the model's own thresholds.",
    ] = None
    top_k: Annotated[Count, "The number of boxes drawn when none reaches the threshold."] = 5


@dataclass
class LoggerHook(Component):
    """The config keys of the JSON Lines and TensorBoard loggers."""

    every: Annotated[Count, "The steps between log entries."] = 10


@dataclass
class MlflowHook(LoggerHook):
    """The config keys of `hook=mlflow`."""

    every: Annotated[Count, "The steps between log entries."] = 50
    uri: Annotated[OptionalPath, "The tracking server. null reads MLFLOW_TRACKING_URI."] = None
    experiment: Annotated[str, NOT_EMPTY, "MLflow's name for a group of runs."] = "edgewise"

"""The module `edgewise.api` runs Edgewise from Python.

`check`, `train`, `compile`, `evaluate`, `infer`, `label` and `add_masks` run the same tasks as the
command line, and write the same files. Their `root` accepts anything that the config key
`dataset.root` does, and their `checkpoint` anything that the key `checkpoint` does. These functions
share three arguments:

- `output_dir` is the run's folder. The default is a new folder under outputs/.
- `verbose=False` prints nothing.
- `settings` are config keys, given as keyword arguments. You can choose an option
  (`loader="torch"`), give a whole key (`**{"model.width": 32}`), or give only a key's last part
  (`lr=0.002` for `train.lr`). None leaves a key at its default, and `config_dir` stands for
  `--config-dir`.

If several keys have the same last part, a top-level key wins. After that, the order is `task`,
`train`, `model`, `augment`, `dataset`, `loader` and `batching`.

A script that sets `train.processes` needs Python's usual `if __name__ == "__main__":`. Sweeps,
torchrun and AWS jobs are only available from the command line.

A mistake in a setting or a file raises InputError. Importing this module imports neither torch nor
Hydra, and no call changes the caller's environment variables, thread counts or random state.

The examples assume `from edgewise import api` and `import numpy as np`. A name with no prefix, such
as `Detections`, is imported from `edgewise.api`. The examples also need labelled images in
`shapes/`, a finished training run in `runs/shapes/`, and the files `photo.jpg` and `clip.mp4`.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edgewise.config.schema.rules import TILES
from edgewise.data.opening import Root, open_dataset
from edgewise.data.quality.check import CheckResult
from edgewise.data.transforms.augmentation import Augmentation
from edgewise.errors import EXIT_GATE, GateError, InputError, RunError
from edgewise.evaluation import Evaluation, Protocol
from edgewise.evaluation.scoring import score
from edgewise.inference import Predictor
from edgewise.inference.opening import open_model
from edgewise.labelling import LabelResult
from edgewise.labelling.masks import MasksResult
from edgewise.machine import telemetry_disabled
from edgewise.reporting import drawing
from edgewise.runner.postprocess.detections import Detections, Selection
from edgewise.runner.video import Watcher
from edgewise.runs.console import silenced
from edgewise.runs.folder import make_run_folder, resumed_folder
from edgewise.runs.recording import run_task
from edgewise.structures import (
    DEFAULT_THRESHOLD,
    Category,
    Channels,
    ImageInput,
    as_image,
    read_image,
)
from edgewise.tasks.loading import make_loader
from edgewise.tasks.watching import ApiWatcher, check_options

if TYPE_CHECKING:
    from edgewise.compilation.pipeline import CompileResult
    from edgewise.tasks.infer import InferResult
    from edgewise.training import TrainingResult

__all__ = [
    "Augmentation",
    "Detections",
    "GateError",
    "InputError",
    "Protocol",
    "RunError",
    "add_masks",
    "check",
    "compile",
    "draw",
    "evaluate",
    "infer",
    "label",
    "load_predictor",
    "make_loader",
    "open_dataset",
    "read_image",
    "score",
    "select",
    "train",
    "watch",
]


def check(
    root: Root,
    *,
    target: str | None = None,
    output_dir: str | Path | None = None,
    verbose: bool = True,
    **settings: Any,
) -> CheckResult:
    """Read every image and label and report what is wrong, as `task=check` does.

    Args:
        root: The labelled images: a folder, a zip archive, an s3:// prefix, or a list of those.
        target: A device that must be able to run the model, such as "jetson_nano".

    Returns:
        A result whose `ok` says whether the data can be trained on. `notes` lists every finding,
        and `faults` lists the findings that would stop training. These faults raise no exception.
        The result also has `splits` and `metrics`.

    Example:
        >>> api.check("shapes", target="jetson_nano", verbose=False).ok
        True
    """
    keywords = {"dataset.root": root, "target": target, "output_dir": output_dir}
    return _run("check", keywords | settings, verbose)


def train(
    root: Root | None = None,
    *,
    model: str | None = None,
    epochs: int | None = None,
    max_steps: int | None = None,
    max_minutes: float | None = None,
    checkpoint: str | Path | None = None,
    resume: str | Path | None = None,
    output_dir: str | Path | None = None,
    verbose: bool = True,
    **settings: Any,
) -> "TrainingResult":
    """Train a model, as `task=train` does.

    Args:
        root: The labelled images. The default is the data that `checkpoint` was trained on, or the
            demo set if there is no checkpoint.
        model: An option of the `model` group, such as "dense_mask".
        epochs, max_steps, max_minutes: Training ends at the first of these limits that it reaches.
        checkpoint: A model to fine-tune: a run's folder, a weights file or hf://owner/name.
        resume: The folder of a stopped run to continue. The run keeps its earlier settings.

    Returns:
        A result whose `checkpoint` is the path of the best weights, with their validation scores in
        `metrics`. `last_checkpoint` is the final weights, and `folder` is the run's folder.

    Example:
        >>> trained = api.train("shapes", checkpoint="runs/shapes", max_steps=2, verbose=False)
        >>> trained.checkpoint.name
        'best.safetensors'
    """
    keywords = {
        "dataset.root": root,
        "model": model,
        "train.epochs": epochs,
        "train.max_steps": max_steps,
        "train.max_minutes": max_minutes,
        "checkpoint": checkpoint,
        "train.resume": resume,
        "output_dir": output_dir,
    }
    return _run("train", keywords | settings, verbose)


def compile(
    checkpoint: str | Path,
    target: str | None = None,
    precision: str | None = None,
    *,
    root: Root | None = None,
    source: Root | None = None,
    output_dir: str | Path | None = None,
    verbose: bool = True,
    **settings: Any,
) -> "CompileResult":
    """Build a bundle for a device and check that it keeps the accuracy, as `task=compile` does.

    Edgewise builds the model at several precisions. The gate compares each build with the
    checkpoint, and rejects a build that has lost too much accuracy.

    Args:
        checkpoint: A weights file, a training run's folder, an exported .onnx detector,
            zoo://yolox_nano or hf://owner/name.
        target: The device, such as "jetson_nano". The default is this machine.
        precision: "fp32", "fp16" or "int8". By default, Edgewise takes the fastest build that
            passes if it can time the target on this machine. Otherwise it takes the first build in
            `target.precisions` that passes, which is usually the most compact.
        root: The labelled images for the gate. The default is the checkpoint's own data set.
        source: Videos or images without labels, in place of `root`. The gate then checks that the
            build finds the same objects as the checkpoint.

    Returns:
        A result with the `bundle`'s folder, its `precision` and `metrics`, and whether it is
        `verified`. `candidates` has a row for each build tried, and `folder` is the run's folder.

    Raises:
        GateError: No build passed the gate, so no bundle was written. This error is also raised if
            a build passed on too little data. An unverified bundle is then written, and its path is
            the error's `result.bundle`.

    Example:
        >>> api.compile("runs/shapes", "jetson_nano", "fp32", verbose=False).bundle.name
        'bundle'
    """
    keywords = {
        "checkpoint": checkpoint,
        "target": target,
        "task.precision": precision,
        "dataset.root": root,
        "task.source": source,
        "output_dir": output_dir,
    }
    return _run("compile", keywords | settings, verbose)


def evaluate(
    checkpoint: str | Path,
    root: Root | None = None,
    *,
    baseline: str | Path | None = None,
    output_dir: str | Path | None = None,
    verbose: bool = True,
    **settings: Any,
) -> Evaluation:
    """Score a model and write its report, as `task=eval` does.

    Args:
        checkpoint: A checkpoint, a bundle or an endpoint's URL.
        root: The labelled data, whose validation split is scored. The default is the data set that
            the model was trained on.
        baseline: The folder of an earlier run, whose scores this model is compared with.

    Returns:
        A result with the `metrics`, the `predictions` and a `diagnosis` of the model's errors. With
        a `baseline`, its `comparison` says how the two models differ.

    Raises:
        GateError: The model is worse than the baseline by more than the limits, or the gate has
            too little evidence, as when the model was trained on the scored images. If the gate has
            enough evidence, but the scores are too noisy to tell whether a loss is above its limit,
            this error is raised only if you set `task.fail_inconclusive`.

    Example:
        >>> api.evaluate("runs/shapes", verbose=False).metrics["bbox_mAP_50"] > 0.3
        True
    """
    keywords = {
        **_model_key(checkpoint),
        "dataset.root": root,
        "task.baseline": baseline,
        "output_dir": output_dir,
    }
    return _run("eval", keywords | settings, verbose)


def infer(
    checkpoint: str | Path,
    source: Root | int | None = None,
    *,
    output_dir: str | Path | None = None,
    verbose: bool = True,
    **settings: Any,
) -> "InferResult":
    """Predict on images and videos, and track, count and draw, as `task=infer` does.

    Args:
        checkpoint: A checkpoint, a bundle or an endpoint's URL.
        source: Images, videos, cameras or streams. The default is eight validation images.

    Returns:
        A result whose `predictions` is the path of a COCO results file. `sources` has each video's
        counts, and `failures` has a message for each file that could not be used. The result also
        has `metrics` and the run's `folder`.

    Raises:
        GateError: The counts differ from `expected` by more than the share `max_count_error`.

    Example:
        >>> lines = {"gate": [0.5, 0, 0.5, 1]}
        >>> counted = api.infer("runs/shapes", "clip.mp4", lines=lines, verbose=False)
        >>> list(counted.sources[0]["lines"]["gate"])
        ['left', 'right']
    """
    keywords = {**_model_key(checkpoint), "task.source": source, "output_dir": output_dir}
    return _run("infer", keywords | settings, verbose)


def label(
    checkpoint: str | Path | None,
    source: Root,
    *,
    format: str | None = None,
    pick: int | None = None,
    output_dir: str | Path | None = None,
    verbose: bool = True,
    **settings: Any,
) -> LabelResult:
    """Label images and videos with a model, for you to correct, as `task=label` does.

    Args:
        checkpoint: The checkpoint or bundle whose detections become the labels. None uses the COCO
            model, zoo://yolox_nano.
        source: Images or videos: files, a folder, a glob or an s3:// prefix.
        format: "coco", "yolo", "cvat" or "label_studio". The default is "coco".
        pick: Label only this many images, choosing those that would teach the model most.

    Returns:
        A result whose `dataset` is the new data set's folder. `counts` is the number of labels of
        each class, and `failures` has a message for each file that could not be used. With `pick`,
        `picked` lists the chosen images, each with its `source` and the `reason` for the choice.

    Example:
        >>> labelled = api.label("runs/shapes", "photo.jpg", format="yolo", verbose=False)
        >>> (labelled.dataset / "data.yaml").is_file()
        True
    """
    keywords = {
        "checkpoint": checkpoint,
        "task.source": source,
        "task.format": format,
        "task.pick": pick,
        "output_dir": output_dir,
    }
    return _run("label", keywords | settings, verbose)


def add_masks(
    root: Root, *, output_dir: str | Path | None = None, verbose: bool = True, **settings: Any
) -> MasksResult:
    """Copy a data set and give each of its boxes a mask from SAM, as `task=masks` does.

    Args:
        root: The labelled images.

    Returns:
        The new `dataset`'s folder, and the number of `masks` that were added.

    Example:
        >>> api.add_masks("shapes", verbose=False).dataset.name
        'dataset'
    """
    keywords = {"dataset.root": root, "output_dir": output_dir}
    return _run("masks", keywords | settings, verbose)


@telemetry_disabled()
def load_predictor(
    model: str | Path,
    device: str = "cpu",
    max_detections: int | None = None,
    threads: int | None = None,
    tiles: int | str | None = None,
) -> Predictor:
    """Open a model to predict with.

    Args:
        model: A checkpoint, a bundle or an endpoint's URL.
        device: "cpu", "cuda" or "auto".
        max_detections: Return at most this many detections for an image, whatever their scores. By
            default, only low scores are limited, as `Predictor.predict` describes.
        threads: The number of CPU threads for the forward pass.
        tiles: The side in pixels of the tiles that large images are cut into, or "false" for no
            tiles. By default, the model tiles images as it did in training.

    Returns:
        A `Predictor`. Its `predict` also returns detections with very low scores, so filter them
        with `Detections.above` or `select`.

    Example:
        >>> (found,) = api.load_predictor("runs/shapes").predict(["photo.jpg"])
        >>> found.above(0.5).xyxy.shape[1]
        4
    """
    if max_detections is not None and max_detections < 1:
        raise InputError(f"max_detections={max_detections} keeps nothing. Give 1 or more, or None.")
    return open_model(model, device, max_detections, tiles=_tiles(tiles), threads=threads)


def select(
    predictor: Predictor,
    threshold: float | Mapping[str, float] | None = None,
    classes: Sequence[str] | None = None,
    agnostic_nms: bool = False,
) -> Selection:
    """Make a filter for a predictor's detections.

    Args:
        predictor: The predictor whose class names and tuned thresholds apply.
        threshold: One confidence threshold, or a dict of thresholds by class name. A class that you
            give no threshold keeps the model's own.
        classes: Keep only the classes with these names.
        agnostic_nms: Where boxes of two classes have an IoU above 0.6, keep only the higher score.

    Returns:
        A function that takes Detections, and returns the detections that pass the filter. On a
        device, the bundle's own method `Bundle.confident` filters with the same options.

    Example:
        >>> predictor = api.load_predictor("runs/shapes")
        >>> keep = api.select(predictor, threshold=0.2, classes=["heart"])
        >>> hearts = keep(predictor.predict(["photo.jpg"])[0])
        >>> {hearts.categories[label].name for label in hearts.labels} <= {"heart"}
        True
    """
    names = [category.name for category in predictor.categories]
    return Selection(names, predictor.thresholds, threshold, classes, agnostic_nms)


@telemetry_disabled()
def watch(
    model: str | Path | Predictor,
    sources: str | int | Path | Sequence[str | int | Path],
    *,
    device: str | None = None,
    threads: int | None = None,
    tiles: int | str | None = None,
    **options: Any,
) -> Watcher:
    """Run a model on videos, cameras and streams, frame by frame.

    Args:
        model: A checkpoint, a bundle, an endpoint's URL, or a predictor from `load_predictor`.
        sources: A video, a folder of frames, a camera's number, a URL, or a list of those.
        device, threads, tiles: See `load_predictor`. Leave these out if `model` is a predictor.
        options: The keys of `task=infer`, such as `lines`, `zones`, `anchor`, `only` and `stride`.
            Here, `classes` means the same as `only`, so `classes=["car"]` keeps only cars. It is
            not the key `task.classes`, which names a file. `draw=True` draws on the frames. For a
            single source, `draw="out.mp4"` saves the drawn video, and `mot="tracks.txt"` saves the
            tracks.

    Returns:
        A Watcher. Iterate over it for each frame's `detections` and `events`, and then call its
        `counts()` for the totals. If you give true counts as `expected`, the loop raises GateError
        after the last frame when the error is above `max_count_error`.

    Example:
        >>> watcher = api.watch("runs/shapes", "clip.mp4", lines={"gate": [0.5, 0, 0.5, 1]})
        >>> events = [event for frame in watcher for event in frame.events]
        >>> list(watcher.counts()["sources"][0]["lines"])
        ['gate']
    """
    check_options(options)
    if not isinstance(model, Predictor):
        model = open_model(
            model, device or "cpu", tiles=_tiles(tiles), threads=threads, shares_cpu=True
        )
    elif (device, threads, tiles) != (None, None, None):
        raise InputError(
            "The predictor is loaded. Give device, threads and tiles to load_predictor."
        )
    return ApiWatcher(model, sources, options)


def draw(
    image: ImageInput,
    detections: Detections,
    categories: Sequence[Category | str] | None = None,
    threshold: float | Sequence[float] | None = None,
    *,
    channels: Channels = "bgr",
    value_range: tuple[float, float] | None = None,
) -> np.ndarray:
    """Draw boxes, masks, keypoints or classes on a copy of an image.

    Args:
        image: A path, an image file's bytes, a PIL image or an array.
        detections: What was found in the image.
        categories: The classes, or their names. The default is `detections.categories`.
        threshold: The lowest confidence to draw: one number, or one for each class. The default is
            the threshold that `above` or `select` last applied, or else the model's own thresholds.
        channels: The colour order of an `image` array and of the result: "bgr" or "rgb".
        value_range: The (low, high) values of 16-bit or float pixels that become black and white.
            The default is the range that the model used.

    Returns:
        A uint8 (height, width, 3) array, ready for `cv2.imwrite`.

    Example:
        >>> (found,) = api.load_predictor("runs/shapes").predict(["photo.jpg"])
        >>> api.draw("photo.jpg", found, threshold=0.5).dtype
        dtype('uint8')
    """
    if categories is None:
        categories = detections.categories
    if categories is None:
        categories = [str(label) for label in range(detections.labels.max(initial=0) + 1)]
    named = [
        each if isinstance(each, Category) else Category(label, getattr(each, "name", each))
        for label, each in enumerate(categories)
    ]
    choices = (threshold, detections.thresholds, DEFAULT_THRESHOLD)
    shown = detections.above(next(each for each in choices if each is not None))
    source = as_image(image, channels, value_range=value_range or detections.value_range)
    picture = drawing.draw(source, shown, named, longest=max(source.size()))
    return picture if channels == "rgb" else np.ascontiguousarray(picture[..., ::-1])


def _model_key(model: str | Path) -> dict[str, object]:
    """Return the config key for a model: `endpoint` for a URL, and otherwise `checkpoint`."""
    return {"endpoint" if str(model).startswith(("http://", "https://")) else "checkpoint": model}


def _tiles(tiles: int | str | None) -> str | None:
    """Return a `tiles` argument as the config key's text, or raise InputError."""
    if tiles is not None and not TILES.accepts(str(tiles)):
        raise InputError(f"tiles={tiles} is not allowed. {TILES.demand(tiles)}")
    return None if tiles is None else str(tiles)


@telemetry_disabled()
def _run(task: str, keywords: Mapping[str, object], verbose: bool) -> Any:
    """Run a task as the command line would, and return its result object (`Result.value`)."""
    # These are imported here, because they import Hydra.
    from edgewise.config.composer import to_config
    from edgewise.runs.context import RunContext, compose_keywords

    composed, loader = compose_keywords(task, keywords)
    config = to_config(composed)
    if getattr(config.task, "backend", "local") != "local":
        raise InputError("task.backend=neo is only for the command line: edgewise task=compile.")
    if getattr(config.task, "predictions", None):
        raise InputError("api.evaluate takes a model. For a results file, use api.score.")
    folder = make_run_folder(config.output_dir or resumed_folder(config.train.resume), task)
    with nullcontext() if verbose else silenced():
        result = run_task(config, RunContext.of(composed.hydra, loader, folder))
    if result.exit_code == EXIT_GATE:
        raise GateError(result.message, result.value)
    return result.value

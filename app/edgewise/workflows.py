"""Each main job as one step: from a composed config, through the library, to what is shown.

The command line and the API both come through here, which is why their results are the same.
Training, compiling and labelling are slow to import, so that waits until they are called.
"""

import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from edgewise import checking, evaluation
from edgewise.components import build
from edgewise.config.fine_tuning import starting_from
from edgewise.config.request import Request
from edgewise.config.resuming import remember_arguments
from edgewise.data.dataset import Dataset
from edgewise.data.files import CocoSource
from edgewise.data.spec import DatasetSpec
from edgewise.distributed import World
from edgewise.errors import InputError
from edgewise.predictors import OpenModel, open_endpoint, open_model
from edgewise.reporting import outcomes
from edgewise.reporting.progress import counting
from edgewise.reporting.recording import save_config
from edgewise.results import Result
from edgewise.run_folder import RunFolder
from edgewise.schema.root import Config
from edgewise.schema.rules import as_texts
from edgewise.schema.tasks import CompileTask, EvalTask, LabelTask, MasksTask
from edgewise.structures import KEYPOINTS

if TYPE_CHECKING:
    from edgewise.compilation import CompileResult, Target
    from edgewise.labelling import LabelResult, MasksResult, Pool
    from edgewise.models.checkpoint import Checkpoint
    from edgewise.training import TrainingResult
    from edgewise.training.hooks import Hook

log = logging.getLogger(__name__)

_NEW_DATASET = "dataset"  # within a run's folder


def train(
    request: Request, data: DatasetSpec, folder: RunFolder, world: World | None = None
) -> tuple["TrainingResult | None", Result]:
    """The first is None on a rank other than the main one."""
    from edgewise import compilation, training
    from edgewise.training.recipe import flat_settings

    config = request.config
    target: Target = build(config.target)
    trained = training.train(
        data,
        training.Recipe.of(config),
        folder,
        check_model=None
        if target.is_build_host
        else partial(compilation.check_model, target=target),
        hooks=display_hooks(config),
        progress=counting,
        settings=flat_settings(config),
        arguments=remember_arguments(request.arguments, config),
        world=world,
    )
    if trained is None:
        return None, Result("train")
    return trained, outcomes.report_training(trained, folder, config.report)


def prepare_fine_tuning(request: Request, folder: RunFolder | None) -> tuple[Request, DatasetSpec]:
    """The request with the checkpoint's model in it, and the data: by default the checkpoint's.

    The folder's config.yaml is put right.
    """
    from edgewise.training.recipe import open_starting_point

    assert request.config.checkpoint
    start = open_starting_point(request.config.checkpoint)
    request = starting_from(request, start.model.option, start.model.architecture())
    keypoints = getattr(request.config.model, "keypoints", False)
    data = request.dataset(start.provenance, [KEYPOINTS] if keypoints else [])
    if folder:
        save_config(request.using(data), folder)
    return request, data


def display_hooks(config: Config) -> list["Hook"]:
    """Those that are on whatever `hooks` says: the progress bar, and the report's curves."""
    from edgewise.reporting.loggers import JsonLinesLogger
    from edgewise.reporting.training import TrainingDisplay

    if config.hooks.get("jsonl"):
        return [TrainingDisplay()]
    return [TrainingDisplay(), JsonLinesLogger()]


def local_target(request: Request) -> "Target":
    """The target of a local build. What does not suit it is refused here, before any training."""
    from edgewise.compilation import CompileOptions

    task = request.config.task
    assert isinstance(task, CompileTask)
    if task.backend != "local":
        raise InputError(f"task.backend={task.backend} is only for the command line.")
    target: Target = build(request.config.target)
    target.check_available("local")
    CompileOptions.of(request.config).check(target)
    if task.dry_run:
        raise InputError("task.dry_run goes with task.backend=neo. A local build sends nothing.")
    return target


def compile_bundle(
    request: Request,
    checkpoint: "Checkpoint",
    target: "Target",
    data: DatasetSpec,
    folder: RunFolder,
) -> tuple["CompileResult", Result]:
    from edgewise import compilation

    request.warn_of_ignored_keys(max(checkpoint.model.policy.size))
    model = checkpoint.model
    model.policy = model.policy.with_tiles(request.config.tiles)
    options = compilation.CompileOptions.of(request.config)
    compiled = compilation.compile_bundle(checkpoint, target, data, folder, options, counting)
    return compiled, outcomes.report_compilation(compiled, folder, request.config.report)


def open_named(
    request: Request,
    name: str | Path,
    classes: str | None = None,
    max_detections: int | None = None,
    min_score: float = 0,
    local_rank: int = 0,
    threads: int | None = None,
    shares_cpu: bool = False,
) -> OpenModel:
    """The model of that name, or the config's `endpoint`, with the config's settings."""
    config = request.config
    if config.endpoint and config.checkpoint:
        raise InputError("Both checkpoint and endpoint are set. Use one at a time.")
    if config.endpoint:
        return open_endpoint(config.endpoint, config.aws.region, classes, max_detections, min_score)
    model = open_model(
        name,
        config.device,
        max_detections,
        min_score,
        image_size=config.image_size,
        tiles=config.tiles,
        local_rank=local_rank,
        threads=threads,
        shares_cpu=shares_cpu,
    )
    request.warn_of_ignored_keys(model.image_size)
    return model


def eval_options(request: Request) -> evaluation.EvalOptions:
    return evaluation.EvalOptions.of(request.config, "task.max_detections" in request.named)


def evaluate(
    request: Request,
    model: OpenModel,
    data: DatasetSpec,
    folder: RunFolder,
    world: World | None = None,
) -> tuple[evaluation.Evaluation, Result]:
    options = eval_options(request)
    dataset = data.split(options.split, model.provenance)
    trained_on: int | None = len(dataset)
    if options.split != "train":
        trained_on = data.count_trained_on(dataset, model.provenance)
    found = evaluation.evaluate(model, dataset, options, counting, world, trained_on)
    if world and not world.is_main:
        return found, Result("eval")
    return found, report_evaluation(request, found, model, folder)


def report_evaluation(
    request: Request, found: evaluation.Evaluation, model: OpenModel | None, folder: RunFolder
) -> Result:
    task = request.config.task
    assert isinstance(task, EvalTask)
    html = request.config.report
    return outcomes.report_evaluation(found, model, folder, html, task.fail_inconclusive)


def check(
    request: Request, data: DatasetSpec, folder: RunFolder
) -> tuple[checking.CheckResult, Result]:
    options = checking.CheckOptions.of(request.config, request.choices["model"])
    found = checking.check(data.source, options, folder, counting)
    return found, outcomes.report_check(found, folder, request.config.report)


def open_pool(request: Request, folder: RunFolder) -> "Pool":
    """The images to label. What cannot work is refused here, before a model is opened."""
    from edgewise.labelling import Pool
    from edgewise.labelling.destination import require_new

    task = request.config.task
    assert isinstance(task, LabelTask)
    require_new(folder.path / _NEW_DATASET)
    return Pool(as_texts(task.source), task.stride)


def label(
    request: Request, model: OpenModel, pool: "Pool", folder: RunFolder
) -> tuple["LabelResult", Result]:
    from edgewise import labelling
    from edgewise.reporting.labelling import report_labelling

    options = labelling.LabelOptions.of(request.config)
    labelled = _labelled_splits(request, model) if options.pick else []
    found = labelling.label(model, pool, folder.path / _NEW_DATASET, options, labelled, counting)
    return found, report_labelling(found, folder, request.config.report)


def _labelled_splits(request: Request, model: OpenModel) -> list[Dataset]:
    """Of the data that is named, or else of the model's own if it is at hand."""
    try:
        data = request.dataset(model.provenance, model.predictor.kinds)
        return [data.cached(data.source.stored(split)) for split in data.source.all_splits()]
    except InputError:
        if "dataset.root" in request.named:
            raise
        log.info("The model's data is not at hand. To avoid images like it, set dataset.root.")
        return []


def add_masks(
    request: Request, data: DatasetSpec, folder: RunFolder
) -> tuple["MasksResult", Result]:
    from edgewise import labelling
    from edgewise.reporting.labelling import report_masks

    config = request.config
    assert isinstance(config.task, MasksTask)
    destination = folder.path / _NEW_DATASET
    found = labelling.add_masks(data, destination, config.task.sam, config.device, counting)
    written = CocoSource(str(destination), range=getattr(config.dataset, "range", None))
    shown = written.examine(written.splits()[0]).dataset
    return found, report_masks(found, shown, folder, config.report)

"""From config to library objects."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import hydra
import msgspec
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

from edgewise.aws.container import DATA_ORIGIN
from edgewise.data.dataset import Dataset
from edgewise.data.remote import cached_on_disk
from edgewise.data.source import DataSource
from edgewise.errors import InputError, first_line
from edgewise.schema.base import Component
from edgewise.schema.components import CocoDataset, FolderDataset, RootedDataset
from edgewise.schema.root import Config
from edgewise.schema.rules import enforce
from edgewise.schema.tasks import TaskConfig
from edgewise.storage import normalise
from edgewise.tasks.job import Job

if TYPE_CHECKING:
    import torch


def build(component: Component | dict[str, Any], *arguments: Any, **keywords: Any) -> Any:
    """Call its `_target_`. Hydra's `instantiate` would wrap errors and read ${ in paths again."""
    settings = dict(component) if isinstance(component, dict) else asdict(component)
    target = settings.pop("_target_")
    try:
        factory = hydra.utils.get_object(target)
    except (ImportError, ValueError) as error:
        if isinstance(error.__cause__, InputError):  # a missing extra
            raise error.__cause__ from None
        raise InputError(
            f"Cannot import _target_ {target}: {first_line(error.__cause__ or error)}. "
            "Check the name."
        ) from None
    return factory(*arguments, **settings, **keywords)


def default_task(name: str) -> TaskConfig:
    task: Any = OmegaConf.to_object(hydra.compose("config", [f"task={name}"]).task)
    return task


def choose_device(config: Config, local_rank: int = 0) -> "torch.device":
    import torch  # here, so that scoring a file or a bundle does without it

    available = config.device != "cpu" and torch.cuda.is_available()
    if config.device == "cuda" and not available:
        raise InputError(
            "device=cuda, but torch finds no CUDA device. Use device=cpu or device=auto."
        )
    if available and local_rank >= torch.cuda.device_count():
        raise InputError(
            f"There are more processes than the {torch.cuda.device_count()} GPUs. Use fewer."
        )
    return torch.device(f"cuda:{local_rank}" if available else "cpu")


def choose_batch_size(config: Config, device_type: str) -> int:
    return config.batch_size or (16 if device_type == "cuda" else 4)


def describe_dataset(job: Job) -> dict[str, Any]:
    """The data set as plain values that name no code, and hold from any working folder."""
    dataset = job.config.dataset
    if isinstance(dataset, RootedDataset):
        # In a training job the root is a copy, which will be gone when the model is used.
        root = os.environ.get(DATA_ORIGIN) or dataset.root
        dataset = replace(dataset, root=root and normalise(root))
    settings = {key: value for key, value in asdict(dataset).items() if key != "_target_"}
    if isinstance(dataset, CocoDataset | FolderDataset) and not dataset.root:
        for paths in (settings["train"], settings["val"]):
            paths.update({key: normalise(path) for key, path in paths.items() if path})
    return {"option": job.choices["dataset"], "settings": settings}


def open_source(
    job: Job, provenance: dict[str, Any] | None = None, kinds: Sequence[str] = ()
) -> DataSource:
    """The data set that was named, or else the one that a model was trained on."""
    named = job.choices["dataset"] != "demo" or any(
        key.split(".")[0] == "dataset" for key in job.named
    )
    if provenance is not None and job.config.checkpoint and not named:
        job.config = replace(job.config, dataset=_restore_dataset(provenance.get("dataset")))
        job.named |= {"dataset"}  # settled, also for ranks that are started later
        job.save_config()
    if (
        "keypoints" in kinds
        and isinstance(job.config.dataset, CocoDataset)
        and "dataset.keypoints" not in job.named
    ):
        job.config = replace(job.config, dataset=replace(job.config.dataset, keypoints=True))
    key = repr(job.config.dataset)
    if key not in job.sources:
        job.sources[key] = build(job.config.dataset)
    source: DataSource = job.sources[key]
    return source


def open_validation(
    job: Job, provenance: dict[str, Any] | None = None, kinds: Sequence[str] = ()
) -> Dataset:
    """For a model that was trained on this data, only images that it was not trained on."""
    source, loader = open_source(job, provenance, kinds), job.config.loader
    own = provenance is None or _place(provenance.get("dataset")) == _place(describe_dataset(job))
    dataset = source.held_out() if own else source.open("val")
    return cached_on_disk(dataset, loader.cache, loader.disk_gb)


def _place(described: Any) -> list[Any] | None:
    settings = described.get("settings") if isinstance(described, dict) else None
    return (
        [settings.get(key) for key in ("root", "train", "val")]
        if isinstance(settings, dict)
        else None
    )


def _restore_dataset(stored: Any) -> Component:
    """The file only picks one of our own options, and so never the class that gets built."""
    options = GlobalHydra.instance().config_loader().get_group_options("dataset")
    try:
        if stored["option"] not in options:
            raise ValueError
        node = hydra.compose("config", [f"dataset={stored['option']}"]).dataset
        defaults: Any = OmegaConf.to_object(node)
        values = {**asdict(defaults), **stored["settings"], "_target_": defaults._target_}
        dataset: Component = msgspec.convert(values, type(defaults))
    except (KeyError, TypeError, ValueError, msgspec.ValidationError):
        raise InputError(
            "The checkpoint names no data set that is known here. Set dataset.root=FOLDER."
        ) from None
    enforce(dataset, "dataset.")
    return dataset

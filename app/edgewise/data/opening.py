"""Opening a data set from Python arguments or from a model's provenance, without a config."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec

from edgewise.config.schema.components import CocoDataset, FolderDataset, RootedDataset
from edgewise.config.schema.rules import as_texts
from edgewise.data.dataset import Dataset, Split
from edgewise.data.sources.spec import DatasetSpec, open_source
from edgewise.errors import InputError, suggest

Root = str | Path | Sequence[str | Path]  # what `dataset.root` takes

_DATASETS: dict[str, tuple[type[RootedDataset], str]] = {
    "coco": (CocoDataset, "edgewise.data.sources.files.FileSource"),
    "folder": (FolderDataset, "edgewise.data.sources.files.FolderSource"),
    "shards": (RootedDataset, "edgewise.data.sources.shards.ShardSource"),
}


def open_dataset(
    root: Root, split: Split | Literal["all"] = "train", kind: str = "coco", **options: Any
) -> Dataset:
    """Open one split of a data set.

    Args:
        root: A folder, a zip archive, an s3:// prefix, or a list of those to join.
        split: "train", "val" or "test". If the data has no validation split, Edgewise divides its
            training images into "train" and "val", and "all" gives both parts together, without
            any test images. "all" raises InputError if the data has both a training and a
            validation split. "test" raises InputError if the data has no test split.
        kind: "coco" reads labels in any supported format, "folder" reads one folder of images for
            each class, and "shards" reads what `task=pack` wrote.
        options: Other config keys under `dataset`, such as `classes` and `val_fraction`.

    Returns:
        The split's labels and encoded images.

    Example:
        >>> [category.name for category in api.open_dataset("shapes", "val").categories]
        ['arrow', 'heart', 'house']
    """
    if kind not in _DATASETS:
        raise InputError(f"kind={kind} is unknown. {suggest(kind, _DATASETS)}")
    schema, target = _DATASETS[kind]
    return open_source(schema(target, as_texts(root), **options)).open(split)


def unseen_images(dataset: Dataset, provenance: Mapping[str, Any]) -> Dataset:
    """Return `dataset` without the images that a model's `provenance` says it was trained on."""
    if not provenance:
        return dataset
    option = "coco"
    settings: RootedDataset = CocoDataset(_DATASETS[option][1])
    with suppress(KeyError, TypeError, msgspec.ValidationError):  # it may name other kinds of data
        stored = provenance["dataset"]
        schema, target = _DATASETS[stored["option"]]
        settings = msgspec.convert(stored["settings"] | {"_target_": target}, schema)
        option = stored["option"]
    return DatasetSpec(option, settings, "none", 0).unseen(dataset, provenance)

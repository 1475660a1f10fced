"""Checkpoints: safetensors plus JSON. Opening one never unpickles, or imports what it names."""

import importlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec
import safetensors
import safetensors.torch

from edgewise import __version__
from edgewise.atomic import write_bytes, write_json
from edgewise.data.textfiles import parse_json, read_utf8
from edgewise.errors import InputError, brief, check_format, first_line
from edgewise.models.base import FAMILIES, Model
from edgewise.plugins import installed_plugins
from edgewise.structures import Category, ResizePolicy

CHECKPOINT_FORMAT = 1
CLASSES_FILE = "classes_dict.json"
_BUILT_IN = ("dense", "torchvision", "hub", "classifier")  # families, and their modules here
_METADATA_KEY = "edgewise"
_LARGEST_SIDE = 4096


@dataclass(frozen=True)
class Description:
    family: str
    architecture: dict[str, Any]
    categories: list[Category]
    policy: ResizePolicy
    provenance: dict[str, Any]  # how it was trained; only ever read as data


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    model: Model  # on the CPU, in evaluation mode
    provenance: dict[str, Any]


def save_checkpoint(path: Path, model: Model, provenance: dict[str, Any]) -> None:
    """Write the weights, and their JSON beside them. They also hold a copy, so can travel alone."""
    described = Description(
        model.family, model.architecture(), list(model.categories), model.policy, provenance
    )
    document = {"format": CHECKPOINT_FORMAT, "edgewise_version": __version__, **asdict(described)}
    tensors = {name: value.cpu().contiguous().clone() for name, value in model.state_dict().items()}
    # In this order, the JSON on disk never describes other weights.
    path.with_suffix(".json").unlink(missing_ok=True)
    write_bytes(path, safetensors.torch.save(tensors, {_METADATA_KEY: json.dumps(document)}))
    write_json(path.with_suffix(".json"), document)
    write_classes(path.parent, model)


def write_classes(folder: Path, model: Model) -> None:
    """Index to name, for whatever reads a classifier's bare list of probabilities."""
    if "class" in model.kinds:
        write_json(
            folder / CLASSES_FILE, {at: each.name for at, each in enumerate(model.categories)}
        )


def load_checkpoint(path: Path, image_size: int | None = None) -> Checkpoint:
    """A weights file; or a transformers model's folder, which alone can take another size."""
    if path.is_dir():
        from edgewise.models.hub import open_pretrained  # here, as it needs an extra

        return Checkpoint(
            min(path.glob("*.safetensors")), open_pretrained(path, image_size).eval(), {}
        )
    try:
        with safetensors.safe_open(path, "pt") as file:
            embedded = (file.metadata() or {}).get(_METADATA_KEY)
        tensors = safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{path} is not a whole safetensors file ({first_line(error)}). Copy it again."
        ) from None
    if embedded is None:
        raise InputError(
            f"{path} is not an Edgewise checkpoint. For a backbone, use model.weights."
        )
    beside = path.with_suffix(".json")
    source, text = (
        (beside, read_utf8(str(beside))) if beside.is_file() else (path, embedded.encode())
    )
    document = parse_json(text, dict[str, Any], str(source), "a checkpoint's description")
    check_format(document.get("format"), CHECKPOINT_FORMAT, source)
    try:
        described = msgspec.convert(document, Description)
        model = _build(described)
        model.load_state_dict(tensors)
    except (TypeError, ValueError, KeyError, RuntimeError, msgspec.ValidationError) as error:
        raise InputError(
            f"{source} does not describe its weights: {first_line(error)}. Copy it again."
        ) from None
    return Checkpoint(path, model.eval(), described.provenance)


def _build(described: Description) -> Model:
    if described.family in _BUILT_IN:
        importlib.import_module(f"edgewise.models.{described.family}")
    for plugin in installed_plugins() if described.family not in FAMILIES else ():
        for module in getattr(plugin, "MODELS", ()):
            importlib.import_module(module)
    if described.family not in FAMILIES:
        raise ValueError(f"the model {brief(described.family)} is unknown, or its plugin is absent")
    if not described.categories:
        raise ValueError("it lists no classes")
    if not all(0 < side <= _LARGEST_SIDE for side in described.policy.size):
        raise ValueError(f"its input size is {described.policy.size}")
    return FAMILIES[described.family].rebuild(
        described.categories, described.policy, described.architecture
    )

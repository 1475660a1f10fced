"""A hub model's settings and preprocessing, read as data."""

import logging
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES

from edgewise.data.textfiles import parse_json, read_utf8
from edgewise.errors import InputError, brief, first_line
from edgewise.models.timm_models import check_name
from edgewise.structures import ResizePolicy

log = logging.getLogger(__name__)

# Through these, a file could have code fetched, imported or compiled.
_UNSAFE = (
    "auto_map",
    "custom_pipelines",
    "quantization",
    "implementation",
    "_name_or_path",
    "transformers_weights",
)
_UNSCALED = {"mean": [0.0] * 3, "std": [1.0] * 3}


def read_settings(folder: Path) -> dict[str, Any]:
    path = str(folder / "config.json")
    settings: dict[str, Any] = parse_json(
        read_utf8(path, 64 << 20), dict[str, Any], path, "a model's config"
    )
    return settings


def make_config(settings: dict[str, Any]) -> Any:
    """Only ever one of the detectors that the installed transformers has."""
    safe = _without_code(settings)
    kind = safe.pop("model_type", None)
    if not isinstance(kind, str) or kind not in MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES:
        raise InputError(
            f"The model type {brief(kind)} is not a detector of transformers "
            f"{transformers.__version__}, and a repository's own code is never run. Choose another."
        )
    config = transformers.CONFIG_MAPPING[kind].from_dict(safe)
    backbone = getattr(config, "backbone_config", None)
    if getattr(backbone, "model_type", "") == "timm_backbone":
        check_name(backbone.backbone)  # type: ignore[union-attr]
    return config


def _without_code(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_code(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if not any(word in str(key) for word in (*_UNSAFE, "use_pretrained_backbone"))
    }


def read_preprocessing(folder: Path, image_size: int | None) -> tuple[ResizePolicy, dict[str, Any]]:
    """The resize policy, and `mean` and `std`. An `image_size` asks for a fixed square instead."""
    if not (folder / "preprocessor_config.json").is_file():
        log.warning(
            "%s has no preprocessor_config.json, so pixels are only scaled to 0 to 1.", folder
        )
        return ResizePolicy(image_size or 640, image_size or 640, "stretch"), _UNSCALED
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot use {folder}'s preprocessing: {first_line(error)}.") from None
    scaling = (
        {"mean": processor.image_mean, "std": processor.image_std}
        if processor.do_normalize
        else _UNSCALED
    )
    factor = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    scaling = {key: [each / factor for each in values] for key, values in scaling.items()}
    size = {key: value for key, value in dict(processor.size).items() if value}
    if image_size or "width" in size:
        return ResizePolicy(
            image_size or size["width"], image_size or size["height"], "stretch"
        ), scaling
    if "max_width" in size:
        return ResizePolicy(size["max_width"], size["max_height"]), scaling
    longest = size.get("longest_edge", 1333)
    return ResizePolicy(
        longest, longest, "shortest_side", size.get("shortest_edge", longest)
    ), scaling

"""Object detectors from the transformers library. A repository's own code is never run."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from inspect import signature
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from torchvision.ops import box_convert

from edgewise.data.classes import loose_name
from edgewise.data.formats.textfiles import parse_json, read_utf8
from edgewise.data.records import Records
from edgewise.distributed.devices import to_device
from edgewise.errors import InputError, brief, first_line, missing_extra, some
from edgewise.models.backbones import Normaliser, check_name
from edgewise.models.base import Model
from edgewise.models.downloads import hub_folder, import_transformers, quiet_transformers
from edgewise.models.fine_tuning import copy_weights
from edgewise.models.from_data import classes_to_learn
from edgewise.models.ignoring import ignored_scores, ignores_any, spare_scores
from edgewise.structures import Category, ResizePolicy, Targets

if not (find_spec("scipy") and import_transformers("A hub model")):
    raise missing_extra("A hub model", "hub")

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES

log = logging.getLogger(__name__)

# These models choose one class, or none, for each query. The others use a sigmoid for each class.
_SOFTMAX_MODEL_TYPES = ("detr", "table-transformer", "yolos")
# Parts of the errors that the Hungarian matcher raises when a prediction is NaN.
_NAN_MESSAGES = ("must be in [x0", "invalid numeric", "infeasible")
# The arguments of transformers' detection losses that hold class logits, each with their boxes.
_PREDICTIONS = (
    ("logits", "pred_boxes"),
    ("outputs_class", "outputs_coord"),
    ("enc_topk_logits", "enc_topk_bboxes"),
    ("enc_outputs_class", "enc_outputs_coord"),
)
_LOADING = {"dtype": torch.float32, "attn_implementation": "eager", "trust_remote_code": False}
# Keys that contain these words could make transformers download, import or compile something.
_UNSAFE_KEY_PARTS = (
    "auto_map",
    "custom_pipelines",
    "quantization",
    "implementation",
    "_name_or_path",
    "transformers_weights",
    "use_pretrained_backbone",
)
_MAX_CONFIG_BYTES = 64 * 2**20
_DEFAULT_SIDE = 640  # for a model with no preprocessor_config.json
_DEFAULT_LONGEST_EDGE = 1333  # DETR's

Scaling = dict[str, list[float]]  # the `mean` and `std` of a Normaliser
_NO_NORMALISATION: Scaling = {"mean": [0.0, 0.0, 0.0], "std": [1.0, 1.0, 1.0]}

# D-FINE's published architectures, so that `weights=none` and `task=check` need no download.
_HGNET_B0 = {
    "model_type": "hgnet_v2",
    "stem_channels": [3, 16, 16],
    "hidden_sizes": [64, 256, 512, 1024],
    "stage_in_channels": [16, 64, 256, 512],
    "stage_mid_channels": [16, 32, 64, 128],
    "stage_out_channels": [64, 256, 512, 1024],
    "stage_num_blocks": [1, 1, 2, 1],
    "stage_numb_of_layers": [3, 3, 3, 3],
    "use_learnable_affine_block": True,
}
_DFINE_SHARED = {"model_type": "d_fine", "decoder_layers": 3, "freeze_backbone_batch_norms": False}
_DFINE: dict[str, dict[str, Any]] = {
    "nano": {
        **_DFINE_SHARED,
        "backbone_config": {**_HGNET_B0, "out_indices": [3, 4]},
        "encoder_in_channels": [512, 1024],
        "feat_strides": [16, 32],
        "encode_proj_layers": [1],
        "encoder_hidden_dim": 128,
        "encoder_ffn_dim": 512,
        "depth_mult": 0.5,
        "hidden_expansion": 0.34,
        "d_model": 128,
        "decoder_ffn_dim": 512,
        "decoder_in_channels": [128, 128],
        "num_feature_levels": 2,
        "decoder_n_points": [6, 6],
    },
    "small": {
        **_DFINE_SHARED,
        "backbone_config": {**_HGNET_B0, "out_indices": [2, 3, 4]},
        "encoder_in_channels": [256, 512, 1024],
        "depth_mult": 0.34,
        "hidden_expansion": 0.5,
        "decoder_n_points": [3, 6, 3],
    },
}


class HubDetector(Model):
    """A DETR-like `network` from transformers, trained with its own loss."""

    family = "hub"
    output_names = ("scores", "boxes")

    def __init__(
        self, categories: Sequence[Category], policy: ResizePolicy, network: Any, scaling: Scaling
    ) -> None:
        super().__init__(categories, policy)
        self.network = network
        self.normalise = Normaliser(**scaling)
        self._scaling = scaling
        self._uses_softmax = network.config.model_type in _SOFTMAX_MODEL_TYPES

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return `scores` (n, queries, classes) and `boxes` (n, queries, 4), xyxy in pixels."""
        outputs = self.network(pixel_values=self.normalise(images))
        if self._uses_softmax:
            scores = outputs.logits.softmax(-1)[..., :-1]  # the last class is "no object"
        else:
            scores = outputs.logits.sigmoid()
        left, top, right, bottom = box_convert(outputs.pred_boxes, "cxcywh", "xyxy").unbind(-1)
        height, width = images.shape[2], images.shape[3]
        boxes = torch.stack([left * width, top * height, right * width, bottom * height], dim=-1)
        return scores, boxes

    def loss(self, images: torch.Tensor, targets: Sequence[Targets]) -> dict[str, torch.Tensor]:
        labels = [_to_transformers(target, images) for target in targets]
        try:
            # The network refines its boxes step by step, for which 16 bits are too coarse.
            with torch.autocast(images.device.type, enabled=False), self._sparing(images, targets):
                loss = self.network(pixel_values=self.normalise(images), labels=labels).loss
        except ValueError as error:
            if not any(message in str(error) for message in _NAN_MESSAGES):
                raise
            # This NaN reaches every parameter, so training skips the step as for any other model.
            loss = torch.stack([each.sum() for each in self.parameters()]).sum() * torch.nan
        return {"loss": loss}

    @contextmanager
    def _sparing(self, images: torch.Tensor, targets: Sequence[Targets]) -> Iterator[None]:
        """Keep the network's own loss from learning background in the images' ignored regions."""
        own_loss = self.network.loss_function
        height, width = images.shape[2:]

        def spare(logits: torch.Tensor, boxes: torch.Tensor, image_axis: int) -> None:
            by_image = box_convert(boxes.detach().movedim(image_axis, 0), "cxcywh", "xyxy")
            corners = by_image.flatten(1, -2) * by_image.new_tensor([width, height] * 2)
            ignored = ignored_scores(corners, targets, len(self.categories))
            ignored = ignored.view(*by_image.shape[:-1], -1).movedim(0, image_axis)
            spare_scores(logits, ignored, background=-1 if self._uses_softmax else None)

        def loss(*arguments: Any, **keywords: Any) -> Any:
            given = signature(own_loss).bind(*arguments, **keywords).arguments
            if not given.keys() >= set(_PREDICTIONS[0]):
                raise InputError(
                    f"A {self.network.config.model_type} model cannot ignore crowds, or classes "
                    "that a joined set does not list. Use model=dfine, or data without them."
                )
            for logits_name, boxes_name in _PREDICTIONS:
                logits, boxes = given.get(logits_name), given.get(boxes_name)
                if logits is not None and boxes is not None:
                    # Some models stack their layers' outputs before the images, and some after.
                    layers_first = logits.ndim == 4 and torch.equal(logits[-1], given["logits"])
                    spare(logits, boxes, image_axis=int(layers_first))
            return own_loss(*arguments, **keywords)

        self.network.loss_function = loss if ignores_any(targets) else own_loss
        try:
            yield
        finally:
            self.network.loss_function = own_loss

    def decoding(self) -> dict[str, Any]:
        return {
            "decoder": "dense",
            "nms_iou": 1,  # no NMS is needed, because each object has one query
            "min_score": 0,
            "one_class_each": self._uses_softmax,
        }

    def architecture(self) -> dict[str, Any]:
        return {"config": self.network.config.to_dict(), "scaling": self._scaling}

    @classmethod
    def rebuild(
        cls, categories: Sequence[Category], policy: ResizePolicy, architecture: dict[str, Any]
    ) -> Self:
        names = {label: category.name for label, category in enumerate(categories)}
        settings = architecture["config"] | {"id2label": names, "label2id": None}
        settings.pop("num_labels", None)  # it would override id2label
        with quiet_transformers("A hub model", hide_warnings=True):
            config = _make_config(settings)
            network = transformers.AutoModelForObjectDetection.from_config(config, **_LOADING)
        return cls(categories, policy, network, architecture["scaling"])

    @property
    def option(self) -> str:
        return "dfine" if self.network.config.model_type == "d_fine" else "hub"

    def labels_of_rows(self, rows: int) -> list[int]:
        labels = list(range(len(self.categories)))
        return labels + [-1] * (rows - len(labels))  # "no object" comes last


def _to_transformers(target: Targets, images: torch.Tensor) -> dict[str, torch.Tensor]:
    """Convert one image's labels for transformers, whose boxes are cxcywh from 0 to 1."""
    height, width = images.shape[2:]
    boxes = torch.from_numpy(target.boxes) / torch.tensor([width, height, width, height])
    return {
        "class_labels": to_device(target.labels, images.device),
        "boxes": to_device(box_convert(boxes, "xyxy", "cxcywh").numpy(), images.device),
    }


@quiet_transformers("A hub model", hide_warnings=True)
def open_pretrained(folder: Path, image_size: int | None = None) -> HubDetector:
    """Load a transformers detector with its own classes. `image_size` forces a square input."""
    config = _make_config(_read_settings(folder))
    try:
        network, loading_info = transformers.AutoModelForObjectDetection.from_pretrained(
            folder, config=config, use_safetensors=True, output_loading_info=True, **_LOADING
        )
        if loading_info["missing_keys"]:
            raise ValueError(f"it lacks {some(sorted(loading_info['missing_keys']), 2)}")
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"Cannot load the weights in {folder}: {first_line(error)}. Download them again."
        ) from None
    labels = range(config.num_labels)
    categories = [Category(label, str(config.id2label.get(label, label))) for label in labels]
    policy, scaling = _read_preprocessing(folder, image_size)
    return HubDetector(categories, policy, network, scaling)


def build_hub(
    records: Records, image_size: int | None, device: torch.device | str, name: str, weights: str
) -> HubDetector:
    """Build a hub model with a new head for the records' classes, from the keys of `HubModel`.

    A class starts from its published weights if the published model has a class of that name.
    """
    categories = classes_to_learn(records, masks=False, keypoints=False)
    folder = hub_folder(name, weights=weights != "none")
    policy, scaling = _read_preprocessing(folder, image_size)
    architecture = {"config": _read_settings(folder), "scaling": scaling}
    model = HubDetector.rebuild(categories, policy, architecture)
    if weights != "none":
        published = open_pretrained(folder, image_size)
        known = {loose_name(each.name): label for label, each in enumerate(published.categories)}
        old_labels = [known.get(loose_name(category.name)) for category in categories]
        new_names = copy_weights(published, model, old_labels)
        model.pretrained_names = model.state_dict().keys() - new_names
    return model.to(device)


def build_dfine(
    records: Records,
    image_size: int | None,
    device: torch.device | str,
    size: str,
    name: str | None,
    weights: str,
) -> HubDetector:
    """Build D-FINE (Peng et al., 2024) for the records' classes, from the keys of `DFineModel`."""
    if name or weights != "none":
        name = name or f"ustc-community/dfine-{size}-coco"
        return build_hub(records, image_size, device, name, weights)
    categories = classes_to_learn(records, masks=False, keypoints=False)
    side = image_size or _DEFAULT_SIDE
    architecture = {"config": _DFINE[size], "scaling": _NO_NORMALISATION}
    model = HubDetector.rebuild(categories, ResizePolicy(side, side, "stretch"), architecture)
    return model.to(device)


def _read_settings(folder: Path) -> dict[str, Any]:
    """Read a model's config.json."""
    path = str(folder / "config.json")
    return parse_json(read_utf8(path, _MAX_CONFIG_BYTES), dict[str, Any], path, "a model's config")


def _make_config(settings: dict[str, Any]) -> "transformers.PretrainedConfig":
    """Build a transformers config. Raise InputError unless it is for a built-in detector."""
    safe = _without_unsafe_keys(settings)
    model_type = safe.pop("model_type", None)
    detectors = MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES
    if not isinstance(model_type, str) or model_type not in detectors:
        raise InputError(
            f"The model type {brief(model_type)} is not a detector in transformers "
            f"{transformers.__version__}, and a repository's own code is never run. "
            "Choose another model, or upgrade transformers."
        )
    config = transformers.CONFIG_MAPPING[model_type].from_dict(safe)
    backbone: Any = getattr(config, "backbone_config", None)
    if getattr(backbone, "model_type", "") == "timm_backbone":
        check_name(backbone.backbone)
    return config


def _without_unsafe_keys(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_unsafe_keys(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if not any(part in str(key) for part in _UNSAFE_KEY_PARTS)
    }


@quiet_transformers("A hub model", hide_warnings=True)
def _read_preprocessing(folder: Path, image_size: int | None) -> tuple[ResizePolicy, Scaling]:
    """Read how a model resizes and normalises images. An `image_size` forces a square input."""
    if not (folder / "preprocessor_config.json").is_file():
        log.warning("%s has no preprocessor_config.json, so pixels are just scaled to 0-1.", folder)
        side = image_size or _DEFAULT_SIDE
        return ResizePolicy(side, side, "stretch"), _NO_NORMALISATION
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot use {folder}/preprocessor_config.json: {first_line(error)}. "
            "Delete the model's folder and download the model again."
        ) from None
    return _resize_policy(processor, image_size), _scaling(processor)


def _resize_policy(processor: Any, image_size: int | None) -> ResizePolicy:
    if image_size:
        return ResizePolicy(image_size, image_size, "stretch")
    size = {key: value for key, value in dict(processor.size).items() if value}
    if "width" in size:
        return ResizePolicy(size["width"], size["height"], "stretch")
    if "max_width" in size:
        return ResizePolicy(size["max_width"], size["max_height"], "letterbox")
    longest = size.get("longest_edge", _DEFAULT_LONGEST_EDGE)
    shortest = size.get("shortest_edge", longest)
    return ResizePolicy(longest, longest, "shortest_side", shortest)


def _scaling(processor: Any) -> Scaling:
    """Return the mean and std, for pixels from 0 to 1, that match `processor`'s preprocessing."""
    scaling = _NO_NORMALISATION
    if processor.do_normalize:
        scaling = {"mean": processor.image_mean, "std": processor.image_std}
    white = 255 * processor.rescale_factor if processor.do_rescale else 255
    return {key: [value / white for value in values] for key, values in scaling.items()}

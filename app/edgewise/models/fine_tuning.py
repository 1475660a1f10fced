"""Building a model from a trained one, with other classes, other heads or another input size."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from edgewise.data.classes import loose_name
from edgewise.data.records import Records
from edgewise.errors import InputError, some
from edgewise.models.base import Model
from edgewise.models.from_data import choose_canvas, classes_to_learn, require_labels
from edgewise.structures import CLASS, KEYPOINTS, Category, ResizePolicy, Skeleton

log = logging.getLogger(__name__)


def fine_tune_from(
    trained: Model,
    records: Records,
    settings: Mapping[str, Any],
    image_size: int | None,
    device: torch.device | str,
) -> Model:
    """Build a model for the training records, with all the weights of `trained` that still fit.

    Args:
        records: The training labels. A class keeps its weights if `trained` has its name too.
        settings: The `model` section of the config, which overrides the trained architecture.
        image_size: The input's longer side in pixels, or None to keep that of `trained`.
    """
    architecture = trained.architecture()
    for key in architecture.keys() - {"size"}:
        if settings.get(key) is not None:
            architecture[key] = settings[key]
    if CLASS in trained.kinds:
        require_labels(records, trained.kinds)
        categories = records.categories
    else:
        masks, keypoints = architecture.get("masks", False), architecture.get("keypoints", False)
        categories = classes_to_learn(records, masks, keypoints)
    policy = _policy(trained.policy, records, image_size, settings.get("fit_aspect", True))
    model = type(trained).rebuild(categories, policy, architecture)

    old_labels = _match_classes(trained.categories, categories)
    new_names = copy_weights(trained, model, old_labels)
    _log_changes(trained, model, old_labels)
    model.start_fine_tuning(new_names, settings, torch.device(device))
    return model.to(device)


@torch.no_grad()
def copy_weights(trained: Model, model: Model, old_labels: Sequence[int | None]) -> set[str]:
    """Copy weights from `trained` to `model`, and return the names of tensors not fully copied.

    A tensor with rows for each class is copied row by row. If the keypoints differ, their output
    layers keep their initial values. The model's `inherited_labels` and `inherited_kinds` are set
    to what it now knows.

    Args:
        old_labels: For each class of `model`, its label in `trained`, or None for a new class.
    """
    per_class = _resized_tensors(model, [*model.categories, Category("", "")])
    skipped: set[str] = set()
    if model.keypoint_count and _keypoint_names(trained) != _keypoint_names(model):
        longer = Category("", "", Skeleton.numbered(model.keypoint_count + 1))
        skipped = _resized_tensors(model, [*model.categories[:-1], longer])
    model.inherited_labels = tuple(new for new, old in enumerate(old_labels) if old is not None)
    lost_kinds = [KEYPOINTS] if skipped else []
    model.inherited_kinds = tuple(kind for kind in trained.kinds if kind not in lost_kinds)
    old_state = trained.state_dict()
    new_names = set()
    for name, tensor in model.state_dict().items():
        source = old_state.get(name)
        if source is None or name in skipped:
            new_names.add(name)
        elif name in per_class and source.shape[1:] == tensor.shape[1:]:
            old_rows = {key: row for row, key in enumerate(_row_keys(trained, len(source)))}
            for row, (label, number) in enumerate(_row_keys(model, len(tensor))):
                old_label = old_labels[label] if label >= 0 else -1
                if old_label is not None:
                    tensor[row] = source[old_rows[old_label, number]]
            new_names.add(name)
        elif source.shape == tensor.shape:
            tensor.copy_(source)
        else:
            raise InputError(
                f"The checkpoint's {name} has the shape {tuple(source.shape)}, and this model "
                f"needs {tuple(tensor.shape)}. Remove image_size and any model.* keys."
            )
    return new_names


def _policy(
    old: ResizePolicy, records: Records, image_size: int | None, fit_aspect: bool
) -> ResizePolicy:
    if old.tile and not image_size:  # a tiled model keeps its scale, whatever the images' size
        return old
    side = image_size or max(old.size)
    if old.resize == "letterbox":
        return choose_canvas(records.images.sizes, side, fit_aspect)
    return ResizePolicy(side, side, "stretch") if image_size else old


def _match_classes(known: Sequence[Category], wanted: Sequence[Category]) -> list[int | None]:
    """Return each wanted class's label among the known classes, or None if it is new.

    Case and spacing are ignored only for a name that has no exact match.
    """
    by_name_and_id = {(category.name, category.id): label for label, category in enumerate(known)}
    by_name = {category.name: label for label, category in enumerate(known)}
    taken = {category.name for category in wanted}
    by_loose_name = {loose_name(name): by_name[name] for name in by_name if name not in taken}
    labels = []
    for category in wanted:
        label = by_name.get(category.name, by_loose_name.get(loose_name(category.name)))
        labels.append(by_name_and_id.get((category.name, category.id), label))
    return labels


def _resized_tensors(model: Model, categories: Sequence[Category]) -> set[str]:
    """Return the names of the model's tensors whose shapes would change with these classes."""
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    with torch.random.fork_rng(devices=[]):
        other = type(model).rebuild(categories, model.policy, model.architecture())
    return {name for name, tensor in other.state_dict().items() if tensor.shape != shapes[name]}


def _row_keys(model: Model, count: int) -> list[tuple[int, int]]:
    """Return (class label, index within that class) for each row of a per-class output layer."""
    seen: Counter[int] = Counter()
    keys = []
    for label in model.labels_of_rows(count):
        keys.append((label, seen[label]))
        seen[label] += 1
    return keys


def _keypoint_names(model: Model) -> set[tuple[str, ...]]:
    return {category.skeleton.names for category in model.categories if category.skeleton}


def _log_changes(trained: Model, model: Model, old_labels: Sequence[int | None]) -> None:
    names = [category.name for category in model.categories]
    added = [name for name, label in zip(names, old_labels, strict=True) if label is None]
    kept = len(names) - len(added)
    log.info("Fine-tuning: %d of %d classes keep their weights.", kept, len(names))
    if added:
        log.info("New classes: %s.", some(added))
    if heads := [kind for kind in model.kinds if kind not in trained.kinds]:
        log.info("New heads: %s.", ", ".join(heads))
    lost = [each.name for label, each in enumerate(trained.categories) if label not in old_labels]
    if lost:
        log.warning("The data lacks these classes, so the model forgets them: %s.", some(lost))

"""The next steps that a report begins with, each drawn from the run's own evidence.

A kind of advice belongs here only if benchmarks/advice.py shows that following it raises the score.
Every limit is a share, a count or a size at the model's input, so none is tied to one data set.
"""

import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgewise.config.schema.root import TrainConfig
from edgewise.data.records import Records
from edgewise.errors import counted, some
from edgewise.evaluation import Evaluation
from edgewise.evaluation.metrics import main_metric
from edgewise.reporting.history import History
from edgewise.structures import ResizePolicy

Settings = Mapping[str, object]  # config keys, with their values as on the command line

# Two equal runs differ by this much on this many validation objects, and by more on fewer.
_NOISE, _NOISE_OBJECTS = 0.02, 1000
_MIDDLE = (0.4, 0.6)  # of the steps; a run with a time limit is not scored at exactly a half
_FEW_EPOCHS = 5
_LONGER = 3
_SMALL = 16  # pixels at the input, which is two cells of the detector's finest level
_MAX_SIDE = 1280  # a larger input is split into tiles
_MIN_GROWTH = 1.25
_MIN_OBJECTS = 10  # fewer objects than this are too little evidence
_MIN_SHARE = 0.05  # small misses only matter from this share of all objects
_RARE = 0.1  # of the training images
_MIN_COMMON_SCORE = 0.05  # below this, the model has not learnt the common classes either
_REPEAT_BELOW = 0.5


@dataclass(frozen=True)
class Step:
    """One piece of advice."""

    kind: str  # larger, rare or longer
    title: str
    reason: str  # the evidence, and what the command does about it
    command: str  # a line for a POSIX shell, in the working folder of the run


def train_longer(
    history: History, evaluation: Evaluation, limits: TrainConfig, settings: Settings
) -> Step | None:
    """Advise a longer run if the score rose in the second half, or a new model had few epochs."""
    metric = main_metric(evaluation.metrics)
    scored = [row for row in history if f"val/{metric}" in row and row["step"]]
    if not scored:
        return None
    last, epochs = scored[-1], scored[-1]["epoch"]
    shares = [(row["step"] / last["step"], row[f"val/{metric}"]) for row in scored]
    early = [score for share, score in shares if share <= _MIDDLE[1]]
    has_middle = any(_MIDDLE[0] <= share <= _MIDDLE[1] for share, _ in shares)
    noise = _NOISE * max(1, _NOISE_OBJECTS / max(len(evaluation.records.objects), 1)) ** 0.5
    if has_middle and last[f"val/{metric}"] - max(early) >= noise:
        reason = (
            f"The score was still rising: {metric} went from {max(early):.3f} to "
            f"{last[f'val/{metric}']:.3f} in the second half of the run."
        )
    elif epochs < _FEW_EPOCHS and settings.get("checkpoint", "null") == "null":
        reason = f"The run ended after {epochs:.1f} epochs, which is too few for a new model."
    else:
        return None
    given = {name: getattr(limits, name) for name in ("epochs", "max_steps", "max_minutes")}
    longer = {f"train.{name}": round(_LONGER * each, 6) for name, each in given.items() if each}
    longer = longer or {"train.epochs": _LONGER * max(round(epochs), 1)}
    reason += f" This command trains {_LONGER} times as long."
    return Step("longer", "Train for longer", reason, _command({**settings, **longer}))


def enlarge_input(evaluation: Evaluation, policy: ResizePolicy, settings: Settings) -> Step | None:
    """Advise a larger input if most misses are small there, and the images have more detail."""
    records, missed = evaluation.records, evaluation.diagnosis.missed
    side, sizes = max(policy.size), records.images.sizes
    larger = int(min(2 * side, np.median(sizes.max(axis=1)), _MAX_SIDE)) // 32 * 32
    if policy.tile or larger < _MIN_GROWTH * side:
        return None
    scales = (policy.size / sizes).min(axis=1)[records.objects.images]
    is_small = np.sqrt(records.objects.boxes[:, 2:].prod(axis=1)) * scales < _SMALL
    count = int(is_small[missed].sum())
    if count < max(_MIN_OBJECTS, _MIN_SHARE * len(records.objects)) or count <= len(missed) / 2:
        return None
    reason = (
        f"Of the {len(missed):,} missed objects, {count:,} are under {_SMALL} px at the model's "
        f"input of {side} px. This command trains at {larger} px, where the model takes about "
        f"{(larger / side) ** 2:.2g} times as long for each image."
    )
    command = _command({**settings, "image_size": larger})
    return Step("larger", "Raise the input size", reason, command)


def repeat_rare_classes(
    evaluation: Evaluation, training: Records, settings: Settings
) -> Step | None:
    """Advise repeat sampling for classes that few training images show, and that score badly."""
    metric = main_metric(evaluation.metrics)
    names = [category.name for category in evaluation.records.categories]
    scores = dict(zip(names, evaluation.scores.by_class[metric], strict=True))
    objects = dict(zip(names, evaluation.records.class_counts(), strict=True))
    _, labels = np.unique([training.objects.images, training.objects.labels], axis=1)
    images = {
        training.categories[label].name: int(n) for label, n in enumerate(np.bincount(labels))
    }
    rare = [name for name, count in images.items() if 0 < count < _RARE * len(training)]
    others = [each for name, each in scores.items() if name not in rare and each is not None]
    usual = float(np.mean(others or [0]))
    if usual < _MIN_COMMON_SCORE or settings.get("augment.repeat_below"):
        return None
    weak = [
        f"{name} ({counted(images[name], 'training image')}, {metric} {score:.3f})"
        for name in rare
        if objects.get(name, 0) >= _MIN_OBJECTS
        and (score := scores[name]) is not None
        and score < usual / 2
    ]
    if not weak:
        return None
    reason = (
        f"The common classes score {usual:.3f}, and these rare classes score far less: "
        f"{some(weak)}. Label more images of them if you can. Until then, this command repeats "
        "their images in training."
    )
    command = _command({**settings, "augment.repeat_below": _REPEAT_BELOW})
    return Step("rare", "Show the rare classes more often", reason, command)


def _command(settings: Settings) -> str:
    """Return a training command that starts Edgewise as the user did, with each value quoted."""
    script = Path(sys.argv[0])
    program = ["edgewise"]
    if script.name == "main.py" and (script.parent / "app/edgewise").is_dir():
        program = ["python", str(script)]
    elif script.parts[-2:] == ("edgewise", "__main__.py"):
        program = ["python", "-m", "edgewise"]
    keys = [f"{key}={shlex.quote(str(each))}" for key, each in settings.items()]
    return " ".join([shlex.join(program), "task=train", *keys])

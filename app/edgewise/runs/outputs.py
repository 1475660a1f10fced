"""Which names a run will write and read in its folder, and making room for it there."""

import os
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

from edgewise.config.masking import texts_in
from edgewise.config.schema.root import Config
from edgewise.config.schema.rules import as_texts
from edgewise.errors import InputError
from edgewise.runs.folder import RunFolder
from edgewise.runs.names import (
    CONFIG_FILE,
    DATA_SETS,
    HISTORY_FILE,
    INNER_RUN,
    LOG_FILE,
    MLFLOW_RUN_FILE,
    NEW_DATASET,
    PREDICTIONS_FILE,
    REPORT_FILE,
    SUMMARY_FILE,
    TRAINING_OUTPUTS,
)
from edgewise.runs.result import REPLACED, RESULT_FILE, find_result
from edgewise.storage.archives import MODEL_ARCHIVE

_WRITTEN_BY_HOOK = {
    "Visualiser": "progress",
    "TensorBoardLogger": "tensorboard",
    "MlflowLogger": MLFLOW_RUN_FILE,
}
# The outputs that a key reads when its value is the run's own folder.
_READ_BY_KEY = {
    "checkpoint": (RESULT_FILE, "bundle", "provenance.json", *TRAINING_OUTPUTS),
    "model.weights": (RESULT_FILE, *TRAINING_OUTPUTS),
    "train.teacher": (RESULT_FILE, *TRAINING_OUTPUTS),
    "train.resume": (PREDICTIONS_FILE, *TRAINING_OUTPUTS),
    "train.checkpoint_to": TRAINING_OUTPUTS,
    "task.baseline": (RESULT_FILE, PREDICTIONS_FILE),
}
_MODEL_KEYS = ("checkpoint", "model.weights", "train.teacher")
# These name files that are read all through a run. Other inputs are read before anything is saved.
_DATA_KEYS = ("task.source", "dataset.root", "dataset.train.", "dataset.val.", "dataset.test.")


def names_to_write(config: Config, is_demo: bool) -> frozenset[str]:
    """Return every name that the run may write directly in its folder.

    `is_demo` says whether the data is the demo set, on which a task may train its own model.
    """
    task = config.task.name
    names = {CONFIG_FILE, LOG_FILE, RESULT_FILE, *_written_by(config)}
    if config.report and task in ("train", "eval", "compile", "infer", "check", "label", "masks"):
        names.add(REPORT_FILE)
    has_model = config.checkpoint or config.endpoint or getattr(config.task, "predictions", None)
    may_train = task == "compile" or (is_demo and task in ("eval", "infer", "label", "serve"))
    return frozenset(names | {"train"} if may_train and not has_model else names)


def _written_by(config: Config) -> list[str]:
    """Return the names that are particular to the config's task."""
    settings: dict[str, Any] = asdict(config.task)

    def when(keys: str, *names: str) -> tuple[str, ...]:
        return names if any(map(settings.get, keys.split())) else ()

    hooks = [text for key, text in texts_in(asdict(config)["hooks"]) if key.endswith("_target_")]
    of_hooks = [_WRITTEN_BY_HOOK.get(hook.rpartition(".")[2]) for hook in hooks]
    scores = [PREDICTIONS_FILE, "confusion_matrix.json"]
    local_build = ["images", "provenance.json", *scores]
    neo_build = [MODEL_ARCHIVE, "compiled.tar.gz", "provenance.json"]
    sheets = [f"{split}_labels.jpg" for split in ("train", "val", "test")]
    return {
        "train": ["checkpoints", HISTORY_FILE, *scores, *filter(None, of_hooks)],
        "eval": [*scores, *when("baseline", SUMMARY_FILE)],
        "compile": ["bundle", *(neo_build if settings.get("backend") == "neo" else local_build)],
        "infer": [
            PREDICTIONS_FILE,
            "predictions.jsonl",
            *when("draw", "images"),
            *when("track mot lines zones", "counts.json", "events.jsonl"),
            *when("mot", "tracks"),
        ],
        "check": ["check.json", *sheets, *when("repair", "repaired")],
        "label": [NEW_DATASET],
        "masks": [NEW_DATASET],
        "pack": [] if settings.get("destination") else ["shards"],
        "serve": ["compile"],
        "deploy": [MODEL_ARCHIVE],
        "transform": [MODEL_ARCHIVE, PREDICTIONS_FILE],
    }.get(config.task.name, [])


def require_room(config: Config, folder: RunFolder, needed: Collection[str]) -> None:
    """Raise InputError unless the run can write the `needed` names without disturbing anything."""
    if NEW_DATASET in needed and os.path.lexists(folder.path / NEW_DATASET):
        raise InputError(
            f"{folder.path / NEW_DATASET} exists, and people may have corrected its labels. "
            "Set another output_dir."
        )
    recorded = folder.recorded_names()
    if (
        recorded
        and os.path.lexists(folder.path / REPLACED)
        and not (folder.path / REPLACED).is_dir()
    ):
        folder.require_free([REPLACED])
    is_resumed = is_resumed_in(folder.path, config)
    continued = recorded.intersection(TRAINING_OUTPUTS) if is_resumed else set()
    folder.require_free(set(needed) - continued)
    for key, name in _inputs_in(folder.path, config):
        if key.startswith(_DATA_KEYS) and name in needed and name in recorded:
            raise InputError(
                f"{key} reads from {folder.path / name}, which this run would replace. "
                "Set another output_dir."
            )


def set_aside_earlier_run(
    configs: Collection[Config], folder: RunFolder, kept: Collection[str] = ()
) -> None:
    """Move earlier runs' outputs to replaced/, except `kept`, data sets and what `configs` read."""
    names = folder.recorded_names() - {*kept, *DATA_SETS}
    if "train" in folder.reserved:  # the task may find its model among the inner runs
        names = {name for name in names if not INNER_RUN.fullmatch(name) or name == "compile"}
    for config in configs if names else ():
        read = {name for _, name in _inputs_in(folder.path, config)}
        if "checkpoints" in read:
            read.update(TRAINING_OUTPUTS)
        if "bundle" in read:
            read.add("provenance.json")
        if config.task.name == "compile":  # compile never reads a bundle
            read -= {"bundle", "provenance.json"}
        names -= read
    for name in sorted(names):
        folder.set_aside(name)


def is_resumed_in(folder: Path, config: Config) -> bool:
    """Return whether the config resumes the training run that `folder` holds."""
    resume = config.train.resume
    return config.task.name == "train" and bool(resume) and _real(str(resume)) == _real(str(folder))


def _inputs_in(folder: Path, config: Config) -> list[tuple[str, str]]:
    """Return each key that reads something in `folder`, with the name of what it reads."""
    folder = _real(str(folder))
    roots = as_texts(getattr(config.dataset, "root", None))
    found = []
    for key, text in texts_in(asdict(config)):
        is_path = key.startswith((*_DATA_KEYS, *_READ_BY_KEY)) or "/" in text or "." in text
        if not text or "\0" in text or not is_path or key == "output_dir":
            continue
        paths = [_real(text)]
        if key.endswith((".images", ".annotations")):
            paths += [_real(os.path.join(root, text)) for root in roots]
        if paths[0] == folder:
            found += [(key, name) for name in _READ_BY_KEY.get(key, ())]
        if key in _MODEL_KEYS:  # a run's result may lead back here
            result = find_result(paths[0])
            artifacts = result.artifacts if result and isinstance(result.artifacts, dict) else {}
            models = [artifacts[kind] for kind in ("checkpoint", "bundle") if kind in artifacts]
            paths += [_real(f"{paths[0]}/{model}") for model in models]
        found += [
            (key, path.relative_to(folder).parts[0]) for path in paths if folder in path.parents
        ]
    return found


def _real(text: str) -> Path:
    """Resolve a path. Unlike `Path.resolve`, this raises nothing for text that is not a path."""
    return Path(os.path.realpath(os.path.expanduser(text)))

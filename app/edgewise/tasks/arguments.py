"""The settings that a run was started with, kept so that resuming it needs only its folder."""

import json
import os

from edgewise.aws.container import DATA_ORIGIN, Container
from edgewise.storage import normalise
from edgewise.tasks.job import Job

ARGUMENTS_FILE, ARGUMENTS_FORMAT = "arguments.json", 1
_REMEMBERED = (
    "dataset", "loader", "model", "hook", "hooks", "experiment", "train", "augment", "batching",
    "seed", "image_size", "batch_size",
)  # fmt: skip


def is_remembered(key: str, value: str) -> bool:
    """Never one that names code, so that no file can choose what gets built."""
    safe = "_target_" not in key + value and key != "train.resume"
    return safe and key.split(".")[0] in _REMEMBERED


def arguments_file(job: Job) -> bytes:
    pairs = (each.lstrip("+").partition("=")[::2] for each in job.arguments)
    settings = {key: value for key, value in pairs if is_remembered(key, value)}
    # A path has to hold from any working folder.
    paths = {
        "dataset.root": getattr(job.config.dataset, "root", None),
        "train.checkpoint_to": job.config.train.checkpoint_to,
    }
    settings |= {
        key: normalise(path).replace("${", "\\${")
        for key, path in paths.items()
        if path and key in settings
    }
    if Container.detect():  # whose own folders will be gone
        settings = {
            key: value for key, value in settings.items() if key not in paths or "://" in value
        }
        settings |= {"dataset.root": origin} if (origin := os.environ.get(DATA_ORIGIN)) else {}
    return json.dumps(
        {"format": ARGUMENTS_FORMAT, "arguments": [f"{k}={v}" for k, v in settings.items()]}
    ).encode()

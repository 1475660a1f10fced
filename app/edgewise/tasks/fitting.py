"""Whether the configured model will fit the target, found out before any training."""

from dataclasses import replace
from typing import Any

from edgewise.compilation.export import export_onnx
from edgewise.compilation.operators import check_fit
from edgewise.compilation.target import Target
from edgewise.data.records import Records
from edgewise.tasks.components import build
from edgewise.tasks.job import Job


def check_untrained(job: Job, records: Records) -> str:
    """The finding in words. Raises MisfitError for the data, and InputError for the target."""
    config = job.config
    target: Target = build(config.target)
    changes: dict[str, Any] = {"weights": "none"} if hasattr(config.model, "weights") else {}
    untrained = replace(config.model, **changes)
    check_fit(export_onnx(build(untrained, records, config.image_size, "cpu"), target), target)
    return f"model={job.choices['model']} exports, and fits target={target.name}."

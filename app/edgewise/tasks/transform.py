"""task=transform: run a bundle over the images below an S3 prefix, as a SageMaker batch job."""

import json
import logging
from pathlib import Path

from edgewise.atomic import staged_file
from edgewise.aws.account import Account
from edgewise.aws.api import dry_run
from edgewise.aws.hosting import HostedBundle
from edgewise.aws.transform import Transform
from edgewise.config.schema.root import Config
from edgewise.config.schema.tasks import TransformTask
from edgewise.runs.context import RunContext
from edgewise.runs.names import PREDICTIONS_FILE
from edgewise.runs.progress import counting
from edgewise.runs.result import Result

log = logging.getLogger(__name__)


def run(config: Config, context: RunContext) -> Result:
    """Run the batch job, and gather its answers into one COCO results file."""
    task = config.task_as(TransformTask)
    account = Account(config.aws, task.dry_run)
    bundle = HostedBundle(config.checkpoint, "transform")
    if refusal := bundle.refusal(task.allow_unverified):
        return Result("transform", "inconclusive", message=refusal)
    job = Transform(task, bundle, account)
    result = Result("transform", details={"job_name": job.name, "output": job.output})
    packed = bundle.save_archive(result, context.folder)
    if task.dry_run:
        return dry_run(result, job.requests, {job.archive_url: packed})

    images = job.list_images()
    job.run(images)
    path = context.folder.claim(PREDICTIONS_FILE)
    detections = _gather(job, images, path)
    result.artifacts["predictions"] = context.folder.relative(path)
    result.details |= {"images": len(images), "detections": detections}
    result.message = f"{detections:,} detections in {len(images):,} images, in {job.output}"
    log.info("%s", result.message)
    return result


def _gather(job: Transform, images: list[str], path: Path) -> int:
    """Write one COCO results file, with file names for image ids. Return its number of rows."""
    count = 0
    with staged_file(path) as file, counting("Fetching the results", len(images)) as advance:
        file.write(b"[")
        for image, rows in job.results(images):
            for row in rows:
                separator = ",\n " if count else ""
                file.write((separator + json.dumps({"file_name": image, **row})).encode())
                count += 1
            advance(1)
        file.write(b"]\n")
    return count

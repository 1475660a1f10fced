"""task=infer"""

import json
import logging
from dataclasses import asdict
from typing import Any

from edgewise.atomic import write_bytes
from edgewise.errors import InputError
from edgewise.inference.gallery import Gallery
from edgewise.inference.sources import SourceImage, a_few_of, images_at
from edgewise.reporting.progress import counting
from edgewise.results import EXIT_BAD_INPUT, Result
from edgewise.schema import InferTask
from edgewise.structures import Predictor
from edgewise.tasks.components import open_validation
from edgewise.tasks.finding import find_model
from edgewise.tasks.job import Job
from edgewise.tasks.predicting import open_model

log = logging.getLogger(__name__)

_VALIDATION_IMAGES = 8


def run(job: Job) -> Result:
    task = job.config.task
    assert isinstance(task, InferTask)
    images = images_at(task.source) if task.source else []
    path = find_model(job)
    model = open_model(job, path, min_score=task.threshold)
    images = images or a_few_of(
        open_validation(job, model.provenance, model.predictor.kinds), _VALIDATION_IMAGES
    )
    gallery = Gallery(job.claim("images"), model.predictor.categories) if task.draw else None

    rows, failures = [], []
    with counting("Predicting", len(images)) as advance:
        for image in images:
            try:
                rows += _predict(model.predictor, image, task.threshold, gallery)
            except InputError as error:
                failures.append(str(error))
                log.log(logging.WARNING if len(images) > 1 else logging.DEBUG, "%s", error)
            advance(1)
    write_bytes(saved := job.claim("predictions.json"), json.dumps(rows).encode())
    done = len(images) - len(failures)
    log.info(
        "Found %d objects in %d images, at a score of %g or more.", len(rows), done, task.threshold
    )

    artifacts = {"predictions": job.relative(saved), model.kind: job.relative(path)}
    artifacts |= {"images": job.relative(gallery.folder)} if gallery and done else {}
    details = {"images": done, "failures": failures}
    if failures:
        message = f"{len(failures)} of {len(images)} images failed. {failures[0]}"
        return Result("infer", "error", {}, artifacts, message, details, EXIT_BAD_INPUT)
    return Result("infer", artifacts=artifacts, details=details)


def _predict(
    predictor: Predictor, source: SourceImage, threshold: float, gallery: Gallery | None
) -> list[dict[str, Any]]:
    image = source.read()
    found = predictor.predict([image])[0].above(threshold)
    if gallery:
        gallery.add(source.file_name, image, found)
    identity = {} if source.image_id is None else {"image_id": source.image_id}
    return found.as_rows(
        [asdict(each) for each in predictor.categories], file_name=source.file_name, **identity
    )

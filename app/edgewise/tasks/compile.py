"""task=compile"""

import logging

from edgewise.atomic import scratch_folder
from edgewise.compilation.bundle import BundleWriter
from edgewise.compilation.export import export_onnx
from edgewise.compilation.gate import Verdict, judge
from edgewise.compilation.operators import check_fit
from edgewise.compilation.target import Target
from edgewise.evaluation.evaluator import Evaluator
from edgewise.evaluation.metrics import main_metric
from edgewise.inference.bundle_predictor import BundlePredictor
from edgewise.inference.gallery import Gallery
from edgewise.inference.model_predictor import ModelPredictor
from edgewise.inference.sources import a_few_of
from edgewise.models.checkpoint import load_checkpoint
from edgewise.reporting.tables import show_metrics
from edgewise.results import Metrics, Result
from edgewise.runner.verify import measure_latency
from edgewise.schema import CompileTask
from edgewise.structures import Predictor
from edgewise.tasks.components import build, choose_device, open_validation
from edgewise.tasks.finding import find_model
from edgewise.tasks.job import Job
from edgewise.tasks.predicting import predict_all, warn_of_ignored_keys

log = logging.getLogger(__name__)

_SAMPLES = 4


def run(job: Job) -> Result:
    task, device = job.config.task, choose_device(job.config)
    assert isinstance(task, CompileTask)
    target: Target = build(job.config.target)
    checkpoint = load_checkpoint(find_model(job, for_compile=True), job.config.image_size)
    warn_of_ignored_keys(job, max(checkpoint.model.policy.size))
    destination, pictures = job.claim("bundle"), job.claim("images")
    validation = open_validation(job, checkpoint.provenance, checkpoint.model.kinds)
    artifacts = {"checkpoint": job.relative(checkpoint.path)}

    log.info(
        "Exporting for %s at opset %d and IR version %d.",
        target.name,
        target.opset,
        target.ir_version,
    )
    graph = export_onnx(checkpoint.model, target)
    check_fit(graph, target)
    # The bundle only gets its name once it has passed, so a failure leaves none behind.
    with scratch_folder(destination) as scratch:
        writer = BundleWriter(scratch, graph, checkpoint, target, task.threshold)
        bundle = BundlePredictor(scratch)
        metrics: Metrics = {}
        if task.verify:
            evaluator = Evaluator(
                validation, bundle.categories, bundle.kinds, job.config.batch_size or 4
            )
            reference = ModelPredictor(checkpoint.model.to(device))
            verdict, metrics = _gate(evaluator, reference, bundle, writer, task.max_drop)
            if verdict.status != "ok":
                return Result(
                    "compile",
                    verdict.status,
                    metrics,
                    artifacts,
                    f"{verdict.reason} No bundle was written.",
                )
        samples = a_few_of(validation, _SAMPLES)
        images = [sample.read() for sample in samples]
        found = bundle.predict(images)
        writer.add_samples(images, found)
        if target.is_build_host:  # for any other target, the figure would be taken for the device's
            metrics |= measure_latency(bundle.bundle, [image.data for image in images])
        scratch.rename(destination)

    gallery = Gallery(pictures, bundle.categories)
    for sample, image, detections in zip(samples, images, found, strict=True):
        gallery.add(sample.file_name, image, detections.above(task.threshold))
    verification = writer.manifest["verification"]
    log.info("%s", verification["summary"])
    log.info(
        "The bundle is %s, and pictures of what it finds are in %s", destination, gallery.folder
    )
    artifacts |= {"bundle": job.relative(destination), "images": job.relative(gallery.folder)}
    details = {
        "target": target.name,
        "precision": writer.manifest["precision"],
        "verification": verification,
    }
    return Result("compile", "ok", metrics, artifacts, verification["summary"], details)


def _gate(
    evaluator: Evaluator,
    checkpoint: Predictor,
    bundle: Predictor,
    writer: BundleWriter,
    max_drop: float,
) -> tuple[Verdict, Metrics]:
    """Score both from the image files, and record a pass in the manifest."""
    scored = {
        what: evaluator.score(predict_all(evaluator, predictor, what)).metrics
        for what, predictor in (("checkpoint", checkpoint), ("bundle", bundle))
    }
    show_metrics(scored)
    before = scored["checkpoint"][metric := main_metric(scored["bundle"])]
    verdict = judge(scored["checkpoint"], scored["bundle"], max_drop)
    if verdict.status == "ok":
        log.info("Gate passed: %s", verdict.reason)
        if before is not None and before <= max_drop:
            log.warning("The checkpoint scores less than task.max_drop, so this shows little.")
        conditions = {
            "metric": metric,
            "images": len(evaluator.dataset),
            "labels": evaluator.dataset.records.fingerprint(),
            "max_detections": evaluator.max_detections,
        }
        writer.certify({**conditions, **scored, "drop": verdict.drop, "max_drop": max_drop})
    return verdict, {
        **scored["bundle"],
        f"checkpoint_{metric}": before,
        "accuracy_drop": verdict.drop,
    }
